"""Tells people of alarms, by mail, chat, SMS or webhook."""
