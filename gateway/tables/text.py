"""A text file as blocks of whole lines, so that memory stays flat whatever its size."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from gateway.errors import UserError

_BLOCK = 1 << 23  # characters
_START = 1 << 20
_LONGEST_LINE = 1 << 20
_MOST_LINES_IN_A_CELL = 1000
_BYTE_ORDER_MARK = "\ufeff"


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.encoding = encoding or ""
        self.start = next(self.blocks(short_start=True), (b"", 1.0))[0].decode()

    def blocks(self, short_start: bool = False) -> Iterator[tuple[bytes, float]]:
        """Each block, in UTF-8 with line feeds for line ends, and the share of the file read so far."""
        total = max(self.path.stat().st_size, 1)
        try:
            with self.path.open("rb") as raw:
                file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
                if not self.encoding:
                    self.encoding = _encoding_of(self.path, file.read(_START))
                    file.seek(0)
                size = _START if short_start else _BLOCK
                with io.TextIOWrapper(file, self.encoding) as text:
                    while block := text.read(size):
                        rows = (block + self._rest_of_row(text, block)).removeprefix(_BYTE_ORDER_MARK)
                        yield rows.encode(), raw.tell() / total
                        size = _BLOCK
        except UnicodeError:
            raise UserError(
                f"{self.path} is not text in {self.encoding}. Save it as CSV in UTF-8, "
                "or name its encoding, as in --text-encoding cp1251."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{self.path} is a damaged gzip file ({error}). Copy it again.") from None

    def _rest_of_row(self, text: io.TextIOBase, block: str) -> str:
        rest = text.readline(_LONGEST_LINE)
        if len(rest) == _LONGEST_LINE:
            raise UserError(f"{self.path} has a line of over {_LONGEST_LINE:,} characters. Give each reading a line.")
        quotes = block.count('"') + rest.count('"') if '"' in block or '"' in rest else 0
        for _ in range(_MOST_LINES_IN_A_CELL):
            if quotes % 2 == 0 or not (line := text.readline(_LONGEST_LINE)):
                break
            rest, quotes = rest + line, quotes + line.count('"')
        return rest


def _encoding_of(path: Path, start: bytes) -> str:
    """A few names cannot prove a code page: chardet takes "Temp °C" for Urdu. So its guess is only advice."""
    if start.isascii() and b"\0" not in start:  # UTF-16 has a zero beside each digit
        return "utf-8"
    import chardet  # slow to load and to run

    letters = start if b"\0" in start else b"\n".join(line for line in start.splitlines() if not line.isascii())
    found = (chardet.detect(letters, max_bytes=_START)["encoding"] or "utf-8").lower()
    if found.startswith("utf") or start.isascii():
        return found if found.startswith("utf") else "utf-8"
    if re.search(rb"[\x80-\xff]{4}", letters):  # no Western word has four accented letters in a row
        raise UserError(f"{path} is neither Unicode nor Western European text. Try --text-encoding {found}.")
    return "cp1252"
