"""The records that pass between the parts, and the limits that hold for all of them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
# What a stateful part hands over to survive a restart. Never object arrays: they need pickle.
Arrays = dict[str, NDArray[Any]]
# Some of a device's channels at one time: the device, the time, the channels' numbers and their values, NaN if bad.
# With no channel it says that the device has died, and none of its values holds any longer.
Update = tuple[int, int, Sequence[int], Sequence[float]]

MAX_CHANNELS = 512
MAX_NAME = 128  # characters in a device's or a channel's name
SOLE_DEVICE = "device"  # the name used when nothing tells devices apart
# Beyond this a value is a sentinel or garbage and counts as missing; its square stays far from overflow.
MAX_VALUE = 1e30

SECOND = 1_000_000  # times are whole microseconds since the epoch
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Readings:
    """n readings in order of arrival, from any mix of devices."""

    names: Sequence[str]  # of devices; within one stream it only grows, so indexes stay valid
    device: Ints  # (n,) index into `names`
    time: Ints  # (n,)
    values: Floats  # (n, channels), NaN where missing, otherwise within MAX_VALUE
    held: Bools | None = None  # (n, channels), where a value was not sent but kept from an earlier reading
    # By name (n,), what came along that is no channel; see `fields.py`.
    fields: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.device)

    def take(self, rows: slice | Bools | Ints) -> Self:
        """May share its arrays with this record."""
        if not isinstance(rows, slice) and rows.dtype == bool and rows.all():
            return self
        held = None if self.held is None else self.held[rows]
        fields = {name: column[rows] for name, column in self.fields.items()}
        return type(self)(self.names, self.device[rows], self.time[rows], self.values[rows], held, fields)

    def columns(self, chosen: list[int]) -> Self:
        held = None if self.held is None else self.held[:, chosen]
        return replace(self, values=self.values[:, chosen], held=held)

    def field_values(self, name: str) -> Floats:
        """All NaN if it did not come."""
        return self.fields[name] if name in self.fields else np.full(len(self), np.nan)

    def split(self, fields: Sequence[str]) -> Self:
        """With the last columns of `values` as these fields."""
        if not fields:
            return self
        width = self.values.shape[1] - len(fields)
        named = {name: self.values[:, width + at].copy() for at, name in enumerate(fields)}
        held = None if self.held is None else self.held[:, :width].copy()
        return replace(self, values=self.values[:, :width].copy(), held=held, fields=named)

    def arrays(self) -> Arrays:
        arrays: Arrays = {"device": self.device.astype(np.int32), "time": self.time, "values": self.values}
        return arrays | nest(fields=dict(self.fields)) | ({} if self.held is None else {"held": self.held})

    @classmethod
    def of_arrays(cls, arrays: Arrays, names: Sequence[str]) -> Self:
        device, fields = arrays["device"].astype(np.int64), part(arrays, "fields")
        return cls(names, device, arrays["time"], arrays["values"], arrays.get("held"), fields)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Consecutive parts of one stream as a single record."""
        if len(parts) == 1:
            return parts[0]
        fields = dict.fromkeys(name for part in parts for name in part.fields)
        masks = (np.zeros(part.values.shape, bool) if part.held is None else part.held for part in parts)
        return cls(
            parts[-1].names,
            np.concatenate([part.device for part in parts]),
            np.concatenate([part.time for part in parts]),
            np.concatenate([part.values for part in parts]),
            None if all(part.held is None for part in parts) else np.concatenate(list(masks)),
            {name: np.concatenate([part.field_values(name) for part in parts]) for name in fields},
        )


@dataclass(frozen=True)
class JoinRule:
    """How updates become readings."""

    max_age: float = 0.0  # seconds for which an absent value is held
    interval: float | None = None  # seconds in a window of a fixed grid
    missing: tuple[float, ...] = ()  # numbers that stand for no value


