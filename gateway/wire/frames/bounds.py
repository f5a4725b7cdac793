"""How far a reconstructed value may be from the measured one."""

import math
from collections.abc import Mapping
from difflib import get_close_matches

from gateway.errors import UserError
from gateway.model import Model
from gateway.records import Floats

# In residual standard deviations. Gaussian noise passes five about once in two million values.
DEFAULT_BOUND_SD = 5.0


def channel_bounds(model: Model, chosen: Mapping[str, float], bound_sd: float = DEFAULT_BOUND_SD) -> Floats:
    """(channels,) in each channel's units: what was chosen for it, or else `bound_sd` residual deviations."""
    bounds = bound_sd * model.pca.residual_sd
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
