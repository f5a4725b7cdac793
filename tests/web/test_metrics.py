"""What a scrape shows of single devices."""

import subprocess

import numpy as np
import pytest

from gateway.detect.alarms import Action
from gateway.web.stats import ModelStatus
from tests.support.board import FedStats
from tests.support.data import fitted


def test_a_scrape_with_every_kind_of_series_passes_promtool(model, array):
    fed = FedStats(model, 2)
    fed.names[1] = odd = 'a "quoted"\\ name\non two lines'
    fed.commit(array.sample(10))
    fed.alarm(odd, shelved=True)
    check = subprocess.run(["promtool", "check", "metrics"], input=fed.scrape(), capture_output=True, text=True)
    assert check.returncode == 0, check.stderr
    assert list(fed.series("device_channel_expected")) == list(fed.series("device_shelved")) == [odd]


def test_a_spike_shows_to_every_scrape_for_a_minute_and_then_goes(model, array):
    fed, values = FedStats(model, 1), array.sample(50)
    values[20, 4] += 30
    spike = fed.commit(values).q[20] / model.pca.q_limit
    for _ in range(4):
        fed.commit(array.sample(50), after=15)
        assert fed.series("device_q_peak_ratio") == {"sim01": pytest.approx(spike)}
        assert fed.series("device_q_ratio")["sim01"] < 1
    fed.commit(array.sample(50), after=21)
    assert fed.series("device_q_peak_ratio")["sim01"] < 3 < spike


def test_an_alarm_that_came_and_went_between_scrapes_shows_as_zero_for_a_minute(model):
    fed = FedStats(model, 5)
    event = fed.alarm("sim05")
    assert fed.series("device_alarm") == {"sim05": 1}
    fed.clear(event)
    fed.now += 59
    assert fed.series("device_alarm", most=1) == {"sim05": 0}
    fed.now += 2
    assert fed.series("device_alarm") == {}


def test_only_a_device_that_is_still_expected_to_report_keeps_its_q(model, array):
    fed = FedStats(model, 3)
    fed.commit(array.sample(3))
    fed.alarm("sim02", "silent", condition="silent")
    fed.show("sim03", "stopped")
    fed.now += 600
    for name in ("q_ratio", "q_peak_ratio", "t2_ratio", "t2_peak_ratio", "score"):
        assert list(fed.series(f"device_{name}")) == ["sim01"]
    assert fed.series("device_reading_age_seconds") == dict.fromkeys(fed.names, 600)
    fed.health.ready = False
    assert fed.series("device_q_ratio") == {}


def test_the_q_of_a_machine_at_rest_shows_neither_then_nor_after_its_start(model, array):
    fed = FedStats(model, 1)
    fed.commit(array.sample(10) * 0 - 99)
    fed.show("sim01", "stopped")
    assert fed.series("device_q_peak_ratio") == {}
    fed.show("sim01", "normal")
    fed.commit(array.sample(10))
    assert fed.series("device_q_peak_ratio")["sim01"] < 3


def test_the_cap_keeps_the_worst_and_counts_the_rest(model, array):
    fed, values = FedStats(model, 1000), array.sample(1000)
    values[499, 4] += 30
    fed.commit(values)
    fed.alarm("sim900", "silent", condition="silent")
    fed.alarm("sim901")
    fed.alarm("sim902", "process", "critical")
    fed.alarm("sim800", shelved=True)
    fed.alarm("sim700", "drift", "advisory", "normal")
    worst = ["sim902", "sim901", "sim900", "sim800", "sim700", "sim500", "sim01"]
    assert list(fed.series("device_condition", most=7)) == worst
    assert fed.series("devices_omitted", most=2, by="alarmed") == {"true": 1, "false": 997}


def test_an_alarm_under_a_shelf_for_its_kind_has_no_series_that_could_fire_an_alert(model):
    fed = FedStats(model, 1)
    fed.log.note("sim01", Action("shelve", "ann", 0, until=1 << 60, kind="noise"))
    fed.alarm("sim01", "noise")
    fed.alarm("sim01", "stuck")
    assert (fed.series("device_alarm", by="kind"), fed.series("device_shelved")) == ({"stuck": 1}, {})


def test_a_healthy_fleet_keeps_the_same_series_from_scrape_to_scrape(model, array):
    fed = FedStats(model, 1000)
    for _ in range(20):
        fed.commit(array.sample(5000), after=15)
        assert list(fed.series("device_q_ratio", most=10)) == fed.names[:10]


def test_a_suspect_channel_is_expected_where_it_would_have_been(model, array):
    for fault in (5, np.nan):
        fed, values = FedStats(model, 1), array.sample(1)
        truth = values[0, 4]
        values[0, 4] += fault
        fed.commit(values)
        fed.alarm("sim01")
        assert fed.series("device_channel_expected", by="channel") == {"ch05": pytest.approx(truth, abs=1)}
        assert list(fed.series("device_channel_observed").values()) == pytest.approx([truth + 5] if fault == 5 else [])
        (band,), (ratio,) = (fed.series(f"device_{name}").values() for name in ("channel_band", "band_ratio"))
        assert ratio == pytest.approx(5 / band, rel=0.2) if fault == 5 else ratio < 1


def test_readings_with_no_q_or_an_absurd_one_do_not_spoil_the_series(model, array):
    fed, values = FedStats(model, 2), array.sample(2)
    values[0], values[1, 0] = np.nan, 1e30
    fed.commit(values)
    assert fed.series("device_q_ratio") == {"sim02": 1e9}


def test_a_device_with_no_model_has_a_condition_and_nothing_else(model):
    fed = FedStats(model, 0)
    fed.show("new", "learning", "")
    assert fed.series("device_condition", by="condition") == {"learning": 1}
    assert fed.series("device_reading_age_seconds") == {}


def test_a_new_version_replaces_the_traces_of_its_own_model_only(model, array):
    pumps, fans = FedStats(model, 1), FedStats(fitted(array.sample(500), "fan"), 0)
    fans.stats, fans.names = pumps.stats, ["fan1"]
    pumps.show("fan1", "normal", "fan@v1")
    pumps.commit(array.sample(1))
    fans.commit(array.sample(1))
    pumps.stats.count_scored(fitted(array.sample(500), version=2), None)
    pumps.stats.models = [ModelStatus("pump@v1"), ModelStatus("fan@v1", stale=True)]
    assert list(pumps.series("device_q_ratio")) == ["fan1"]
    assert pumps.series("model_version", by="model") == {"pump": 2, "fan": 1}
    assert pumps.series("model_stale", by="model") == {"pump": 0, "fan": 1}


def test_a_service_that_has_hung_does_not_claim_to_be_scoring(model):
    fed = FedStats(model, 1)
    assert fed.series("scoring") == {None: 1}
    fed.health.heartbeat -= 61
    assert fed.series("scoring") == fed.series("ready") == {None: 0}
