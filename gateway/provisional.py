"""The model that carries readings upstream while the real one is being learned.

It knows the channels and their rough sizes, which is enough for frames, and nothing of how they relate. It has a
name of its own, so that the real model is still version 1 and nothing can take the one for the other.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gateway.model import FittedOn, Model
from gateway.pca.projection import Pca
from gateway.records import rfc3339
from gateway.wire.frames.bounds import DEFAULT_BOUND_SD

SUFFIX = ".provisional"
_SOURCE = "the first readings, for forwarding only"
# Bounds, as shares of a channel's size and of its spread.
_FINEST, _CONSTANT, _COARSEST = 1e-6, 1e-3, 1e-2
_OF_SPREAD = 0.1


def provisional_name(name: str) -> str:
    return name[: 64 - len(SUFFIX)] + SUFFIX


def is_provisional(model: Model) -> bool:
    return model.name.endswith(SUFFIX) and model.fitted_on.source == _SOURCE


def provisional_model(name: str, version: int, seen: Mapping[str, Sequence[float]], scores: int, now: int) -> Model:
    """`seen` has a few values of each channel, or none. The scores are the first channels themselves, scaled."""
    columns = [np.array(values or [0.0]) for values in seen.values()]
    # Medians, so that a wild first value does not set the precision for a week.
    mean = np.array([np.median(column) for column in columns])
    spread = np.array([np.median(np.abs(column - centre)) for column, centre in zip(columns, mean, strict=True)])
    size = np.maximum(np.abs(mean), spread)
    size[size < 1e-30] = 1.0
    # A small spread may be the noise of a machine at rest, so it is no reason to be finer than for a constant. But a
    # channel that only ever moves that little, as mains frequency does, must not come out flat.
    share = np.maximum(_OF_SPREAD * spread / size, np.minimum(spread / size, _CONSTANT)).clip(_FINEST, _COARSEST)
    residual_sd = size * np.where(spread > 0, share, _CONSTANT) / DEFAULT_BOUND_SD
    pca = Pca(mean, residual_sd, np.eye(scores, len(mean)), np.ones(len(mean)), spread, residual_sd, 1.0, 1.0)
    origin = FittedOn(
        source=_SOURCE,
        sha256="",
        rows=max(map(len, seen.values())),
        rows_set_aside=0,
        devices=0,
        start=None,
        end=None,
        scale="noise",
        created=rfc3339(now),
    )
    return Model.build(name, version, list(seen), pca, {}, origin)
