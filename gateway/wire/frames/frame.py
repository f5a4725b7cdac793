"""What a frame holds whatever its encoding, and the limits on it."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gateway.errors import BadMessageError
from gateway.model import NAME_PATTERN, Model
from gateway.records import MAX_NAME, SECOND, Ints

HASH_DIGITS = 16  # of the model's hash that a frame repeats

MAX_BYTES = 2**24
MAX_READINGS = 10_000
MAX_CELLS = 2**18  # readings × channels
MAX_SCORE = float(np.finfo(np.float32).max)  # in the encodings that send scores alone
MAX_INDEX = 2**62
FIRST_TIME, LAST_TIME = -62_135_596_800 * SECOND, 253_402_300_800 * SECOND - 1  # years 1 to 9999


def damaged(problem: str) -> BadMessageError:
    return BadMessageError("damaged_frame", f"the frame is damaged: {problem}")


def wrong_shape() -> BadMessageError:
    return damaged("its readings do not have the shape of its model")


def oversized(problem: str) -> BadMessageError:
    return BadMessageError("oversized_frame", f"the frame is too large: {problem}")


def unknown_format(what: str) -> BadMessageError:
    return BadMessageError(
        "unknown_format", f"this is no score frame, or its {what} is newer than this pca-gateway; upgrade it"
    )


@dataclass(frozen=True, slots=True)
class Header:
    model_name: str
    model_version: int
    model_hash: str  # the first HASH_DIGITS of it
    stream: int
    first: int  # reading i of the frame has the stable id (stream, first + i)
    count: int

    @property
    def model_ref(self) -> str:
        return f"{self.model_name}@v{self.model_version}"

    def names(self, model: Model) -> bool:
        return (model.ref, model.hash[:HASH_DIGITS]) == (self.model_ref, self.model_hash)

    def checked(self) -> Self:
        if not re.fullmatch(NAME_PATTERN, self.model_name) or not 1 <= self.model_version < 2**32:
            raise damaged("it names no model")
        if self.count < 1 or not 0 <= self.first <= MAX_INDEX or not 0 <= self.stream < 2**32:
            raise damaged("its place in the stream is impossible")
        if self.count > MAX_READINGS:
            raise oversized(f"it has {self.count:,} readings, and the limit is {MAX_READINGS:,}")
        return self

    def part(self, rows: slice) -> Self:
        return replace(self, first=self.first + rows.start, count=rows.stop - rows.start)


@dataclass(frozen=True)
class Labels:
    """Whose each reading is, and when it was taken."""

    names: list[str]  # only those in use, in order of first appearance
    device: Ints  # (n,) index into `names`
    time: Ints  # (n,)

    def checked(self) -> Self:
        if max(map(len, self.names)) > MAX_NAME:
            raise damaged(f"a device's name is longer than {MAX_NAME} characters")
        if not within(self.device, 0, len(self.names) - 1):
            raise damaged("a reading's device is not in its list")
        if not within(self.time, FIRST_TIME, LAST_TIME):
            raise damaged("a time is outside the years 1 to 9999")
        return self

    @cached_property
    def by_device(self) -> Ints:
        """The rows of the first device, then those of the second, and so on."""
        return self.device.astype(np.uint16).argsort(kind="stable")  # 16 bits get a radix sort

    def part(self, rows: slice) -> "Labels":
        used, device = renumber(self.device[rows])
        return Labels([self.names[index] for index in used], device, self.time[rows])


def renumber(device: Ints) -> tuple[list[int], Ints]:
    """The distinct numbers in order of first appearance, and each row's place among them."""
    rows = np.arange(len(device))
    table = np.full(int(device.max()) + 1, len(device))
    np.minimum.at(table, device, rows)
    used = device[table[device] == rows]
    table[used] = np.arange(len(used))
    return used.tolist(), table[device]


def within(numbers: Ints, lowest: int, highest: int) -> bool:
    """On the short arrays of a small frame, `min` and `max` would cost several times as much."""
    return lowest <= numbers.item(int(numbers.argmin())) and numbers.item(int(numbers.argmax())) <= highest


def check_width(count: int, width: int) -> None:
    if width < 1:
        raise damaged("its readings are empty")
    if count * width > MAX_CELLS:
        raise oversized(f"it has {count * width:,} values, and the limit is {MAX_CELLS:,}")
