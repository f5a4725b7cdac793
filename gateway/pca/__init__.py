"""Principal component analysis on arrays."""
