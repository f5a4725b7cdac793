"""Fault detection: from projected readings to alarms."""
