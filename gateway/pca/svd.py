"""The decomposition itself. XᵀX is never formed: squaring loses the small singular values."""

import numpy as np

from gateway.records import Floats


def triangle(rows: Floats, centre: Floats | float = 0.0) -> Floats:
    """R of the QR decomposition: a small matrix with the same singular values and axes as `rows - centre`.

    Scaling its columns is the same as scaling those of `rows`, so many fits share one pass over the data.
    """
    block = max(2048, 8 * rows.shape[1])  # blocks stay in the cache
    if len(rows) > block:
        return triangle(np.vstack([triangle(rows[at : at + block], centre) for at in range(0, len(rows), block)]))
    return np.asarray(np.linalg.qr(rows - centre, mode="r"))


def decompose(rows: Floats) -> tuple[Floats, Floats]:
    """Singular values, largest first, and the right singular vectors as rows."""
    _, singular, axes = np.linalg.svd(rows, full_matrices=False)
    # An axis's sign is arbitrary. Making its largest loading positive lets fits repeat.
    largest = axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)]
    return singular, axes * np.sign(largest)[:, None]
