"""A journal entry's arrays as bytes, and back to the same bits.

Sensors send short decimals, and the times of one entry are close together. Stored as small whole numbers, they take
less than half the bytes, for a tenth of the time that a compressor would need.
"""

import json
import math
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.records import Arrays, Floats, part
from gateway.store.database import DamagedStateError
from gateway.wire.frames.decimals import decimals_of

_SMALL = 256  # bytes; a smaller array would save less than its parts' names take
_SAMPLED = 16  # rows, from which each column's decimals are guessed
_LARGEST_COUNT = 1e12


def encode_entry(entry: Arrays) -> bytes:
    """A CRC-32, a line of JSON with names, types and shapes, then the arrays. `np.savez` costs ten times as much."""
    arrays: Arrays = {}
    for name, array in entry.items():
        arrays |= _narrowed(name, array)
    header = json.dumps([(name, array.dtype.str, array.shape) for name, array in arrays.items()], separators=(",", ":"))
    body = b"".join([header.encode(), b"\n", *(np.ascontiguousarray(array).data for array in arrays.values())])
    return zlib.crc32(body).to_bytes(4) + body


def is_intact(entry: object) -> bool:
    return isinstance(entry, bytes) and zlib.crc32(memoryview(entry)[4:]).to_bytes(4) == entry[:4]


def decode_entry(entry: bytes) -> Arrays:
    if not is_intact(entry):
        raise DamagedStateError("a journal entry fails its checksum")
    at = entry.index(b"\n", 4) + 1
    arrays = {}
    for name, dtype, shape in json.loads(entry[4:at]):
        arrays[name] = np.frombuffer(entry, dtype, math.prod(shape), at).reshape(shape).copy()  # aligned
        at += arrays[name].nbytes
    for name in part(arrays, "least"):
        arrays[name] = _from_bytes(arrays.pop(f"least.{name}"), arrays.pop(f"bytes.{name}"))
    for name in part(arrays, "decimals"):
        arrays[name] = arrays[name] / _tens(arrays.pop(f"decimals.{name}"))
        arrays[name].put(arrays.pop(f"places.{name}"), arrays.pop(f"others.{name}"))
    for name in part(arrays, "single"):
        arrays[name] = arrays.pop(f"single.{name}").astype(np.float64)
    return arrays


def _narrowed(name: str, array: NDArray[Any]) -> Arrays:
    """The array in a smaller form, if it has one. The form's parts have a word before the array's name."""
    if array.nbytes >= _SMALL and array.dtype.kind == "i":
        return _as_bytes(name, array)
    if array.nbytes >= _SMALL and array.dtype == np.float64:
        with np.errstate(all="ignore"):  # whatever overflows is found not to be the same
            return _as_decimals(name, array) or _as_single(name, array) or {name: array}
    return {name: array}


def _as_bytes(name: str, numbers: NDArray[Any]) -> Arrays:
    """Each number's distance from the least, in as many bytes as the largest needs. The lowest bytes come first."""
    least = numbers.min()
    size = max(math.ceil((int(numbers.max()) - int(least)).bit_length() / 8), 1)
    if size >= numbers.itemsize:
        return {name: numbers}
    planes, distance = np.empty((size, *numbers.shape), np.uint8), numbers - least
    for plane in planes:
        plane[:] = distance  # keeps the lowest byte
        distance >>= 8
    return {f"least.{name}": np.array(least), f"bytes.{name}": planes}


def _from_bytes(least: NDArray[Any], planes: NDArray[np.uint8]) -> NDArray[Any]:
    numbers: NDArray[Any] = least + sum(plane.astype(least.dtype) << 8 * at for at, plane in enumerate(planes))
    return numbers


def _as_decimals(name: str, values: Floats) -> Arrays | None:
    """Counts of each column's last decimal place. The values that those do not give, such as NaN, are listed apart."""
    decimals = decimals_of(values[:: max(len(values) // _SAMPLED, 1)]).max(axis=0, initial=0).astype(np.int8)
    tens = _tens(decimals)
    rounded = np.rint(values * tens).clip(-_LARGEST_COUNT, _LARGEST_COUNT)
    counts = rounded.astype(np.int64)
    places = np.flatnonzero(_differ(counts / tens, values))
    if len(places) > values.size // 3:
        return None
    counts.put(places, 0)
    others: Arrays = {f"places.{name}": places.astype(np.uint32), f"others.{name}": values.take(places)}
    return _as_bytes(name, counts) | {f"decimals.{name}": np.asarray(decimals)} | others


def _as_single(name: str, values: Floats) -> Arrays | None:
    single = values.astype(np.float32)
    return None if _differ(single.astype(np.float64), values).any() else {f"single.{name}": single}


def _tens(decimals: NDArray[np.int8]) -> Floats:
    """By way of whole numbers, so that they are exact on any machine."""
    tens: Floats = (10 ** decimals.astype(np.int64)).astype(np.float64)
    return tens


def _differ(one: Floats, other: Floats) -> NDArray[np.bool_]:
    """By their bits, so NaN equals itself and 0 is not -0."""
    differ: NDArray[np.bool_] = one.view(np.int64) != other.view(np.int64)
    return differ
