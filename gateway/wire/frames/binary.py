"""The envelope and the small fields that the binary encodings share."""

import zlib

from gateway.wire.frames.frame import HASH_DIGITS, MAX_BYTES, Header, damaged, oversized, unknown_format

# A body is written in pieces, so that unlike pieces can be compressed apart.
Pieces = list[bytes]

_CHECKSUM = 4
_DEFLATED, _CODES_DEFLATED = 0x08, 0x04  # in the first byte
_RAW_DEFLATE = -zlib.MAX_WBITS  # the frame has a checksum of its own
_OWN_BLOCK = 64  # bytes from which a piece repays a Huffman table of its own
_TINY_BODY, _SMALL_BODY = 32, 1024


def varint(number: int) -> bytes:
    """Unsigned LEB128."""
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def signed(number: int) -> bytes:
    return varint(2 * number if number >= 0 else -2 * number - 1)


def sized(content: bytes) -> bytes:
    return varint(len(content)) + content


class Cursor:
    """Reads fields in turn, and refuses to read past the end."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, size: int) -> bytes:
        start, self._at = self._at, self._at + size
        if self._at > len(self._data):
            raise damaged("it ends too soon")
        return self._data[start : self._at]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)

    def varint(self) -> int:
        if self._at < len(self._data) and (number := self._data[self._at]) < 0x80:  # most are one byte
            self._at += 1
            return number
        number = shift = 0
        for byte in self._data[self._at : self._at + 10]:
            number |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80 and number < 2**64:
                self._at += shift // 7
                return number
        self.take(10)  # raises if that is why
        raise damaged("a number has more than 64 bits")

    def signed(self) -> int:
        number = self.varint()
        return (number >> 1) ^ -(number & 1)

    def sized(self) -> bytes:
        return self.take(self.varint())

    def finish(self) -> None:
        if self._at != len(self._data):
            raise damaged("it goes on past its last reading")


def seal(header: Header, kind: int, pieces: Pieces, codes: bytes | None = None, may_repeat: bool = False) -> bytes:
    """A frame of format 2 if it has `codes`, and otherwise of format 1.

    Deflating codes pays only where a pattern recurs, as with a toggling bit, so it is tried only if they `may_repeat`.
    """
    plain = b"".join(pieces)
    # Z_FILTERED passes over the short chance matches that noise is full of. In a small body, names need them.
    strategy = zlib.Z_DEFAULT_STRATEGY if len(plain) < _SMALL_BODY else zlib.Z_FILTERED
    body = min(plain, _deflate(pieces, strategy), key=len) if len(plain) > _TINY_BODY else plain
    flags = (1 if codes is None else 2) << 4 | _DEFLATED * (body is not plain) | kind
    if codes is not None:
        if may_repeat and len(deflated := zlib.compress(codes, wbits=_RAW_DEFLATE)) < len(codes):
            codes, flags = deflated, flags | _CODES_DEFLATED
        body = sized(body) + codes
    fields = [
        bytes([flags]),
        sized(header.model_name.encode()),
        varint(header.model_version),
        bytes.fromhex(header.model_hash),
        header.stream.to_bytes(4, "little"),
        varint(header.first),
        varint(header.count),
        body,
    ]
    content = b"".join(fields)
    return content + zlib.crc32(content).to_bytes(_CHECKSUM, "little")


class Envelope:
    """A binary frame whose checksum is right."""

    def __init__(self, frame: bytes) -> None:
        content = frame[:-_CHECKSUM]
        cursor = Cursor(content)
        self.version, self._flags = divmod(cursor.take(1)[0], 16)
        if self.version not in (1, 2):
            raise unknown_format("format")
        if zlib.crc32(content) != int.from_bytes(frame[-_CHECKSUM:], "little"):
            raise damaged("its checksum is wrong")
        self.kind = self._flags & ~(_DEFLATED if self.version == 1 else _DEFLATED | _CODES_DEFLATED)
        self.header = Header(
            model_name=cursor.sized().decode("ascii", "replace"),
            model_version=cursor.varint(),
            model_hash=cursor.take(HASH_DIGITS // 2).hex(),
            stream=int.from_bytes(cursor.take(4), "little"),
            first=cursor.varint(),
            count=cursor.varint(),
        ).checked()
        self._body = cursor.rest() if self.version == 1 else cursor.sized()
        self._codes = cursor.rest()

    def body(self) -> Cursor:
        return Cursor(_inflate(self._body) if self._flags & _DEFLATED else self._body)

    def codes(self) -> Cursor:
        return Cursor(_inflate(self._codes) if self._flags & _CODES_DEFLATED else self._codes)


def _deflate(pieces: Pieces, strategy: int) -> bytes:
    stream = zlib.compressobj(wbits=_RAW_DEFLATE, strategy=strategy)
    out, pending = [], 0
    for piece in pieces:
        if pending >= _OWN_BLOCK and len(piece) >= _OWN_BLOCK:
            out.append(stream.flush(zlib.Z_BLOCK))
            pending = 0
        out.append(stream.compress(piece))
        pending += len(piece)
    return b"".join(out) + stream.flush()


def _inflate(deflated: bytes) -> bytes:
    stream = zlib.decompressobj(_RAW_DEFLATE)
    try:
        body = stream.decompress(deflated, MAX_BYTES + 1)
    except zlib.error:
        raise damaged("its body does not inflate") from None
    if len(body) > MAX_BYTES:
        raise oversized(f"it inflates to more than {MAX_BYTES:,} bytes")
    if not stream.eof or stream.unused_data:
        raise damaged("its body does not end where the frame does")
    return body
