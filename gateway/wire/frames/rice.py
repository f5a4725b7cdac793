"""Golomb-Rice codes, the entropy coder of format 2.

A number's high part goes in unary and its low bits go as they are. All the unary parts are kept in one stream and all
the low bits in another, so numpy can find every code's place at once, with no loop over the numbers.
"""

import numpy as np

from gateway.records import Ints
from gateway.wire.frames.binary import Cursor, sized
from gateway.wire.frames.frame import damaged
from gateway.wire.frames.integers import changes

# High parts up to this are plain unary. Past it each further zero doubles the range, so an outlier stays affordable.
_PLAIN = 3
_WIDEST = 56  # low bits; eight bytes hold that many wherever they start
_LIST_SHIFT = 1  # for writing a list's own shift


def floor_log2(numbers: Ints) -> Ints:
    """Exact for numbers from 1 to 2⁵³."""
    return np.frexp(numbers)[1].astype(np.int64) - 1


def best_shifts(numbers: Ints, starts: Ints, counts: Ints) -> Ints:
    """For consecutive groups, how many low bits give about the shortest codes.

    It goes by the mean logarithm, so that one outlier does not decide for all. The constants suit Gaussian numbers.
    """
    sizes = numbers.astype(np.float32)
    sizes += 0.7
    shifts: Ints = (np.add.reduceat(np.log2(sizes, out=sizes), starts) / counts + 0.25).astype(np.int64)
    return shifts


class CodeWriter:
    def __init__(self) -> None:
        self._numbers: list[Ints | list[int]] = []
        self._shifts: list[int] = []
        self._counts: list[int] = []  # of the numbers that have each shift

    def add(self, numbers: Ints | list[int], shift: int) -> None:
        """Numbers from 0 to 2⁵³, each with `shift` low bits."""
        self._numbers.append(numbers)
        self._shifts.append(shift)
        self._counts.append(len(numbers))

    def add_groups(self, numbers: Ints, shifts: Ints, counts: Ints) -> None:
        """Consecutive groups of numbers, each group with its own shift."""
        self._numbers.append(numbers)
        self._shifts += shifts.tolist()
        self._counts += counts.tolist()

    def add_list(self, numbers: Ints) -> None:
        """A few numbers, after the shift that suits them."""
        if len(numbers):
            shift = max(sum(map(int.bit_length, numbers.tolist())) // len(numbers) - 1, 0)
            self.add([shift], _LIST_SHIFT)
            self.add(numbers, shift)

    def written(self) -> bytes:
        numbers, widths = np.concatenate(self._numbers), np.array(self._shifts).repeat(self._counts)
        zeros = numbers >> widths
        numbers &= (1 << widths) - 1
        (large,) = (zeros > _PLAIN).nonzero()
        beyond = zeros[large] - (_PLAIN - 1)
        more = floor_log2(beyond)
        numbers[large] += (beyond - (1 << more)) << widths[large]
        widths[large] += more
        zeros[large] = _PLAIN + more
        return sized(_unary(zeros)) + _packed_bits(numbers, widths)


class CodeReader:
    def __init__(self, body: Cursor, most: int) -> None:
        """`most` is the most numbers that a frame of this size can hold, which bounds the work on a hostile one."""
        unary, low = np.frombuffer(body.sized(), np.uint8), body.rest()
        count = int(np.bitwise_count(unary).sum())
        if count > most or max(len(unary), len(low)) > 8 * count or not len(unary) or not unary[-1]:
            raise damaged("its codes do not fit its size")
        (ends,) = np.unpackbits(unary, bitorder="little").view(bool).nonzero()
        self._high = changes(ends)
        self._high[1:] -= 1
        self._more = np.zeros(count, np.int64)  # low bits, besides the shift
        (large,) = (self._high > _PLAIN).nonzero()
        self._more[large] = more = self._high[large] - _PLAIN
        self._high[large] = (1 << more) + _PLAIN - 1
        self._bits = 8 * len(low)
        self._words: Ints = np.ndarray(len(low) + 1, "<i8", low + bytes(8), strides=(1,)).copy()  # one at every byte
        self._taken = self._at = 0

    def take(self, count: int, shift: Ints | int) -> Ints:
        """`shift` must not be negative."""
        if not count:
            return np.zeros(0, np.int64)
        codes = slice(self._taken, self._taken + count)
        if count < 0 or codes.stop > len(self._high):
            raise damaged("it ends too soon")
        widths = self._more[codes] + shift
        if widths.item(int(widths.argmax())) > _WIDEST:
            raise damaged("a code is too long")
        starts = np.add.accumulate(widths)
        starts += self._at
        self._taken, self._at = codes.stop, starts.item(-1)
        if self._at > self._bits:
            raise damaged("it ends too soon")
        starts -= widths
        numbers = self._words.take(starts >> 3)
        numbers >>= starts & 7
        numbers &= ~(-1 << widths)
        numbers += self._high[codes] << shift
        return numbers

    def take_one(self, shift: int) -> int:
        """The same as `take` for one number, in a tenth of the time."""
        if self._taken == len(self._high):
            raise damaged("it ends too soon")
        high, more, at = self._high.item(self._taken), self._more.item(self._taken), self._at
        if (width := more + shift) > _WIDEST or at + width > self._bits:
            raise damaged("a code is too long")
        self._taken, self._at = self._taken + 1, at + width
        low = self._words.item(at >> 3) >> (at & 7) & ((1 << width) - 1)
        return int((high << shift) + low)

    def take_list(self, count: int) -> Ints:
        return self.take(count, self.take_one(_LIST_SHIFT) if count else 0)

    def finish(self) -> None:
        if self._taken != len(self._high) or self._bits - self._at >= 8:
            raise damaged("it goes on past its last reading")


def _unary(zeros: Ints) -> bytes:
    ends = np.add.accumulate(zeros + 1)
    bits = np.zeros(ends[-1] + 1, bool)
    bits[ends] = True
    return np.packbits(bits[1:], bitorder="little").tobytes()


def _packed_bits(numbers: Ints, widths: Ints) -> bytes:
    """The numbers end to end, lowest bit first."""
    ends = np.add.accumulate(widths)
    starts, size = ends - widths, ends.item(-1)
    # No number is as wide as a word, so each word has one that starts in it, and only its last can spill over.
    firsts = starts.searchsorted(np.arange(0, starts.item(-1) + 1, 64))
    lasts = np.concatenate([firsts[1:], [len(starts)]]) - 1
    starts &= 63
    words = np.zeros(len(firsts) + 1, "<i8")
    words[:-1] = np.bitwise_or.reduceat(numbers << starts, firsts)
    words[1:] |= numbers[lasts] >> 1 >> (63 - starts[lasts])
    return words.tobytes()[: (size + 7) // 8]
