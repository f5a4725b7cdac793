"""Telling a reading that was delivered before from a new one that only has its index.

A state folder that is copied back by hand gives old indexes to new readings, and a device's clock may be stuck or
wrong. So neither an index nor a time proves a repeat. Only an earlier frame with the same content does.
"""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from gateway.errors import BadMessageError
from gateway.model import Model
from gateway.receive.inbox import StoredFrame, model_key
from gateway.records import Bools, Readings
from gateway.wire.frames.codec import Parsed, parse
from gateway.wire.frames.frame import Header

_ROUNDING = 1e-12  # of a value's size; a sum may come out a little differently in a frame of another length


def without_repeats(
    kept: StoredFrame, header: Header, readings: Readings, earlier: Iterable[tuple[str, bytes]], model: Model
) -> tuple[Readings, bool]:
    """The frame's new readings, and whether any of them has an index that another reading had before."""
    new: Bools = np.zeros(header.count, bool)
    for start, stop in kept.fresh:
        new[start:stop] = True
    reused: Bools = np.zeros(header.count, bool)
    for key, frame in earlier:
        if frame == kept.frame:
            return readings.take(slice(0)), False
        with suppress(BadMessageError):  # then it was never delivered
            other = parse(frame)
            offset = other.header.first - header.first
            here = slice(max(offset, 0), min(offset + other.header.count, header.count))
            there = slice(here.start - offset, here.stop - offset)
            if key == model_key(header) and _same(readings.take(here), parse(kept.frame), other, there, model):
                new[here] = False
            else:
                reused[here] = True
    return readings if new.all() else readings.take(new), bool((reused & new).any())


def _same(one: Readings, frame: Parsed, earlier: Parsed, rows: slice, model: Model) -> bool:
    """All must agree: among new readings of a steady machine, a few may equal the old ones by chance."""
    other = earlier.readings(model).take(rows)
    # Readings that were framed again, with other neighbours, may have been rounded to other steps.
    apart = frame.rounding(model) + earlier.rounding(model) + _ROUNDING * model.pca.scale
    return (
        np.array_equal(one.time, other.time)
        and np.array_equal(np.array(one.names, object)[one.device], np.array(other.names, object)[other.device])
        and np.allclose(one.values, other.values, _ROUNDING, apart, equal_nan=True)
    )
