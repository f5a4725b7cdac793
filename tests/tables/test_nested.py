"""A JSON file that holds several devices or tags in each document is read by their names, never by position."""

import json

import numpy as np
import pytest

from gateway.errors import UserError
from gateway.records import SECOND
from gateway.settings import Settings
from gateway.tables.read import Table

FIRST, ROWS, PUMPS = 1_500_000_000, 30, ["pump1", "pump2", "pump3"]
VALUES = (np.random.default_rng(1).normal(size=(3, ROWS, 2)) + [40, 6] + np.arange(3)[:, None, None]).round(2)


def time(row):
    return {"time": FIRST + 60 * row}


def reading(pump, row):
    return dict(zip(("flow", "pressure"), VALUES[pump, row].tolist(), strict=True))


def shuffled(row):
    return np.random.default_rng(row).permutation(3).tolist()


def each_row(document):
    return [time(row) | document(row) for row in range(ROWS)]


SHAPES = {
    "keys": each_row(lambda row: {PUMPS[at]: reading(at, row) for at in shuffled(row)} | {"errors": {}}),
    "keys inside": each_row(lambda row: {"site": {"pumps": {PUMPS[at]: reading(at, row) for at in range(3)}}}),
    "one key a line": [{PUMPS[at]: time(row) | reading(at, row)} for row in range(ROWS) for at in range(3)],
    "a series under each key": [
        {PUMPS[at]: [time(row) | {"values": reading(at, row)} for row in range(ROWS)] for at in range(3)}
    ],
    "a list": each_row(lambda row: {"all": [{"wer": PUMPS[at]} | reading(at, row) for at in shuffled(row)]}),
    "a list with its values inside": each_row(
        lambda row: {"metrics": [{"tags": {"asset": PUMPS[at]}, "fields": reading(at, row)} for at in shuffled(row)]}
    ),
    "a list of tags": [
        time(row)
        | {"device": PUMPS[at]}
        | {"points": [{"name": name, "value": x} for name, x in reading(at, row).items()][:: -1 if row % 2 else 1]}
        for row in range(ROWS)
        for at in range(3)
    ],
    "tags that hold the device": each_row(
        lambda row: {
            "values": [
                {"id": f"{PUMPS[at]}.{name}", "v": x, "q": True}
                for at in shuffled(row)
                for name, x in reading(at, row).items()
            ]
        }
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(documents, channels=(), array=False, **settings):
        path = tmp_path / "export.json"
        path.write_text(json.dumps(documents, indent=1) if array else "\n".join(map(json.dumps, documents)))
        table = Table(path, Settings(**settings), channels)
        return table, table.whole()

    return read


def assert_pumps(table, readings, names=PUMPS):
    assert (table.channels, sorted(readings.names)) == (["flow", "pressure"], names)
    for name, values in zip(names, VALUES, strict=True):
        own = readings.device == list(readings.names).index(name)
        assert readings.time[own].tolist() == [(FIRST + 60 * row) * SECOND for row in range(ROWS)]
        np.testing.assert_array_equal(readings.values[own], values)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_device_gets_its_own_readings(read, shape):
    assert_pumps(*read(SHAPES[shape]))
    assert_pumps(*read(SHAPES[shape], ["flow", "pressure"], array=True))


def test_keys_that_may_be_parts_of_one_device_are_refused_with_both_options(read):
    names = ["east", "north", "south"]
    documents = each_row(lambda row: {name: reading(at, row) for at, name in enumerate(names)})
    with pytest.raises(UserError, match=r"east, north, south.*--device-column device.*--device-column none"):
        read(documents)
    assert_pumps(*read(documents, device_column="device"), names)
    assert_pumps(*read(documents, ["flow", "pressure"]), names)
    for table, readings in (read(documents, device_column="none"), read([{"device": "a"} | x for x in documents])):
        assert (table.channels[:3], len(readings)) == (["east.flow", "east.pressure", "north.flow"], ROWS)


def test_a_model_whose_channels_hold_the_keys_still_finds_them(read):
    _, readings = read(SHAPES["keys"], ["pump1.flow", "pump3.flow"])
    np.testing.assert_array_equal(readings.values, VALUES[[0, 2], :, 0].T)


def test_a_probe_is_known_by_its_own_id_wherever_it_stands(read):
    def probes(row):
        return {f"DS18B20-{n}": {"Id": f"A{at}", "Temp": VALUES[at, row, 0]} for n, at in enumerate(shuffled(row))}

    table, readings = read(each_row(probes))
    assert sorted(table.channels) == ["A0.Temp", "A1.Temp", "A2.Temp"]
    np.testing.assert_array_equal(readings.values[:, np.argsort(table.channels)], VALUES[:, :, 0].T)
