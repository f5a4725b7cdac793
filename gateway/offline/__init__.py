"""Commands that work on files or make data."""
