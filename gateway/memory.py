"""Tuning glibc's allocator; see mallopt(3). With another C library these do nothing."""

import ctypes

_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8


def reuse_blocks_up_to(size: int) -> None:
    """Once glibc has freed a block of `size` bytes, 32 MiB at most, it keeps smaller ones instead of handing them back
    to the kernel. Each batch's arrays then stop costing page faults."""
    bytes(size)


def share_one_heap() -> None:
    """Otherwise each thread gets a heap of its own, and keeps what it has freed."""
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_M_ARENA_MAX, 1)


def give_back() -> None:
    """Returns to the kernel what a large job has freed."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