@dataclass(frozen=True, slots=True)
class DeviceGroups:
    """Rows sorted by device. Each device's rows keep their order."""

    order: Ints  # (n,) the rows' numbers; the other arrays are in this order
    device: Ints  # (n,)
    first: Bools  # (n,) whether it is its device's first row
    last: Bools  # (n,)

    def previous(self, values: NDArray[Any], carried: NDArray[Any]) -> NDArray[Any]:
        """For sorted `values` (n, ...), those of the device's row before. A first row gets `carried[device]`."""
        before = np.empty_like(values)
        before[1:] = values[:-1]
        before[self.first] = carried[self.device[self.first]]
        return before

    def carry(self, values: NDArray[Any], carried: NDArray[Any]) -> None:
        """Stores each device's last row of sorted `values` in `carried`, for the next batch's `previous`."""
        carried[self.device[self.last]] = values[self.last]

    def latest(self, marked: Bools) -> Ints:
        """For each sorted row, the place of its device's last `marked` row up to it, or else of its first."""
        return np.maximum.accumulate(np.where(marked | self.first, np.arange(len(marked)), 0))

    def steps(self, values: NDArray[Any]) -> NDArray[Any]:
        """The differences between consecutive rows of one device, for sorted `values`."""
        return np.diff(values, axis=0)[~self.first[1:]]


def group_by_device(device: Ints) -> DeviceGroups:
    order = device.argsort(kind="stable")
    device = device[order]
    edge = np.ones(len(device) + 1, bool)
    edge[1:-1] = device[1:] != device[:-1]
    return DeviceGroups(order, device, first=edge[:-1], last=edge[1:])


def usable(values: Floats, sentinels: Sequence[float] = ()) -> Floats:
    """`values` with NaN in place of infinities, anything past MAX_VALUE, and the numbers that mean no value.

    It is the same array if every value is good, and otherwise a copy.
    """
    good = (values <= MAX_VALUE) & (values >= -MAX_VALUE)
    for sentinel in sentinels:
        if abs(sentinel) <= MAX_VALUE:
            good &= (values != sentinel) & (values != np.float32(sentinel))  # it may have been stored as float32
    return values if good.all() else np.where(good, values, np.nan)


def numbered_channels(count: int) -> list[str]:
    """The names of channels that come without any."""
    return [f"ch{number:02}" for number in range(1, count + 1)]


def rfc3339(time: int) -> str:
    return (EPOCH + timedelta(microseconds=time)).isoformat().replace("+00:00", "Z")


def grown(state: NDArray[Any], devices: int, fill: Any = 0) -> NDArray[Any]:
    """A per-device array with room for `devices`. It grows by a quarter, so a fleet joins in linear time."""
    if devices <= len(state):
        return state
    larger = np.empty((max(devices, len(state) * 5 // 4), *state.shape[1:]), state.dtype)
    larger[: len(state)] = state
    larger[len(state) :] = fill
    return larger


def kept_rows(state: NDArray[Any], devices: Ints, fill: Any = 0) -> NDArray[Any]:
    """A per-device array for only these devices, to which it may not have grown yet."""
    rows: NDArray[Any] = grown(state, int(devices.max(initial=-1)) + 1, fill)[devices]
    return rows


def nest(**parts: Arrays) -> Arrays:
    """Several parts' arrays in one mapping; `part` takes one out again."""
    return {f"{name}.{key}": array for name, arrays in parts.items() for key, array in arrays.items()}


def part(arrays: Arrays, name: str) -> Arrays:
    prefix = name + "."
    return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}


def pack_texts(texts: Sequence[str]) -> NDArray[np.uint8]:
    """Text as an array of bytes. numpy's own strings would lose a trailing NUL, and pad all to the longest."""
    return np.frombuffer(json.dumps(list(texts)).encode(), np.uint8)


def unpack_texts(array: NDArray[np.uint8]) -> list[str]:
    texts: list[str] = json.loads(array.tobytes())
    return texts
