"""The receiving end: scores back to channels, from a broker or a file."""
