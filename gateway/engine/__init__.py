"""Readings in, scores and alarm events out. Files and live traffic both pass through here."""
