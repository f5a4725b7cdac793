"""The model that carries readings upstream while the real one is being learned.

It knows the channels and their rough sizes, which is enough for frames, and nothing of how they relate. It has a
name of its own, so that the real model is still version 1 and nothing can take the one for the other.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from gateway.model import FittedOn, Model
from gateway.pca.projection import Pca
from gateway.records import rfc3339
from gateway.wire.frames.bounds import RESIDUAL_SDS

SUFFIX = ".provisional"
_SOURCE = "the first readings, for forwarding only"
# Bounds, as shares of a channel's size and of its noise.
_FINEST, _CONSTANT, _QUIET, _COARSEST = 1e-6, 1e-4, 1e-3, 1e-2
_OF_NOISE = 0.1
_OF_ZERO = 1e-3  # the bound of a channel that has only been 0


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
    # A channel that is on its way somewhere spreads far more than it changes from one value to the next.
    noise = np.minimum(spread, [np.median(np.abs(np.diff(column, prepend=column[-1]))) for column in columns])
    size = np.maximum(np.abs(mean), spread)
    size[size < 1e-30] = _OF_ZERO / _CONSTANT
    # So few values cannot tell noise from real movement, so only a channel that barely moves is rounded by all of it.
    share = np.maximum(_OF_NOISE * noise / size, np.minimum(noise / size, _QUIET)).clip(_FINEST, _COARSEST)
    residual_sd = size * np.where(noise > 0, share, _CONSTANT) / RESIDUAL_SDS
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
