"""The envelope and the small fields that the binary encodings share."""

import zlib

from gateway.wire.frames.frame import FORMAT_VERSION, HASH_DIGITS, Header, damaged, unknown_format

_CHECKSUM = 4


def varint(number: int) -> bytes:
    """Unsigned LEB128."""
    out = bytearray()
    while number >= 0x80:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def text(string: str) -> bytes:
    encoded = string.encode()
    return varint(len(encoded)) + encoded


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
        number = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80 and number < 2**64:
                return number
        raise damaged("a number has more than 64 bits")

    def text(self) -> str:
        try:
            return self.take(self.varint()).decode()
        except UnicodeDecodeError:
            raise damaged("a name is not UTF-8") from None

    def finish(self) -> None:
        if self._at != len(self._data):
            raise damaged("it goes on past its last reading")


def seal(header: Header, kind: int, body: bytes) -> bytes:
    fields = [
        bytes([FORMAT_VERSION << 4 | kind]),
        text(header.model_name),
        varint(header.model_version),
        bytes.fromhex(header.model_hash),
        header.stream.to_bytes(4, "little"),
        varint(header.first),
        varint(header.count),
        body,
    ]
    content = b"".join(fields)
    return content + zlib.crc32(content).to_bytes(_CHECKSUM, "little")


def unseal(frame: bytes) -> tuple[Header, int, Cursor]:
    """The header, the kind of body, and a cursor at the start of the body."""
    content = frame[:-_CHECKSUM]
    cursor = Cursor(content)
    version, kind = divmod(cursor.take(1)[0], 16)
    if version != FORMAT_VERSION:
        raise unknown_format("format")
    if zlib.crc32(content) != int.from_bytes(frame[-_CHECKSUM:], "little"):
        raise damaged("its checksum is wrong")
    header = Header(
        model_name=cursor.text(),
        model_version=cursor.varint(),
        model_hash=cursor.take(HASH_DIGITS // 2).hex(),
        stream=int.from_bytes(cursor.take(4), "little"),
        first=cursor.varint(),
        count=cursor.varint(),
    )
    return header.checked(), kind, cursor
