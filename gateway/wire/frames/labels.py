"""Devices and times as the binary encodings write them. Regular ones take almost no bytes."""

import numpy as np

from gateway.records import Ints
from gateway.wire.frames.binary import Cursor, Pieces, signed, sized, varint
from gateway.wire.frames.frame import FIRST_TIME, LAST_TIME, Labels, damaged
from gateway.wire.frames.integers import changes, estimated_bits, inverse, read_list, unzigzag, write_list, zigzag

_SEPARATOR = b"\xff"  # never part of UTF-8
_SPAN = LAST_TIME - FIRST_TIME


def write_labels(labels: Labels) -> Pieces:
    pieces = [sized(_SEPARATOR.join(map(str.encode, labels.names)))]
    if len(labels.names) > 1:
        # Devices are numbered as they first appear, so taking turns gives all zeros.
        turns = labels.device[1:] - labels.device[:-1] - 1
        turns[turns < 0] += len(labels.names)
        pieces += write_list(turns)
    return pieces + _write_times(labels)


def read_labels(body: Cursor, count: int) -> Labels:
    joined = body.sized()
    if joined.count(_SEPARATOR) >= count:
        raise damaged("it has more devices than readings")
    try:
        plain = joined.replace(_SEPARATOR, b"").isascii()  # then one call decodes them all
        names = joined.decode("latin-1").split("\xff") if plain else list(map(bytes.decode, joined.split(_SEPARATOR)))
    except UnicodeDecodeError:
        raise damaged("a device's name is not UTF-8") from None
    device = np.zeros(count, np.int64)
    if len(names) > 1:
        turns = read_list(body, count - 1)
        device[1:] = (turns % len(names) + 1 if np.count_nonzero(turns) else turns + 1).cumsum() % len(names)
    time, grouped = _read_times(body, count)
    labels = Labels(names, device, time)
    return (Labels(names, device, time[inverse(labels.by_device)]) if grouped else labels).checked()


def _write_times(labels: Labels) -> Pieces:
    start = int(labels.time[0])
    if len(labels.time) == 1:
        return [signed(start)]
    elapsed = labels.time - start
    unit = int(np.gcd.reduce(elapsed)) or 1
    ticks = elapsed // unit
    # Each device keeps a rhythm of its own, but a large fleet has too few readings in a frame to show it.
    orders = [ticks, ticks[labels.by_device]] if 1 < len(labels.names) < len(ticks) else [ticks]
    intervals = changes(np.array(orders))[:, 1:]
    middle = intervals.shape[1] // 2
    usual = np.sort(intervals, axis=1)[:, middle]
    jitter = intervals - usual[:, None]
    grouped = int(estimated_bits(jitter).argmin()) if len(orders) > 1 else 0
    rhythm = signed(start) + varint(2 * unit + grouped) + signed(int(usual[grouped]))
    return [rhythm, *write_list(zigzag(jitter[grouped]))]


def _read_times(body: Cursor, count: int) -> tuple[Ints, int]:
    start = body.signed()
    unit, grouped = divmod(body.varint(), 2) if count > 1 else (1, 0)
    usual = body.signed() if count > 1 else 0
    if not FIRST_TIME <= start <= LAST_TIME or not 1 <= unit <= _SPAN or abs(usual) > _SPAN:
        raise damaged("a time is outside the years 1 to 9999")
    ticks = np.zeros(count, np.int64)
    np.add.accumulate(unzigzag(read_list(body, count - 1)) + usual, out=ticks[1:])
    # The clip keeps an impossible time from wrapping round to a possible one.
    most = _SPAN // unit + 1
    return start + np.minimum(np.maximum(ticks, -most), most) * unit, grouped
