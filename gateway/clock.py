"""The time of day. The core never asks for it, but is told."""

import time


def wall_time() -> int:
    """Microseconds since the epoch."""
    return time.time_ns() // 1000
