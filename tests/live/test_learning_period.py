"""Learning that outlasts the backlog: a duration, or a large number. A provisional model forwards meanwhile."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gateway.api import parse_model
from gateway.errors import UserError
from gateway.live.serve import Gateway
from gateway.records import SECOND
from gateway.settings import Settings, load_settings
from gateway.store.registry import Registry
from gateway.wire.frames.codec import decode, read_header
from tests.support.command import run_command
from tests.support.data import START, readings_of
from tests.support.mqtt import until
from tests.support.service import messages_of

CHANNELS = list("abcdef")


@pytest.fixture(autouse=True)
def no_model(tmp_path):
    (tmp_path / "models").mkdir()


def named(rows, first=0, period=60, device="p7", **more):
    """A message for each row. `more` gives further fields, as functions of the reading's number."""
    documents = (
        {"ts": START // SECOND + number * period}
        | dict(zip(CHANNELS, row, strict=False))
        | {name: value(number) for name, value in more.items()}
        for number, row in enumerate(rows.tolist(), first)
    )
    return [(f"sensors/{device}/readings", json.dumps(each)) for each in documents]


def upstream(client):
    """Each reading's values by channel, in order, decoded with the models that were published."""
    models = {model.ref: model for model in map(parse_model, client.payloads("pca/gateway/models/#"))}
    found = {}
    for payload in client.payloads("pca/gateway/scores"):
        model = models[(header := read_header(payload)).model_ref]
        for index, values in enumerate(decode(payload, model).readings.values.tolist(), header.first):
            found[index] = dict(zip(model.channels, values, strict=True))
    return [found[index] for index in sorted(found)]


def test_a_day_is_learned_through_kills_while_every_reading_goes_upstream(broker, start_service, tmp_path, array):
    rows = array.sample(1700)[:, :6]
    rows[1600:, 2] += 6  # after the day, and perhaps before the fit is done
    messages = named(rows, hours=lambda number: number / 60)
    client = broker.client("pca/#")
    service = start_service("--broker", broker.url, "--learn", "1d", "--flush", 0.1)
    client.publish_all(messages[:1])
    service.reaches("readings_sent_total", 1)  # although nothing follows it
    client.publish_all(messages[1:721])
    service.until(lambda: client.latest("pca/gateway/status")["models"][0]["learned"] == 0.5)
    for restart in (service.kill, service.stop):
        restart()
        service.start()
        assert "learned: learning, 12 of 24 hours" in run_command("status", cwd=tmp_path).stdout
    assert client.latest("pca/gateway/state/p7")["condition"] == "learning"
    assert service.metric("condition", condition="learning")
    (tmp_path / "some.csv").write_text("a,b,c,d,e,f,hours\n1,2,3,4,5,6,7\n")
    for model, why in (("learned", "has not finished learning"), ("learned.provisional", "only forwards")):
        arguments = ("score", "some.csv", "--model", model, "--out", "out.csv")
        assert why in run_command(*arguments, cwd=tmp_path, status=2).stderr

    client.publish_all(messages[721:])
    event = service.until(lambda: client.latest("pca/gateway/alarms/p7"))
    assert (event["model"], event["channels"][0]["name"]) == ("learned@v1", "c")
    model = Registry(tmp_path / "models").load(None)
    assert model.channels == CHANNELS  # without the counter
    assert model.fitted_on.rows + model.fitted_on.rows_set_aside == pytest.approx(1440, abs=20)
    service.kill()
    service.start()
    client.publish_all(named(rows[-5:], 1700, hours=lambda number: number / 60))
    service.until(lambda: len(upstream(client)) == 1705)
    got = np.array([[each[name] for name in CHANNELS] for each in upstream(client)])
    assert np.abs(got[:1440] - rows[:1440]).max() <= 0.001 * np.abs(rows[0]).max()
    assert service.metric("losses_total") == 0
    assert "has 1,705 readings" in run_command("fit", "state", "--name", "learned", cwd=tmp_path).stdout


def test_a_machine_at_rest_is_forwarded_and_a_sensor_that_comes_later_is_added(broker, start_service, tmp_path, array):
    client = broker.client("pca/#")
    service = start_service("--broker", broker.url, "--learn", "1d", "--flush", 0.1)
    client.publish_all(named(np.zeros((3, 5))))
    service.reaches("readings_sent_total", 3)
    rows = array.sample(1500)[:, :6]
    client.publish_all(named(rows[:50], 3))
    service.logs("Forwarding with learned.provisional@v2")
    client.publish_all(named(rows[50:], 53))
    service.logs("Scoring with learned@v1")
    assert Registry(tmp_path / "models").load(None).channels == CHANNELS
    service.until(lambda: len(upstream(client)) == 1503)
    assert upstream(client)[53] == pytest.approx(dict(zip(CHANNELS, rows[50], strict=True)), abs=0.1)


def test_stuck_and_missing_are_raised_meanwhile_and_outlast_the_provisional_model(broker, start_service, array):
    rows = array.sample(1800)[:, :6]
    rows[1200:1600, 1], rows[1200:1600, 4] = rows[1200, 1], np.nan
    # The counter comes first, so the channels are numbered otherwise once it is left out.
    messages = [(topic, json.dumps({"hours": at} | json.loads(text))) for at, (topic, text) in enumerate(named(rows))]
    client = broker.client("pca/#")
    service = start_service("--broker", broker.url, "--learn", "1d", "--flush", 0.1)

    def events():
        found = {(each["id"], each["state"]): each for each in client.documents("pca/gateway/alarms/#")}.values()
        return sorted((e["channels"][0]["name"], e.get("reason", e["kind"]), e["model"]) for e in found)

    client.publish_all(messages[:1300])
    service.until(lambda: events() == [("b", "stuck", "learned"), ("e", "missing", "learned")])
    client.publish_all(messages[1300:1500])
    service.logs("Scoring with learned@v1")
    service.kill()
    service.start()
    client.publish_all(messages[1500:1600])
    service.reaches("readings_scored_total", 100)
    assert len(events()) == 2
    client.publish_all(messages[1600:])
    service.until(lambda: len(events()) >= 4)
    assert [each for each in events() if each[2] != "learned"] == [(name, "recovered", "learned@v1") for name in "be"]
    assert len({each["id"] for each in client.documents("pca/gateway/alarms/#")}) == 2


def test_a_list_with_a_null_in_it_is_forwarded_whole(broker, start_service):
    client, service = broker.client("pca/#"), start_service("--broker", broker.url, "--learn", "7d", "--flush", 0.1)
    client.publish("sensors/p7/readings", b"[1, 2, null]")
    (reading,) = service.until(lambda: upstream(client))
    assert list(reading.values()) == pytest.approx([1, 2, np.nan], rel=0.001, nan_ok=True)


def test_learning_can_be_ended_early_with_a_fit_of_the_history(broker, start_service, tmp_path, array):
    service = start_service("--broker", broker.url, "--learn", "7d", "--flush", 0.1)
    broker.client().publish_all(named(array.sample(500)[:, :6], hours=lambda number: number / 60))
    service.reaches("readings_sent_total", 500)
    run_command("fit", "state", "--name", "learned", cwd=tmp_path)
    service.logs("Scoring with learned@v1")
    assert Registry(tmp_path / "models").load(None).channels == CHANNELS


def test_a_period_that_cannot_be_fitted_is_followed_by_another(broker, start_service, tmp_path):
    service = start_service("--broker", broker.url, "--learn", "2h", "--flush", 0.1)
    broker.client().publish_all(named(np.ones((130, 6))))
    service.until(lambda: service.metric("condition", condition="cannot_learn"))
    assert "of 4 hours" in run_command("status", cwd=tmp_path).stdout
    service.reaches("readings_sent_total", 130)
    assert Registry(tmp_path / "models").names() == []


def test_a_number_that_outgrows_the_backlog_loses_nothing(broker, tmp_path, array, monkeypatch):
    monkeypatch.setattr("gateway.engine.backlog.FULL", 3 << 20)
    readings = readings_of(array.sample(24_000))
    readings.values[:, 0] += 1000 * (np.arange(24_000) % 1000 < 400)
    folders = {"models": tmp_path / "models", "state": tmp_path / "state"}
    settings = Settings(broker=broker.url, http="127.0.0.1:0", learn=8000, running="ch01 > 500", settle=0, **folders)
    gateway, stop = Gateway(settings), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        serving = pool.submit(gateway.serve, stop)
        try:
            until(lambda: gateway.health.ready)
            broker.client().publish_all(messages_of(readings))
            until(lambda: gateway.stats.scored == 24_000 and gateway.stats.models[0].model == "learned@v1")
        finally:
            stop.set()
        serving.result()
    assert gateway.health.condition == "scoring"
    assert (gateway.stats.readings_sent, sum(gateway.stats.losses.values())) == (24_000, 0)
    origin = Registry(tmp_path / "models").load(None).fitted_on
    assert (origin.rows + origin.rows_set_aside, origin.running) == (8000, "ch01 > 500")


@pytest.mark.parametrize(("given", "meaning"), [("2000", 2000), (2000, 2000), ("7d", "7d")])
def test_learn_takes_a_number_or_a_duration(given, meaning):
    assert load_settings(None, {"learn": given}).learn == meaning


@pytest.mark.parametrize("given", ["49", "100001", "0", "0d", "7 weeks", "999d", "-5"])
def test_any_other_learn_is_refused(given):
    with pytest.raises(UserError, match="learn"):
        load_settings(None, {"learn": given})
