"""The detection benchmark: `python -m bench.detection --help`."""
