"""Blocks are the file's text in UTF-8 with line feeds, wherever they are cut."""

from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import UserError
from gateway.tables.text import TextFile

pieces = st.sampled_from(["1,2", "x" * 8190, "°", "€", "\n", "\r", "\r\n", '"a\nb"'])


@given(st.lists(pieces), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]), st.integers(1, 20_000))
def test_blocks_hold_whole_rows_of_the_same_text(tmp_path_factory, parts, encoding, size):
    path = tmp_path_factory.getbasetemp() / "text"
    path.write_bytes("".join(parts).encode(encoding))
    with patch("gateway.tables.text._BLOCK", size):
        blocks = [block.decode() for block, _ in TextFile(path, encoding).blocks()]
    assert "".join(blocks) == path.read_text(encoding)
    assert all(block.endswith("\n") and block.count('"') % 2 == 0 for block in blocks[:-1])


@pytest.mark.parametrize("end", [b"\xb0C\n", b"\xc2"], ids=["another encoding", "half a character"])
def test_bytes_that_are_not_text_are_refused_however_late_they_come(tmp_path, end):
    (tmp_path / "a").write_bytes(b"1,2\n" * 500_000 + end)
    with pytest.raises(UserError, match="not text in utf-8"):
        list(TextFile(tmp_path / "a", None).blocks(short_start=True))
