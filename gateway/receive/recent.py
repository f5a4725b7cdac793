"""Frames as they were parsed on arrival, so that writing them need not parse them again."""

from gateway.wire.frames.codec import Parsed, parse

_MOST_BYTES = 32 << 20  # more than a batch


class Recent:
    """Only saves time: the inbox has every frame too."""

    def __init__(self) -> None:
        self._parsed: dict[bytes, Parsed] = {}
        self._size = 0

    def add(self, frame: bytes, parsed: Parsed) -> None:
        if self._size < _MOST_BYTES and frame not in self._parsed:
            self._parsed[frame] = parsed
            self._size += _size(frame, parsed)

    def take(self, frame: bytes) -> Parsed:
        if (parsed := self._parsed.pop(frame, None)) is None:
            return parse(frame)
        self._size -= _size(frame, parsed)
        return parsed

    def clear(self) -> None:
        self._parsed, self._size = {}, 0


def _size(frame: bytes, parsed: Parsed) -> int:
    """Roughly, in bytes: the tables, then the labels and the objects around them."""
    return len(frame) + parsed.numbers.nbytes + 100 * parsed.header.count + 2000
