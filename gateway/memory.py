"""Tuning glibc's allocator; see mallopt(3). With another C library these do nothing."""

import ctypes

_LIBC = ctypes.CDLL(None)
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_KEPT = 64 << 20  # free bytes at the heap's end; a wide model's batch frees tens of megabytes


def reuse_blocks_up_to(size: int) -> None:
    """Freed blocks up to `size` bytes, 32 MiB at most, are kept, so that each batch's arrays cost no page faults.
    Larger ones get pages of their own, unless the heap has room."""
    _set(_MMAP_THRESHOLD, size)
    _set(_TRIM_THRESHOLD, _KEPT)


def share_one_heap() -> None:
    """Otherwise each thread gets a heap of its own, and keeps what it has freed."""
    _set(_ARENA_MAX, 1)


def give_back() -> None:
    """Returns the heap's free pages to the kernel."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)


def _set(option: int, value: int) -> None:
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(option, value)
