"""Tables as people save them read like a clean one, or are refused with the cause."""

import gzip
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import UserError
from gateway.fields import coded
from gateway.records import SECOND, rfc3339
from gateway.settings import Settings
from gateway.tables.read import Table
from tests.support.data import START

EXPORTS = Path(__file__).parents[1] / "samples" / "exports"
VALUES = [[41.5, -3.82, 1480.25], [42.0, 3.79, np.nan], [42.25, 3.8, 1490.5]]
TIMES = [START, START + 60 * SECOND, START + 120 * SECOND]
HEADER = "time,device,flow,pressure,rpm\n"
BODY = """\
2026-03-10 08:00:00,p7,41.5,-3.82,1480.25
2026-03-10 08:01:00,p7,42.0,3.79,
2026-03-10 08:02:00,p7,42.25,3.8,1490.5
"""
CLEAN = HEADER + BODY
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
LONG = FRAME.unpivot(index=["time", "device"], variable_name="tag").drop_nulls()


@pytest.fixture
def read(tmp_path):
    def read(content, channels=(), **settings):
        path = tmp_path / "export [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = Table(path, Settings(**settings), channels)
        return table, table.whole()

    return read


def assert_clean(table, readings):
    assert [name.lower() for name in table.channels] == ["flow", "pressure", "rpm"]
    assert (list(readings.names), readings.time.tolist()) == (["p7"], TIMES)
    np.testing.assert_array_equal(readings.values, VALUES)


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("*.csv")), ids=lambda path: path.stem)
def test_each_historian_export_gives_its_rows(path):
    table = Table(path, Settings(timezone="+01:00"))
    readings = table.whole()
    assert readings.time.tolist() == TIMES
    np.testing.assert_array_equal(readings.values, [[41.5, 3.82, 58.25], [42, 3.79, np.nan], [42.25, 3.8, 58.5]])
    assert table.channels in (["flow", "pressure", "temp"], ["P07.FI101.PV", "P07.PI102.PV", "P07.TI103.PV"])


SAVED_AS = {
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "quoted and spaced": '"' + CLEAN.replace(",", '"; "').replace("\n", '"\n"')[:-1],
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("14", "1.4"),
    "thousands spaces": GERMAN.replace("14", "1\xa04"),
    "thousands commas": CLEAN.replace("1480.25", '"1,480.25"'),
    "brackets": CLEAN.replace("-3.82", "(3.82)"),
    "typographic minus": CLEAN.replace("-3.82", "−3.82"),
    "titles": "sep=,\nPump 7\nInterval,60\nFrom,2026-03-10 08:00\n\n" + CLEAN,
    "groups and units": "Where,,Values,,\n" + HEADER + ",,m3/h,bar,1/min\n" + BODY,
    "units in names": "Time,Device,Flow (m³/h),Pressure [bar],RPM\n" + BODY,
    "total": CLEAN + ",,,,\nTotal,,125.75,3.77,2970.75\n",
    "header repeated": CLEAN.replace("3.79,\n", "3.79,\n" + HEADER),
    "status text": CLEAN.replace("3.79,", "3.79,I/O Timeout"),
    "saved index": FRAME.with_row_index("Unnamed: 0").write_csv(),
    "trailing separator": HEADER + BODY.replace("\n", ",\n"),
    "stray quote": "note," + HEADER + BODY.replace("2026", '5" pipe,2026'),
    "date and clock": "Date," + CLEAN.replace(" ", ","),
    "json lines": FRAME.write_ndjson().replace("null", "NaN"),
    "json array": FRAME.write_json(),
    "long": LONG.write_csv(),
    "long with other names": LONG.rename({"tag": "Messstelle", "value": "Wert", "time": "Wann"}).write_csv(),
}


