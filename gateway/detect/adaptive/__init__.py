"""The default detection method. docs/detection.md explains it, and `method.py` joins its parts.

readings ─► runs ─► blocks ─► expectation ─► charts ─► isolation ─► states ─► findings
"""
