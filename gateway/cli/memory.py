"""Tuning the C allocator for work that makes and frees the same arrays over and over."""


def reuse_blocks_up_to(size: int) -> None:
    """Once glibc has freed a block of `size` bytes, 32 MiB at most, it keeps smaller ones instead of handing them back
    to the kernel. Each batch's arrays then stop costing page faults. See M_MMAP_THRESHOLD in mallopt(3)."""
    bytes(size)
