"""How far a reconstructed value may be from the measured one."""

import math
from collections.abc import Mapping
from difflib import get_close_matches

import numpy as np

from gateway.errors import UserError
from gateway.model import Model
from gateway.pca.noise import Noise
from gateway.records import Floats

# The bound where the scores leave nothing but noise. Gaussian noise passes five about once in two million values.
RESIDUAL_SDS = 5.0
# The scores are enough if they leave only noise in most channels, and explain this much of the median one.
_MOST_CHANNELS, _WELL_EXPLAINED = 0.75, 0.95
_NEAR_NOISE = 1.25  # a larger residual holds movement that more components would have caught
_PARTLY_EXPLAINED = 0.25  # a channel with less would come back nearly flat

# Otherwise a bound is this many times the channel's noise, but within these shares of its standard deviation.
_NOISE_SDS = 2.0
_FINEST, _COARSEST = 0.002, 0.1
_OF_A_CONSTANT, _OF_ZERO = 1e-4, 1e-3  # for a channel that never moved: a share of its value, or else an amount


def default_bounds(model: Model) -> Floats:
    """(channels,) in each channel's units."""
    pca = model.pca
    if model.baseline == {}:  # a provisional model, whose residuals were chosen to give its bounds
        return RESIDUAL_SDS * pca.residual_sd
    noise, varies = Noise.of(model.baseline or {}, pca), pca.sd > 0
    bounds = np.maximum(_NOISE_SDS * noise.sd, noise.resolution / 2).clip(_FINEST * pca.sd, _COARSEST * pca.sd)
    analogue, explained = varies & ~noise.state, np.nan_to_num(pca.channel_explained)
    only_noise = analogue & noise.white & (pca.residual_sd <= _NEAR_NOISE * noise.sd) & (explained >= _PARTLY_EXPLAINED)
    if only_noise.sum() > _MOST_CHANNELS * analogue.sum() and np.median(explained[analogue]) >= _WELL_EXPLAINED:
        bounds[only_noise] = RESIDUAL_SDS * pca.residual_sd[only_noise]
    bounds[~varies] = np.where(pca.mean == 0, _OF_ZERO, _OF_A_CONSTANT * np.abs(pca.mean))[~varies]
    return np.where(noise.state, 0.0, bounds)


def channel_bounds(model: Model, chosen: Mapping[str, float], bound_sd: float | None = None) -> Floats:
    """(channels,) what was chosen for each, or else `bound_sd` residual deviations, or else its default."""
    bounds = default_bounds(model) if bound_sd is None else bound_sd * model.pca.residual_sd
    for channel, bound in chosen.items():
        if channel not in model.channels:
            close = get_close_matches(channel, model.channels, 1)
            advice = f"Did you mean {close[0]}?" if close else "`pca-gateway models show` lists its channels."
            raise UserError(f"There is a bound for {channel!r}, but {model.ref} has no such channel. {advice}")
        if not (math.isfinite(bound) and bound >= 0):
            raise UserError(f"The bound for {channel} is {bound}. Give 0 or more, in the channel's own units.")
        bounds[model.channels.index(channel)] = bound
    return bounds


def described(channels: list[str], bounds: Floats) -> str:
    return ", ".join(f"{channel} ±{bound:.3g}" for channel, bound in zip(channels, bounds, strict=True))
