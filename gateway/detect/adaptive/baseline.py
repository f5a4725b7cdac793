"""The baseline that every device starts from, as a model stores it."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from gateway.detect.adaptive.columns import Columns
from gateway.detect.adaptive.relations import LAGS
from gateway.errors import UserError
from gateway.records import Floats


@dataclass(frozen=True, eq=False)
class Baseline:
    rows: int  # that it was learned from
    steady: bool  # no channel's residual strayed much further than white noise does
    fleet: bool  # learned from several devices, each about its own mean
    unlike: bool  # those means differed, so no device can be expected to match and each learns first
    mean: Floats  # (channels,)
    scale: Floats  # (channels,) the unit of every other field
    resolution: Floats  # (channels,) the smallest change seen
    whitening: Floats  # (cells, cells) lower triangular; see relations.py
    noise: Floats  # (channels,) standard deviation of the white noise that would explain the changes
    jumpiness: Floats  # (channels,) standard deviation of the sudden residual
    typical: Floats  # (2,) means of the surprise and of Q
    floor: Floats  # (columns,) the limits that white noise would need
    usual: Floats  # (columns,) how high each check went, out of sample

    def stored(self) -> dict[str, Any]:
        plain = {field.name: np.asarray(getattr(self, field.name)) for field in fields(self)}
        # Nine times channels squared numbers: as text they would be most of a wide model's file.
        triangle = plain.pop("whitening")[np.tril_indices(len(self.whitening))].astype("<f4")
        packed = base64.b64encode(triangle.tobytes()).decode()
        return {name: value.tolist() for name, value in plain.items()} | {"whitening": packed}

    @classmethod
    def parse(cls, stored: Mapping[str, Any] | None, width: int, ref: str) -> Self:
        cells, checks = (LAGS + 1) * width, Columns(width).count
        sizes = dict.fromkeys(("mean", "scale", "resolution", "noise", "jumpiness"), width)
        sizes |= {"typical": 2, "floor": checks, "usual": checks}
        stored = stored or {}
        try:
            arrays = {name: np.array(stored[name], np.float64).reshape(size) for name, size in sizes.items()}
            whitening = np.zeros((cells, cells))
            whitening[np.tril_indices(cells)] = np.frombuffer(base64.b64decode(stored["whitening"]), "<f4")
            steady, fleet, unlike = (bool(stored[name]) for name in ("steady", "fleet", "unlike"))
            return cls(int(stored["rows"]), steady, fleet, unlike, whitening=whitening, **arrays)
        except (KeyError, TypeError, ValueError):
            raise UserError(
                f"{ref} has no usable baseline. Use the file that `fit` wrote (a published copy leaves it out), "
                "fit again, or pass --method textbook."
            ) from None
