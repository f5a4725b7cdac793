"""`reconstruct` into a real PostgreSQL and a real InfluxDB."""

import json
import random
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, unquote

import numpy as np
import pytest

from gateway.errors import UserError
from gateway.offline.synthetic import SensorArray
from gateway.receive.databases.address import database_at
from gateway.receive.databases.writer import DatabaseWriter
from gateway.receive.events import EventQueue, read_event
from gateway.receive.inbox import model_key, open_inbox
from gateway.receive.rows import table_of_parts
from gateway.records import SECOND
from gateway.wire.frames.codec import read_header
from tests.support.data import fitted, readings_of
from tests.support.databases import PASSWORD, InfluxServer, PostgresServer
from tests.support.mqtt import until
from tests.support.receiver import Reconstruct, event_message, frame_message, model_message, settle

AWKWARD = ["'); DROP TABLE pca_readings; --", 'a b,c=d"', "x\\", "a\n\\.\npca_readings v=1\t\r", "%s %5C {é}", "\\N"]
AWKWARD += ["^.*$", "_field", "nul\0"]


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer("fsync=off") as server:
        yield server


@pytest.fixture(scope="module")
def influx():
    with InfluxServer(max_body=50_000) as server:  # so that the larger requests have to be halved
        yield server


@pytest.fixture(params=["postgres", "influx"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def password(tmp_path):
    (tmp_path / "password").write_text(PASSWORD + "\n")
    return tmp_path / "password"


@pytest.fixture
def inbox(tmp_path):
    with open_inbox(tmp_path / "state") as inbox:
        yield inbox


def rows_of(readings, model, gateway="east"):
    return table_of_parts([(gateway, readings)], model, labelled=True)[0]


def alarms_in(server, name):
    if isinstance(server, PostgresServer):
        return server.query(name, "SELECT gateway, event FROM pca_alarms ORDER BY 1")
    rows = server.query(name, "SELECT * FROM pca_alarms")
    return sorted((unquote(row["gateway"]), json.loads(row["event"])) for row in rows)


def test_two_plants_arrive_once_across_kills_and_an_outage(server, broker, tmp_path, password, model, array):
    name, chance, client = server.create(), random.Random(0), broker.client()
    readings = readings_of(array.sample(600), devices=3)
    readings.time[readings.device == 0] = readings.time[0]  # a stuck clock
    frames = [frame_message(model, readings, at, at + 50, id) for at in range(0, 600, 50) for id in ("east", "west")]
    events = [event_message(gateway) for gateway in ("east", "west")]
    flags = ["--out", server.url(name), "--out-password-file", password, "--events", "events.jsonl"]
    with Reconstruct(tmp_path, "--broker", broker.url, *flags).start() as receiver:
        client.publish_all([model_message(model), events[0], *frames[:8]])
        time.sleep(chance.uniform(0.1, 0.2))
        receiver.kill()
        server.crash()
        try:
            receiver.start()
            client.publish_all([*frames[4:16], *events])
            settle(receiver, client)
            receiver.until(lambda: (tmp_path / "events.jsonl").read_text().count("\n") == 2)
        finally:
            server.start()
        receiver.logs("INFO Writing to")
        client.publish_all([*frames[16:], *events])
        receiver.until(lambda: server.count(name) >= 1200)
        receiver.stop()
    assert server.count(name) == 1200
    assert alarms_in(server, name) == [("east", json.loads(events[0][1])), ("west", json.loads(events[1][1]))]
    assert (tmp_path / "events.jsonl").read_bytes() == events[0][1] + b"\n" + events[1][1] + b"\n"
    assert "Keeping what arrives" in receiver.log
    assert PASSWORD not in receiver.log


def test_a_batch_that_was_stored_just_before_a_kill_is_not_stored_again(server, tmp_path, password, model, array):
    name, readings = server.create(), readings_of(array.sample(30))
    readings.time[:] = readings.time[0]
    for run, arrived in enumerate(([0, 10], [20])):
        with open_inbox(tmp_path) as inbox:
            inbox.keep_model(model)
            for at in arrived:
                frame = frame_message(model, readings, at, at + 10)[1]
                inbox.keep_frame("east", read_header(frame), [(at, at + 10)], frame)
            database = database_at(server.url(name), password, inbox)
            writer = DatabaseWriter(database, inbox, EventQueue(inbox.database, []), print)
            while inbox.next_model():
                batch = inbox.take(model_key(model), 1000)
                first = read_header(batch.frames[0].frame).first
                writer.add(batch, rows_of(readings.take(slice(first, first + 10 * len(batch.frames))), model), model)
            if run:
                until(lambda writer=writer: writer.step() or not writer.busy)
            else:  # the writer never learns that it worked
                until(lambda: server.count(name) == 20)
    assert server.count(name) == 30


@pytest.fixture
def awkward():
    """A model whose channels, and readings whose devices, have awkward names. Some values are missing."""
    array = SensorArray(channels=len(AWKWARD))
    model = fitted(array.sample(300), channels=AWKWARD)
    readings = readings_of(array.sample(len(AWKWARD)), devices=len(AWKWARD))
    readings.names[:] = AWKWARD
    readings.values[1, 0] = readings.values[2] = np.nan
    readings.values[3, :2] = 1e-300, -1e29
    return model, readings


def test_names_stay_data_in_postgresql(postgres, password, inbox, awkward):
    (model, readings), name = awkward, postgres.create()
    database = database_at(postgres.url(name), password, inbox)
    database.readings(rows_of(readings, model, AWKWARD[0]), model, "token").send()
    database.events([read_event("east", event_message(device=each, id=each)[1]) for each in AWKWARD]).send()
    stored = [each.replace("\0", "␀") for each in AWKWARD]
    found = postgres.query(name, "SELECT device, channel, value, gateway, model, time FROM pca_values")
    start = datetime.fromtimestamp(readings.time[0] / SECOND, UTC)
    assert {row[3:] for row in found} == {(AWKWARD[0], "pump@v1", start)}
    assert {row[:2]: row[2] for row in found} == {
        (device, channel): None if np.isnan(value) else value
        for device, values in zip(stored, readings.values, strict=True)
        for channel, value in zip(stored, values, strict=True)
    }
    assert sorted(postgres.query(name, "SELECT device, event->>'device' FROM pca_alarms")) == [
        (each, each) for each in sorted(stored)
    ]


def test_names_stay_data_in_line_protocol(influx, password, inbox, awkward):
    (model, readings), name = awkward, influx.create()
    database = database_at(influx.url(name), password, inbox)
    refusals = database.readings(rows_of(readings, model, AWKWARD[1]), model, "token").send()
    events = [read_event("east", event_message(device=each, id=each, message=each)[1]) for each in AWKWARD]
    refusals += database.events(events).send()
    assert not any(each.count for each in refusals)
    found = [{unquote(key): x for key, x in row.items()} for row in influx.query(name, "SELECT * FROM pca_readings")]
    assert {(unquote(row["gateway"]), row["time"]) for row in found} == {(AWKWARD[1], readings.time[0] * 1000)}
    values = {unquote(row["device"]): [row[channel] for channel in AWKWARD] for row in found}
    np.testing.assert_array_equal(np.array([values[each] for each in AWKWARD], float), readings.values)
    alarms = influx.query(name, "SELECT * FROM pca_alarms")
    assert {unquote(row["device"]): json.loads(row["event"])["message"] for row in alarms} == {x: x for x in AWKWARD}
    assert [row["name"] for row in influx.query(name, "SHOW MEASUREMENTS")] == ["pca_alarms", "pca_readings"]


def test_what_influxdb_will_never_take_is_counted_and_the_rest_is_stored(influx, password, inbox, model, array):
    name, readings = influx.create("WITH DURATION 1d"), readings_of(array.sample(10))
    readings.time[:] = int(time.time()) * SECOND + np.arange(10)
    readings.time[:3] -= 30 * 86_400 * SECOND
    readings.time[9] = 20_000_000_000 * SECOND
    refusals = database_at(influx.url(name), password, inbox).readings(rows_of(readings, model), model, "").send()
    assert ([each.count for each in refusals], influx.count(name)) == ([1, 3], 6)
    assert "retention" in refusals[1].why


@pytest.mark.parametrize("wrong", ["password", "database"])
def test_a_wrong_setting_stops_the_start_without_showing_the_password(server, inbox, wrong):
    name, secret = ("postgres", "wr0ng/pw") if wrong == "password" else ("nowhere", PASSWORD)
    url = server.url(name).replace("pca@", f"pca:{quote(secret, '')}@")
    with pytest.raises(UserError, match="auth" if wrong == "password" else "nowhere") as caught:
        DatabaseWriter(database_at(url, None, inbox), inbox, EventQueue(inbox.database, []), print)
    assert secret[:5] not in str(caught.value)


def test_once_the_tables_exist_a_user_who_cannot_create_any_will_do(postgres, password, inbox, model, array):
    name = postgres.create()
    database_at(postgres.url(name), password, inbox).check()
    postgres.query(name, f"CREATE USER {name} PASSWORD '{PASSWORD}'")
    postgres.query(name, f"GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO {name}")
    database = database_at(postgres.url(name).replace("pca@", f"{name}@"), password, inbox)
    database.readings(rows_of(readings_of(array.sample(5)), model), model, "token").send()
    assert postgres.count(name) == 5


def test_the_queries_of_the_guide_run(postgres, password, inbox, model, array):
    page = (Path(__file__).parents[2] / "docs/headquarters.md").read_text().replace("'flow'", "'ch02'")
    # What Grafana puts in place of its macros.
    page = page.replace("$__timeGroupAlias(time, $__interval)", 'floor(extract(epoch from time)/60)*60 AS "time"')
    page = page.replace("$__timeFilter(time)", "time BETWEEN '2026-03-10T08:00:00Z' AND '2026-03-11T08:00:00Z'")
    grant, chart, active, _ = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    name, readings = postgres.create(), readings_of(array.sample(60))
    database = database_at(postgres.url(name), password, inbox)
    for plant in ("north", "south"):
        database.readings(rows_of(readings, model, plant), model, plant).send()
        database.events([read_event(plant, event_message()[1])]).send()
    database.events([read_event("north", event_message(state="cleared")[1])]).send()
    postgres.query(name, grant)
    mean, device = pytest.approx(readings.values[:, 1].mean()), readings.names[0]
    assert sorted(row[1:] for row in postgres.query(name, chart)) == [
        (f"north {device}", mean),
        (f"south {device}", mean),
    ]
    assert [row[1] for row in postgres.query(name, active)] == ["south"]
