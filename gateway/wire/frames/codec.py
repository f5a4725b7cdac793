"""Readings to frames and back, in any encoding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gateway.errors import BadMessageError, UserError
from gateway.model import Model
from gateway.records import Floats, Readings
from gateway.wire.frames import float32, json_text, packed, quantised
from gateway.wire.frames.binary import Envelope
from gateway.wire.frames.bounds import RESIDUAL_SDS, channel_bounds
from gateway.wire.frames.frame import (
    HASH_DIGITS,
    MAX_BYTES,
    MAX_CELLS,
    MAX_READINGS,
    MAX_SCORE,
    Header,
    Labels,
    oversized,
    renumber,
    unknown_format,
    wrong_shape,
)
from gateway.wire.frames.packed import Packed
from gateway.wire.frames.quantised import Quantised
from gateway.wire.frames.quantiser import Quantiser
from gateway.wire.frames.rests import Rests

Encoding = Literal["packed", "float32", "json"]
Numbers = Floats | Packed | Quantised  # the floats are scores (n, k)
# Readings with which a frame is worth sending: its header, and each device's name and first values, then count little.
_USUAL_FRAME, _OF_EACH_DEVICE = 2500, 25


@dataclass(frozen=True, slots=True)
class Decoded:
    header: Header
    readings: Readings  # devices, times and reconstructed values
    scores: Floats  # (n, k)


@dataclass(frozen=True, slots=True)
class Parsed:
    """All that can be read without the model."""

    encoding: Encoding
    header: Header
    labels: Labels
    numbers: Numbers

    def readings(self, model: Model) -> Readings:
        header, labels, numbers = self.header, self.labels, self.numbers
        if not header.names(model):
            raise BadMessageError(
                "wrong_model",
                f"the frame needs {header.model_ref} with hash {header.model_hash}, "
                f"not {model.ref} with hash {model.hash[:HASH_DIGITS]}",
            )
        if not isinstance(numbers, np.ndarray):
            values = numbers.values(model.pca)
        elif numbers.shape[1] == model.pca.k:
            values = model.pca.reconstruct(numbers)
        else:
            raise wrong_shape()
        return Readings(labels.names, labels.device, labels.time, values)

    def rounding(self, model: Model) -> Floats:
        """(channels,) how far `readings` may be from the measured values, as another frame can round them otherwise."""
        if isinstance(self.numbers, Quantised):
            return self.numbers.rounding(model.pca)
        return np.zeros(len(model.channels))


class FrameEncoder:
    """`bounds` are in the channels' own units; the others get `bound_sd` residual deviations, or their default."""

    def __init__(
        self,
        model: Model,
        encoding: Encoding,
        bounds: Mapping[str, float] | None = None,
        bound_sd: float | None = None,
    ) -> None:
        if encoding != "packed" and (bounds or bound_sd not in (None, RESIDUAL_SDS)):
            raise UserError(f"The {encoding} encoding sends scores alone and holds no bound. Use --encoding packed.")
        self.model, self._encoding = model, encoding
        self.bounds = channel_bounds(model, bounds or {}, bound_sd)  # (channels,)
        by_default = np.array([bound_sd is None and channel not in (bounds or {}) for channel in model.channels])
        self._quantiser = Quantiser(model.pca, self.bounds, by_default)
        self.max_readings = min(MAX_READINGS, MAX_CELLS // len(model.channels))

    def frame_size(self, devices: int) -> int:
        """Readings in a live frame. No more are waited for, and frames this small stay in the processor's cache."""
        return min(self.max_readings, max(_USUAL_FRAME, _OF_EACH_DEVICE * devices))

    def encode(self, readings: Readings, scores: Floats, stream: int, first: int, rests: Rests | None = None) -> bytes:
        """One frame of 1 to `max_readings` readings, of which the first is number `first` in the stream.

        With the same `rests` for all of a stream's frames, a value at rest is known even if it began in an earlier one.
        """
        if not 1 <= len(readings) <= self.max_readings:
            raise ValueError(f"a frame takes 1 to {self.max_readings} readings, not {len(readings)}")
        model = self.model
        header = Header(model.name, model.version, model.hash[:HASH_DIGITS], stream, first, len(readings))
        used, device = renumber(readings.device)
        labels = Labels([readings.names[index] for index in used], device, readings.time)
        if self._encoding != "packed":
            return _write(self._encoding, header, labels, scores.clip(-MAX_SCORE, MAX_SCORE))
        resting = (rests or Rests()).mark(readings)
        numbers = self._quantiser.quantise(readings.values, scores, resting, labels.by_device)
        return quantised.write(header, labels, numbers)


def read_header(frame: bytes) -> Header:
    return json_text.read(frame)[0] if _is_json(frame) else Envelope(frame).header


def parse(frame: bytes) -> Parsed:
    if _is_json(frame):
        return Parsed("json", *json_text.read(frame))
    envelope = Envelope(frame)
    header = envelope.header
    match envelope.version, envelope.kind:
        case 2, packed.KIND:
            return Parsed("packed", header, *quantised.read(envelope.body(), envelope.codes(), header.count))
        case 1, packed.KIND:
            return Parsed("packed", header, *packed.read(envelope.body(), header.count))
        case 1, float32.KIND:
            return Parsed("float32", header, *float32.read(envelope.body(), header.count))
    raise unknown_format("encoding")


def decode(frame: bytes, model: Model) -> Decoded:
    parsed = parse(frame)
    readings, numbers = parsed.readings(model), parsed.numbers
    scores = numbers if isinstance(numbers, np.ndarray) else numbers.scores_of(readings.values, model.pca)
    return Decoded(parsed.header, readings, scores)


def split(frame: bytes) -> tuple[bytes, bytes] | None:
    """Two frames that decode to exactly the same readings, or None if there is only one reading."""
    whole = parse(frame)
    if (count := whole.header.count) == 1:
        return None
    early, late = (
        _write(whole.encoding, whole.header.part(rows), whole.labels.part(rows), whole.numbers[rows])
        for rows in (slice(0, count // 2), slice(count // 2, count))
    )
    return early, late


def _is_json(frame: bytes) -> bool:
    if len(frame) > MAX_BYTES:
        raise oversized(f"it has {len(frame):,} bytes, and the limit is {MAX_BYTES:,}")
    return frame.startswith(b"{")


def _write(encoding: Encoding, header: Header, labels: Labels, numbers: Numbers) -> bytes:
    if isinstance(numbers, Quantised):
        return quantised.write(header, labels, numbers)
    if isinstance(numbers, Packed):
        return packed.write(header, labels, numbers)
    return (json_text.write if encoding == "json" else float32.write)(header, labels, numbers)
