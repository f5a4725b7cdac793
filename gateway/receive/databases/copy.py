"""Rows in the binary format of PostgreSQL's COPY, which spares both ends the digits of every number.

A row is a count of cells, then each cell as its length and its bytes. An array has a header, then its values in the
same way. A length of -1 is null, and has no bytes. Numbers are big-endian.
"""

import struct

import numpy as np
import polars as pl

START, END = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"

_YEAR_2000 = 946_684_800 * 10**6  # PostgreSQL counts microseconds from then
_FLOAT8 = 701  # the number of that type
_CELLS = 6


def text_cells(*texts: str) -> bytes:
    return b"".join(struct.pack(">i", len(each)) + each for each in map(str.encode, texts))


def copy_rows(time: pl.Series, labels: list[bytes], label: pl.Series, values: pl.DataFrame) -> bytes:
    """Each row has its time, the four text cells that `label` picks from `labels`, and its values as an array.

    The rows are laid out as if all were as long as the longest, and the bytes that a row lacks are then left out.
    """
    numbers, lengths = values.to_numpy(), np.array(list(map(len, labels)))
    missing, index = np.isnan(numbers), label.to_numpy()
    layout = np.dtype(
        [
            ("cells", ">i2"),
            ("time_length", ">i4"),
            ("time", ">i8"),
            ("labels", np.uint8, (int(lengths.max()),)),
            ("array_length", ">i4"),
            ("array_header", ">i4", (5,)),
            ("values", [("length", ">i4"), ("bytes", ">f8")], (values.width,)),
        ]
    )
    rows = np.empty(len(time), layout)
    rows["cells"], rows["time_length"], rows["time"] = _CELLS, 8, time.dt.epoch("us").to_numpy() - _YEAR_2000
    rows["labels"] = np.array(labels).view(np.uint8).reshape(len(labels), -1)[index]
    rows["array_length"] = 20 + 12 * values.width - 8 * missing.sum(axis=1)
    rows["array_header"] = 1, 1, _FLOAT8, values.width, 1  # dimensions, may have nulls, type, length, first index
    rows["values"]["length"], rows["values"]["bytes"] = np.where(missing, -1, 8), numbers

    used = np.ones((len(rows), layout.itemsize), bool)
    marks = used.view(layout)[:, 0]  # the same fields, with a 1 in each byte that counts
    marks["labels"] = (np.arange(lengths.max()) < lengths[:, None])[index]
    marks["values"]["bytes"][missing] = 0.0
    return rows.view(np.uint8)[used.ravel()].tobytes()
