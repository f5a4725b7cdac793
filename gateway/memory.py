"""Tuning glibc's allocator; see mallopt(3). With another C library these do nothing."""

import ctypes

_LIBC = ctypes.CDLL(None)
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_KEPT = 64 << 20  # free bytes at the heap's end; a wide model's batch frees tens of megabytes


def reuse_blocks_up_to(size: int) -> None:
    """Freed blocks up to `size` bytes, 32 MiB at most, are kept, so that each batch's arrays cost no page faults.
    Larger ones get pages of their own, unless the heap has room."""
    if hasattr(_LIBC, "mallopt"):
        _LIBC.mallopt(_MMAP_THRESHOLD, size)
        _LIBC.mallopt(_TRIM_THRESHOLD, _KEPT)


def give_back() -> None:
    """Returns the heap's free pages to the kernel."""
    if hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)