@pytest.mark.parametrize("channels", [(), ("flow", "pressure", "rpm")], ids=["fit", "score"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(read, form, channels):
    assert_clean(*read(SAVED_AS[form], channels))


def test_parquet_reads_like_csv(read, tmp_path):
    FRAME.write_parquet(tmp_path / "a")
    assert_clean(*read((tmp_path / "a").read_bytes()))


def test_the_longest_sheet_of_a_workbook_is_read_unless_another_is_named(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("Cover").write(0, 0, "Pump 7")
        FRAME.write_excel(book, "Data", position="B3")
    table, readings = read((tmp_path / "a.xlsx").read_bytes())
    assert_clean(table, readings)
    assert "not Cover" in table.notes[0]
    with pytest.raises(UserError, match="one of: Cover, Data"):
        read((tmp_path / "a.xlsx").read_bytes(), sheet="Other")


@pytest.mark.parametrize(
    ("stamp", "settings", "expected"),
    [
        ("2026-03-10T09:00:00.25+01:00", {"timezone": "Asia/Tokyo"}, "2026-03-10T08:00:00.250000Z"),
        ("2026-03-10 13:30:00", {"timezone": "+05:30"}, "2026-03-10T08:00:00Z"),
        ("2026-07-10 10:00", {"timezone": "Europe/Berlin"}, "2026-07-10T08:00:00Z"),
        ("2026-03-10 03:00:00 -0500", {}, "2026-03-10T08:00:00Z"),
        ("3/14/2026 12:05:00 AM", {}, "2026-03-14T00:05:00Z"),
        ("14/03/26 1:05 pm", {}, "2026-03-14T13:05:00Z"),
        ("03/04/2026 08:00", {"date_order": "dmy"}, "2026-04-03T08:00:00Z"),
        ("03/04/2026 08:00", {"date_order": "mdy"}, "2026-03-04T08:00:00Z"),
        ("03.04.2026 08:00:00,5", {}, "2026-04-03T08:00:00.500000Z"),
        ("Tue, 10 Mar 2026 08:00:00 GMT", {"timezone": "+01:00"}, "2026-03-10T08:00:00Z"),
        ("10. März 2026 08.00.00 MEZ", {}, "2026-03-10T07:00:00Z"),
        ("10 de marzo de 2026 12:05 a. m.", {}, "2026-03-10T00:05:00Z"),
        ("2026. 3. 10. 오후 1:00:00", {}, "2026-03-10T13:00:00Z"),
        ("10 มี.ค. 2026 08:00", {}, "2026-03-10T08:00:00Z"),
        ("Tue Mar 10 08:00:00 PST 2026", {"timezone": "Asia/Manila"}, "2026-03-10T00:00:00Z"),
        ("2026年3月10日08時", {}, "2026-03-10T08:00:00Z"),
        ("2026031008", {}, "2026-03-10T08:00:00Z"),
        ("March 10, 2026", {}, "2026-03-10T00:00:00Z"),
        ("20260310080000", {}, "2026-03-10T08:00:00Z"),
        ("1773129600.5", {"timezone": "+01:00"}, "2026-03-10T08:00:00.500000Z"),
        ("1773129600500", {}, "2026-03-10T08:00:00.500000Z"),
        ("1773129600500000000", {}, "2026-03-10T08:00:00.500000Z"),
        ("46091.375", {"timezone": "+01:00"}, "2026-03-10T08:00:00Z"),
    ],
)
def test_times_are_read_as_exports_write_them(read, stamp, settings, expected):
    _, readings = read(f'time,a,b\n"{stamp}",1.5,2.5\n"{stamp}",1.6,2.6\n', **settings)
    assert rfc3339(int(readings.time[0])) == expected


def test_a_date_far_down_the_file_settles_the_order(read):
    _, readings = read("time,a,b\n" + "03/04/2026 08:00,1.5,2.5\n" * 200_000 + "13/04/2026 08:00,1,2\n")
    assert rfc3339(int(readings.time[0])) == "2026-04-03T08:00:00Z"


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_the_hour_that_clocks_repeat_is_told_apart(read, step):
    clocks = ["01:30", "02:00", "02:30", "02:00", "02:30", "03:00"][::step]
    rows = "".join(f"2026-10-25 {clock},{device},1,2\n" for clock in clocks for device in "ab")
    _, readings = read("time,device,x,y\n" + rows, timezone="Europe/Berlin")
    assert set(np.diff(readings.time[::2])) == {step * 1800 * SECOND}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows of readings"),
        (CLEAN.replace("2026-03-10", "10/03/2026"), "--date-order"),
        ("time,a,b\n13/03/2026,1,2\n03/14/2026,1,2\n", "do not all follow one order"),
        (CLEAN.replace("2026-03-10", "soon"), "no readable time on 3 rows"),
        ("a;b\n1,234;2,345\n1,235;2,346\n", "--decimal"),
        ("a,b\n950 W,1\n960 W,2\n1.2 kW,3\n", "mixes units"),
        (CLEAN.replace("42.25", "42,25"), "row 4, has 6 cells"),
        (CLEAN.replace("rpm", "flow"), "flow appears twice"),
        ("time,a,time,b\n1773129600,1,1773129605,2\n1773129610,2,1773129615,1\n", "its own time column"),
        ("a,b\n1,x\n2,y\n", "1 numeric column"),
        ('{"a": 1, "b": 2}\n{"a": 1,', "not valid JSON Lines"),
        (b"PAR1 cut short", "not valid Parquet"),
        (b"PK\x03\x04 cut short", "workbook"),
        (gzip.compress(CLEAN.encode())[:-20], "damaged gzip"),
        (",".join(["1"] * 20_000), "over 16,384 columns"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_for_certain_is_refused_with_the_cause(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_mismatch_lists_the_names_expected_and_found(read):
    with pytest.raises(UserError, match=r"no column for temp. Expected: flow, temp. Found: flow, pressure, rpm"):
        read(CLEAN, ["flow", "temp"])


def test_options_settle_what_a_file_leaves_open(read):
    content = "Поток;b\n1,234;-9999\n1,235;2,346\n".encode("cp1251")
    table, readings = read(content, decimal="comma", text_encoding="cp1251", missing=[-9999])
    assert table.channels == ["Поток", "b"]
    np.testing.assert_array_equal(readings.values, [[1.234, np.nan], [1.235, 2.346]])


def test_notes_say_what_was_left_out(read):
    table, _ = read(",a,b,state,spare\n0,1.5,2,on,\n1,Bad,3,on,\n2,1.5,2,off,\nTotal,3,7,,\n")
    assert table.notes == [
        "Left out row 5 (a summary).",
        "Left out column 1 (no name).",
        "Left out state (text).",
        "Left out spare (no values).",
        "All rows were taken as one device. If a column tells several apart, set --device-column.",
        "Text cells count as missing: 1 in a ('Bad').",
    ]


@pytest.mark.parametrize(
    ("content", "channels"), [("1.5,2\n1.6,3\n", ["ch01", "ch02"]), (",0,1\n0,1.5,2\n1,1.6,3\n", ["0", "1"])]
)
def test_no_row_is_lost_to_a_header_that_is_absent_or_numeric(read, content, channels):
    table, readings = read(content)
    assert (table.channels, table.timed, readings.values.tolist()) == (channels, False, [[1.5, 2], [1.6, 3]])


@pytest.mark.parametrize("order", [["time", "pump"], ["pump", "time"]])
def test_a_column_that_tells_rows_of_one_time_apart_is_the_device(read, order):
    rows = [(1773129600 + n, pump, 1.5, 2) for n in range(3000) for pump in ("P0", "P1")]
    _, readings = read(pl.DataFrame(rows, ["time", "pump", "a", "b"], orient="row").sort(order).write_csv())
    assert (readings.names, np.bincount(readings.device).tolist()) == (["P0", "P1"], [3000, 3000])


@pytest.mark.parametrize("long", [False, True])
def test_a_counter_stays_out_unless_it_is_asked_for(read, long):
    rows = pl.DataFrame(
        [(1773129600 + n, n % 3, n % 4, n * n) for n in range(30)], ["time", "a", "b", "kWh"], orient="row"
    )
    content = (rows.unpivot(index="time") if long else rows).write_csv()
    table, _ = read(content)
    assert (table.channels, table.notes) == (["a", "b"], ["Left out kWh (only ever rises, like a counter)."])
    assert read(content, ["a", "kWh"])[1].values[-1].tolist() == [2, 841]


@pytest.mark.parametrize(("good", "bad"), [("192", "0"), ("0", "2150694912"), ("Good", "Uncertain"), ("true", "false")])
def test_a_value_of_bad_quality_is_missing(read, good, bad):
    rows = [f"{1773129600 + n // 2},{'ab'[n % 2]},{n},{bad if n == 3 else good}\n" for n in range(6)]
    _, readings = read("time,tag,value,quality\n" + "".join(rows))
    np.testing.assert_array_equal(readings.values, [[0, 1], [2, np.nan], [4, 5]])


def test_in_a_table_of_changes_an_absent_value_is_held_and_a_bad_one_is_not(read):
    rows = ["1,2,3", "4,,", "5,,", ",Bad,", "6,,", "7,,"]
    _, readings = read("time,a,b,c\n" + "".join(f"{1773129600 + 30 * n},{row}\n" for n, row in enumerate(rows)))
    np.testing.assert_array_equal(readings.values[[1, -1]], [[4, 2, 3], [7, np.nan, 3]])
    assert readings.held[1].tolist() == [False, True, True]


@given(st.sampled_from([CLEAN, GERMAN, LONG.write_csv(), FRAME.write_ndjson()]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, text, data):
    start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 60))
    damage = data.draw(st.binary(max_size=8) | st.text(',;"\n 0e-:/{}[]', max_size=8).map(str.encode))
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(text[:start].encode() + damage + text[start + length :].encode())
    with suppress(UserError):
        Table(path, Settings()).whole()


def test_a_slow_tag_among_fast_ones_is_held_but_one_that_dies_is_missing(read):
    def last_tag(times):
        cells = [(n, tag) for n in range(60) for tag in "abcdefgh" if tag != "h" or n in times]
        rows = [f"{1773129600 + n},{tag},{n % 7}\n" for n, tag in cells]
        return read("time,tag,value\n" + "".join(rows))[1].values[:, 7]

    assert last_tag(range(0, 60, 10)).tolist() == [n // 10 * 10 % 7 for n in range(60)]
    assert np.isnan(last_tag(range(6))[6:]).all()


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%s"])
def test_times_that_a_fleet_shares_are_read_like_any_others(read, form):
    stamps = [*FRAME["time"].dt.strftime(form), "", "soon"]
    rows = [f"{stamp},p{n},1,2\n" for stamp in stamps for n in range(300 if stamp[:1].isdigit() else 2)]
    table, readings = read("time,device,a,b\n" + "".join(rows))
    assert readings.time.tolist() == np.repeat(TIMES, 300).tolist()
    assert "Left out 4 rows: 902, 903, 904, 905 (no readable time)." in table.notes


def test_a_device_and_a_bad_quality_far_down_the_file_are_found(read):
    cells = [(1773129600 + n + pump, pump, n % 7 + 0.5, n % 5 + 0.5, 1) for pump in (1, 2) for n in range(0, 9000, 3)]
    cells[-100:-90] = [(*row[:3], 0, 0) for row in cells[-100:-90]]
    table, readings = read(pl.DataFrame(cells, ["time", "WTG", "a", "b", "b_qc"], orient="row").write_csv())
    assert (table.channels, readings.names) == (["a", "b"], ["1", "2"])
    assert np.isnan(readings.values).sum(axis=0).tolist() == [0, 10]


def test_a_pump_that_is_off_is_not_a_bad_value(read):
    rows = [(1773129600 + n, (n % 7 + 1.5) * (n < 40), n % 5 + 0.5, n % 3 + 0.5, int(n < 40)) for n in range(50)]
    table, readings = read(pl.DataFrame(rows, ["time", "P1", "level", "temp", "P1_on"], orient="row").write_csv())
    assert (table.channels, np.isnan(readings.values).any()) == (["P1", "level", "temp", "P1_on"], False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device_column": "pump"}, "no column 'pump'. Give --device-column one of these"),
        ({"time_column": "time,flow,rpm"}, "rpm does not continue the time"),
        ({"tag_column": "device"}, "Set --value-column"),
        ({"tag_column": "2", "device_column": "device"}, "two options name one column"),
    ],
)
def test_an_option_that_does_not_fit_the_file_is_refused(read, settings, message):
    with pytest.raises(UserError, match=message):
        read(CLEAN, **settings)


def test_a_tag_spelt_two_ways_is_one_channel(read):
    assert_clean(*read(LONG.write_csv().replace("flow,42.0", "FLOW,42.0")))


STATES = FRAME.with_columns(on=pl.Series(["true", "false", "true"]), mode=pl.Series(["Auto", None, "hand"]), step=2.5)


@pytest.mark.parametrize("channels", [(), ("flow", "pressure", "rpm")], ids=["fit", "score"])
@pytest.mark.parametrize("long", [False, True])
def test_states_come_along_as_fields_and_a_long_table_holds_them(tmp_path, long, channels):
    rows = (
        STATES.cast({"on": pl.String, "step": pl.String}).unpivot(index=["time", "device"]).drop_nulls()
        if long
        else STATES
    )
    rows.write_csv(tmp_path / "a.csv")
    table = Table(tmp_path / "a.csv", Settings(), channels, ["ON", "mode", "step", "flow", "absent"])
    fields = table.whole().fields
    assert table.channels == (list(channels) or ["flow", "pressure", "rpm", "step"])
    expected = {"ON": [1, 0, 1], "mode": [coded("auto"), coded("auto") if long else np.nan, coded("hand")]}
    np.testing.assert_equal(fields, expected | ({"step": [2.5] * 3} if channels else {}))
    assert not [note for note in table.notes if "Left out" in note or "Text" in note]


def test_a_field_in_a_table_of_changes_is_held(tmp_path):
    rows = ["1,2,3,on", "4,,,", ",,,off", "5,,,", "6,,,", "7,,,"]
    (tmp_path / "a").write_text(
        "time,a,b,c,run\n" + "".join(f"{1773129600 + 30 * n},{x}\n" for n, x in enumerate(rows))
    )
    assert Table(tmp_path / "a", Settings(), (), ["run"]).whole().fields["run"].tolist() == [1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Date,Time", "2026-03-10,1899-12-30 08:0{}:00"),
        ("Date,Seconds", "2026-03-10,288{}0"),
        ("Time (Etc/GMT+5)", "2026-03-10 03:0{}"),
        ("Time +0100", "2026-03-10 09:0{}"),
        ("time,timezone", "2026-03-10 09:0{},Europe/Berlin"),
        ("Local,UTC", "2026-03-10 10:0{0},2026-03-10 08:0{0}"),
    ],
)
def test_a_time_is_put_together_from_its_columns_and_their_headings(read, heading, cells):
    table, readings = read(f"{heading},a,b\n" + "".join(f"{cells.format(n)},1.5,2.5\n" for n in range(3)))
    assert (table.channels, readings.time[0], len(set(readings.time))) == (["a", "b"], START, 3)


@pytest.mark.parametrize("names", [["Goodwood", "Bad Homburg"], list(map(str, range(3000)))], ids=["towns", "many"])
def test_devices_are_not_taken_for_qualities_or_for_parts_of_a_second(read, names):
    rows = [f"{1773129600 + 600 * n},{name},{n % 3}.5,2.5\n" for n in range(4) for name in names]
    assert read("time,where,a,b\n" + "".join(rows))[1].names == names
