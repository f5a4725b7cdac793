"""Readings to frames and back, in any encoding."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from gateway.errors import BadMessageError
from gateway.model import Model
from gateway.records import Floats, Readings
from gateway.wire.frames import float32, json_text
from gateway.wire.frames.binary import unseal
from gateway.wire.frames.frame import (
    HASH_DIGITS,
    MAX_BYTES,
    MAX_CELLS,
    MAX_READINGS,
    Header,
    Labels,
    damaged,
    oversized,
    renumber,
    unknown_format,
)

Encoding = Literal["float32", "json"]
_WRITERS = {"float32": float32.write, "json": json_text.write}


@dataclass(frozen=True, slots=True)
class Decoded:
    header: Header
    readings: Readings  # devices, times and reconstructed values
    scores: Floats  # (n, k)


class FrameEncoder:
    def __init__(self, model: Model, encoding: Encoding, bounds: Mapping[str, float] | None = None) -> None:
        self._model, self._encoding = model, encoding
        self.max_readings = min(MAX_READINGS, MAX_CELLS // len(model.channels))

    def encode(self, readings: Readings, scores: Floats, stream: int, first: int) -> bytes:
        """One frame of 1 to `max_readings` readings, of which the first is number `first` in the stream."""
        if not 1 <= len(readings) <= self.max_readings:
            raise ValueError(f"a frame takes 1 to {self.max_readings} readings, not {len(readings)}")
        model = self._model
        header = Header(model.name, model.version, model.hash[:HASH_DIGITS], stream, first, len(readings))
        used, device = renumber(readings.device)
        labels = Labels([readings.names[index] for index in used], device, readings.time)
        return _WRITERS[self._encoding](header, labels, scores)


def read_header(frame: bytes) -> Header:
    return json_text.read(frame)[0] if _is_json(frame) else unseal(frame)[0]


def decode(frame: bytes, model: Model) -> Decoded:
    _, header, labels, scores = _read(frame)
    if not header.names(model):
        raise BadMessageError(
            "wrong_model",
            f"the frame needs {header.model_ref} with hash {header.model_hash}, "
            f"not {model.ref} with hash {model.hash[:HASH_DIGITS]}",
        )
    if scores.shape[1] != model.pca.k:
        raise damaged("its readings do not have the shape of its model")
    return Decoded(header, Readings(labels.names, labels.device, labels.time, model.pca.reconstruct(scores)), scores)


def split(frame: bytes) -> tuple[bytes, bytes] | None:
    """Two frames that decode to exactly the same readings, or None if there is only one reading."""
    encoding, header, labels, scores = _read(frame)
    if header.count == 1:
        return None
    middle = header.count // 2
    early, late = (
        _WRITERS[encoding](header.part(rows), labels.part(rows), scores[rows])
        for rows in (slice(0, middle), slice(middle, header.count))
    )
    return early, late


def _is_json(frame: bytes) -> bool:
    if len(frame) > MAX_BYTES:
        raise oversized(f"it has {len(frame):,} bytes, and the limit is {MAX_BYTES:,}")
    return frame.startswith(b"{")


def _read(frame: bytes) -> tuple[Encoding, Header, Labels, Floats]:
    if _is_json(frame):
        return "json", *json_text.read(frame)
    header, kind, body = unseal(frame)
    if kind != float32.KIND:
        raise unknown_format("encoding")
    return "float32", header, *float32.read(body, header.count)
