"""Fitting a PCA by singular value decomposition."""

from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from gateway.errors import UserError
from gateway.pca.projection import Pca
from gateway.pca.rank import cross_validated_rank, rank_for_share
from gateway.pca.svd import decompose, triangle
from gateway.records import MAX_CHANNELS, Bools, Floats, usable

Scale = Literal["noise", "standard", "none"]
Components = int | Literal["auto"] | None

DEFAULT_COMPONENTS = 3
LIMIT_PERCENTILE = 99
_NOISE_ROUNDS = 5
_FILL_ROUNDS = 12
_TINY = 1e-100  # squares of much less would be 0; such values come from bytes read in the wrong way
_CHUNK = 2048  # rows that fit in the processor's cache


def fit(
    values: ArrayLike, components: Components = None, *, variance: float | None = None, scale: Scale = "noise"
) -> Pca:
    """Fits readings (rows, channels), in which NaN marks a missing value.

    `components` is a count, or "auto" to cross-validate one; `variance` asks instead for the fewest that
    explain that share. With neither, three are kept, or fewer if that would leave no residual.
    """
    rows = _training_rows(values)
    missing = np.isnan(rows)
    varies: Bools = np.nanmax(rows, axis=0) > np.nanmin(rows, axis=0)
    if missing.any():  # then the rows are a copy
        np.copyto(rows, rows.mean(axis=0, where=~missing), where=missing)
    k = _choose_rank(rows, varies, components, variance, scale)
    if len(rows) < k + 2:
        raise UserError(f"{k} components need at least {k + 2} rows, and there are {len(rows)}. Add rows.")

    pca = _fit_complete(rows, varies, k, scale)
    incomplete = np.flatnonzero(missing.any(axis=1))
    # Alternate between estimating the missing cells from the model and the model from the cells. Each
    # estimate gets its share of noise, or the filled cells would make their channels look quieter than they are.
    for _ in range(_FILL_ROUNDS if len(incomplete) else 0):
        random = np.random.default_rng(0)  # the same draws in every round
        noise = np.minimum(pca.residual_sd / np.maximum(pca.visible, 0.05), pca.sd)
        for some in np.split(incomplete, range(_CHUNK, len(incomplete), _CHUNK)):
            estimate = pca.reconstruct(pca.project(np.where(missing[some], np.nan, rows[some])).scores)
            estimate += random.standard_normal(estimate.shape) * noise
            rows[some] = np.where(missing[some] & varies, estimate, rows[some])
        pca = _fit_complete(rows, varies, k, scale)
    return _with_limits(pca, rows, missing)


def enough_channels(values: Floats) -> Bools:
    """Which rows have at least half of their channels; the others say too little to train on."""
    enough: Bools = 2 * np.isnan(values).sum(axis=1) <= values.shape[1]
    return enough


def lacking(values: Floats) -> tuple[str, list[int]] | None:
    """What keeps some channels out of a model, in words, and which they are."""
    size = np.fmax(np.fmax.reduce(values), -np.fmin.reduce(values))
    for words, bad in (("no values", np.isnan(size)), (f"no value above {_TINY:g}", (size > 0) & (size < _TINY))):
        if bad.any():
            return words, np.flatnonzero(bad).tolist()
    return None


def _training_rows(values: ArrayLike) -> Floats:
    rows = usable(np.asarray(values, dtype=np.float64))
    if rows.ndim != 2 or not 2 <= rows.shape[1] <= MAX_CHANNELS:
        raise UserError(f"A model takes rows of 2 to {MAX_CHANNELS} channels; this data has shape {rows.shape}.")
    if not (enough := enough_channels(rows)).all():
        rows = rows[enough]
    if len(rows) < 3:
        raise UserError(f"Only {len(rows)} rows have at least half of their channels. Add rows.")
    if lack := lacking(rows):
        raise UserError(f"Channel number {lack[1][0] + 1} has {lack[0]}. Leave it out.")
    return rows


def _choose_rank(rows: Floats, varies: Bools, components: Components, variance: float | None, scale: Scale) -> int:
    most = int(varies.sum()) - 1
    if most < 1:
        raise UserError(f"A model needs at least 2 channels that vary, and this data has {most + 1}.")
    if components is not None and variance is not None:
        raise UserError("Give either a number of components or a share of the variance, not both.")
    if variance is None and components != "auto":
        k = min(DEFAULT_COMPONENTS, most) if components is None else components
        if not 1 <= k <= most:
            raise UserError(
                f"Cannot keep {k} components of {most + 1} varying channels: faults show in what is left over. "
                f"Choose from 1 to {most}."
            )
        return k
    varying = rows[:, varies]
    # The noise scale itself depends on k, so k is chosen on z-scores.
    scaled = varying if scale == "none" else varying / varying.std(axis=0)
    return cross_validated_rank(scaled) if variance is None else min(rank_for_share(scaled, variance), most)


def _fit_complete(rows: Floats, varies: Bools, k: int, scaling: Scale) -> Pca:
    mean = np.where(varies, rows.mean(axis=0), rows[0])
    factor = triangle(rows, mean) * varies / np.sqrt(len(rows) - 1)
    sd = np.linalg.norm(factor, axis=0)
    # A constant has no spread to divide by. A hundredth of its size keeps the model free of units.
    constant_scale = np.where(mean == 0, 1.0, 0.01 * np.abs(mean))

    def at(scale: Floats) -> Pca:
        singular, axes = decompose(factor / scale)
        residual_sd = scale * np.linalg.norm(singular[k:, None] * axes[k:], axis=0)
        return Pca(mean, scale, np.ascontiguousarray(axes[:k]), singular**2, sd, residual_sd, np.inf, np.inf)

    pca = at(np.ones_like(sd) if scaling == "none" else np.where(varies, sd, constant_scale))
    for _ in range(_NOISE_ROUNDS if scaling == "noise" else 0):
        # The components absorb part of each channel's own noise; undo that.
        noise = pca.residual_sd / np.sqrt(np.maximum(pca.visible, 0.05))
        pca = at(np.where(varies, np.maximum(noise, 0.01 * sd), constant_scale))
    return pca


def _with_limits(pca: Pca, rows: Floats, missing: Bools) -> Pca:
    chunks = (slice(at, at + _CHUNK) for at in range(0, len(rows), _CHUNK))
    parts = (pca.project(np.where(missing[chunk], np.nan, rows[chunk])) for chunk in chunks)
    q, t2 = np.hstack([(part.q, part.t2) for part in parts])
    # A row with missing cells has fewer terms in its Q.
    spare = rows.shape[1] - pca.k
    q = q * spare / np.maximum(spare - missing.sum(axis=1), 1)
    if np.isnan(q).all():
        raise UserError(f"No row has more than {pca.k} channels. Keep fewer components, or add fuller rows.")
    # Channels that depend on each other exactly leave only rounding, which must not count as a fault.
    floor = 1e-12 * float(pca.variances.sum())
    # A channel with a component to itself, or with a copy, leaves next to no residual. Frames are as fine as the
    # smallest residual, so they would spend their bytes on digits that no sensor measured.
    typical = float(np.median(pca.residual_sd[pca.sd > 0] / pca.sd[pca.sd > 0]))
    residual_sd = np.maximum(pca.residual_sd, min(typical / 10, 0.01) * pca.sd)
    return replace(
        pca,
        residual_sd=np.maximum(residual_sd, pca.scale * np.sqrt(floor / rows.shape[1])),
        q_limit=max(float(np.nanpercentile(q, LIMIT_PERCENTILE)), floor),
        t2_limit=float(np.percentile(t2, LIMIT_PERCENTILE)),
    )
