"""Lists and tables of integers, laid out as bytes that deflate well."""

import numpy as np

from gateway.records import Floats, Ints
from gateway.wire.frames.binary import Cursor, Pieces, varint
from gateway.wire.frames.frame import damaged

_ESCAPE = 255
# How a table gives each of its series.
_ZEROS, _VALUES, _CHANGES = range(3)
# Huffman spends a bit or more on every zero, so below this share the other numbers are listed by position.
_SPARSE = 0.3


def zigzag(numbers: Ints) -> Ints:
    """0, -1, 1, -2 ... as 0, 1, 2, 3 ..."""
    return (numbers << 1) ^ (numbers >> 63)


def unzigzag(numbers: Ints) -> Ints:
    return (numbers >> 1) ^ -(numbers & 1)


def changes(series: Ints) -> Ints:
    """Each number less the one before it, along the last axis. The first stays as it is."""
    result = series.copy()
    result[..., 1:] -= series[..., :-1]
    return result


def estimated_bits(series: Ints) -> Floats:
    """Roughly what each series (..., n) costs: where it is not 0, then the sign and the size there."""
    ones = np.ones(series.shape[-1], np.float32)  # a product with these is the quickest sum
    sizes = np.abs(series, dtype=np.float32, casting="unsafe")
    used = np.minimum(sizes, ones) @ ones
    unused = len(ones) - used
    places = used * np.log2((len(ones) + 1) / (used + 1)) + unused * np.log2((len(ones) + 1) / (unused + 1))
    bits: Floats = places + used + 1.5 * (np.log2(np.maximum(sizes, ones, out=sizes), out=sizes) @ ones)
    return bits


def write_planes(words: Ints, width: int) -> Pieces:
    """The lowest byte of every word, then the next byte of every word, up to `width` bytes."""
    return [plane.tobytes() for plane in words.astype("<i8").view(np.uint8).reshape(-1, 8).T[:width]]


def read_planes(body: Cursor, count: int, width: int) -> Ints:
    planes = np.frombuffer(body.take(count * width), np.uint8).reshape(width, count)
    words = np.zeros((count, 8), np.uint8)
    words[:, :width] = planes.T
    return words.view("<i8").ravel()


def write_list(numbers: Ints) -> Pieces:
    """Numbers of 0 or more, whose count the reader knows."""
    if not len(numbers):
        return []
    used = int(np.count_nonzero(numbers))
    if used > _SPARSE * len(numbers):
        return [varint(0), *_write_dense(numbers)]
    places = np.flatnonzero(numbers != 0)
    return [varint(used + 1), *_write_dense(changes(places + 1) - 1), *_write_dense(numbers[places] - 1)]


def read_list(body: Cursor, count: int) -> Ints:
    if not count or not (layout := body.varint()):
        return _read_dense(body, count)
    if not (used := layout - 1):
        return np.zeros(count, np.int64)
    if used > count:
        raise damaged("a list is longer than its place")
    places = (np.minimum(_read_dense(body, used), count) + 1).cumsum() - 1
    if places[-1] >= count:
        raise damaged("a list is longer than its place")
    numbers = np.zeros(count, np.int64)
    numbers[places] = _read_dense(body, used) + 1
    return numbers


def write_table(table: Ints, order: Ints) -> Pieces:
    """Signed numbers (series, n), taken in `order`. Each series goes as it is or as changes, whichever is cheaper."""
    forms = np.full(len(table), _ZEROS)
    used = table.any(axis=1)
    if not used.any():
        return write_list(forms)
    values = table[used].take(order, axis=1)
    moves = changes(values)
    smooth = estimated_bits(moves) < estimated_bits(values)
    values[smooth] = moves[smooth]
    forms[used] = np.where(smooth, _CHANGES, _VALUES)
    return write_list(forms) + write_list(zigzag(values.ravel()))


def read_table(body: Cursor, series: int, order: Ints) -> Ints:
    forms = read_list(body, series)
    table = np.zeros((series, len(order)), np.int64)
    (used,) = forms.nonzero()
    if len(used):
        if (highest := max(forms.tolist())) > _CHANGES:
            raise damaged("a series has an unknown form")
        values = unzigzag(read_list(body, len(used) * len(order))).reshape(len(used), -1)
        if highest == _CHANGES:
            smooth = forms[used] == _CHANGES
            values[smooth] = values[smooth].cumsum(axis=1)
        table[used] = values.take(inverse(order), axis=1)
    return table


def inverse(order: Ints) -> Ints:
    """What undoes taking rows in `order`."""
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return back


def _write_dense(numbers: Ints) -> Pieces:
    """A byte for each number, then the excess of those that a byte cannot hold."""
    pieces = [np.minimum(numbers, _ESCAPE).astype(np.uint8).tobytes()]
    excess = numbers[numbers >= _ESCAPE] - _ESCAPE
    if len(excess):
        width = (int(excess.max()).bit_length() + 7) // 8
        pieces += [varint(width), *write_planes(excess, width)]
    return pieces


def _read_dense(body: Cursor, count: int) -> Ints:
    small = body.take(count)
    numbers = np.frombuffer(small, np.uint8).astype(np.int64)
    if _ESCAPE in small:
        (escaped,) = (numbers == _ESCAPE).nonzero()
        width = body.varint()
        if width > 8 or np.count_nonzero((excess := read_planes(body, len(escaped), width)) >> 62):
            raise damaged("a number in a list has more than 62 bits")
        numbers[escaped] += excess
    return numbers
