"""Tables are written whole, in the form that their name says."""

import numpy as np
import polars as pl
import pytest

from gateway.errors import UserError
from gateway.tables.write import table_writer, time_column
from tests.support.data import START

ROWS = pl.DataFrame({"time": time_column(np.array([START, START + 500_000])), "device": "p7", "q": [1.5, np.nan]})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "time,device,q\n2026-03-10T08:00:00Z,p7,1.5\n2026-03-10T08:00:00.500Z,p7,\n"),
        ("a.TSV", "time\tdevice\tq\n2026-03-10T08:00:00Z\tp7\t1.5\n2026-03-10T08:00:00.500Z\tp7\t\n"),
        (
            "a.jsonl",
            '{"time":"2026-03-10T08:00:00Z","device":"p7","q":1.5}\n'
            '{"time":"2026-03-10T08:00:00.500Z","device":"p7","q":null}\n',
        ),
    ],
)
def test_chunks_become_one_text_file(tmp_path, name, text):
    with table_writer(tmp_path / name) as write:
        write(ROWS[:1])
        write(ROWS[1:])
    assert (tmp_path / name).read_text() == text


def test_chunks_become_one_parquet_file(tmp_path):
    with table_writer(tmp_path / "a.parquet") as write:
        write(ROWS[:1])
        write(ROWS[1:])
    assert pl.read_parquet(tmp_path / "a.parquet").equals(ROWS.fill_nan(None))
    assert len(list(tmp_path.iterdir())) == 1


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    def fail_midway():
        with table_writer(tmp_path / "a.csv") as write:
            write(ROWS)
            raise KeyboardInterrupt

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        fail_midway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_formula_stays_text(tmp_path):
    with table_writer(tmp_path / "a.csv") as write:
        write(pl.DataFrame({"device": ["=1+1", "@a", "p7"], "+x": -1.5}))
    assert (tmp_path / "a.csv").read_text() == "device,'+x\n'=1+1,-1.5\n'@a,-1.5\np7,-1.5\n"


@pytest.mark.parametrize(
    ("name", "message"),
    [("in.csv", "is the input"), ("link.csv", "is the input"), ("no/a.csv", "no folder"), ("a.xlsx", "Cannot write")],
)
def test_a_wrong_destination_is_refused(tmp_path, name, message):
    (tmp_path / "in.csv").write_text("data")
    (tmp_path / "link.csv").symlink_to("in.csv")
    with pytest.raises(UserError, match=message), table_writer(tmp_path / name, [tmp_path / "in.csv"]):
        pass


def test_repeated_values_are_written_like_any_others(tmp_path):
    rows = pl.concat([ROWS, ROWS.with_columns(time=None, q=1e-12)], how="vertical_relaxed")
    for name, repeats in (("few.csv", 1), ("many.csv", 300)):
        with table_writer(tmp_path / name) as write:
            write(rows[np.arange(len(rows)).repeat(repeats)])
    few, many = ((tmp_path / name).read_text().splitlines()[1:] for name in ("few.csv", "many.csv"))
    assert many == [line for line in few for _ in range(300)]
