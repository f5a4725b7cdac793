"""`report`: its backtest, its verdict and advice, and the page in Chromium."""

import re
import shlex
from dataclasses import replace
from datetime import UTC

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from gateway.detect.adaptive.calibration import smallest_faults
from gateway.detect.settings import DetectionSettings, Rule
from gateway.durations import DAY
from gateway.engine.generations import baseline_of
from gateway.errors import UserError
from gateway.offline.pump import SlowFault
from gateway.offline.report.advice import alarm_advice
from gateway.offline.report.backtest import Episode, Setup, backtest
from gateway.offline.report.evidence import MOST_CHARTS, charted, gather
from gateway.offline.report.incidents import parse_incidents
from gateway.offline.report.later import Later, later_rows
from gateway.offline.report.overview import Overview
from gateway.offline.report.phrases import Calendar
from gateway.offline.report.trials import Trials, inject
from gateway.offline.report.verdict import Point, Verdict, alarm_points, alarm_rate, worst
from gateway.offline.score import Scorer
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, Readings, rfc3339
from gateway.settings import Settings
from gateway.store.registry import Registry
from tests.support.browser import browser_page
from tests.support.command import run_command
from tests.support.data import START, fitted, readings_of
from tests.support.recording import recording_of
from tests.support.watch import model_of, pump_model, pump_values, spaced

SETTINGS, CALENDAR = DetectionSettings(), Calendar(UTC, timed=True)
MARKUP = "</script><img src=x>{{ 7 * 7 }}"


def later(values, devices=1, every=60):
    """A day after the training of `fitted`, and `every` seconds apart."""
    dealt = readings_of(values, devices)
    return Readings(dealt.names, dealt.device, START + DAY * SECOND + (dealt.time - START) * every, values)


def setup_of(model, readings, *incidents, **settings):
    recording = recording_of(readings)
    known = parse_incidents(incidents, recording, True, Settings())
    return Setup(model, DetectionSettings(**settings), recording, incidents=known)


def points_of(setup, faults=True):
    test = backtest(setup)
    trials = inject(setup, test, ["drift"]) if faults else Trials([], 0, 0)
    return alarm_points(setup, Later(setup.recording), test, trials, CALENDAR)


def advice_for(setup):
    test = backtest(setup)
    return list(alarm_advice(setup, test, inject(setup, test, ["drift"]), ["later.csv"], CALENDAR))


def test_the_backtest_agrees_with_score_and_counts_only_the_time_watched(model, array, monkeypatch):
    monkeypatch.setattr("gateway.offline.report.recording._CHUNK_CELLS", 16 * 333)
    monkeypatch.setattr("gateway.offline.report.recording._MAPPED", 20_000)
    values = array.sample(2 * 1442)
    values[600:900:2, 4] += 4
    values[2001::2, 7] += 4
    readings = later(values, devices=2)
    readings.time[1000:] += 30 * DAY * SECOND
    setup, flags = setup_of(model, readings), []
    overview = Overview(setup)
    test = backtest(setup, lambda outcome, alarmed: (overview.add(outcome, alarmed), flags.extend(alarmed))[0])
    assert flags == Scorer(model, SETTINGS, timed=True).score(readings)["alarm"].cast(bool).to_list()
    assert test.alarmed_share == pytest.approx(np.mean(flags))
    assert [(each.device, each.end is None) for each in test.alarms] == [(0, False), (1, True)]
    assert alarm_rate(test, timed=True) == (pytest.approx(7, rel=0.01), "a week for each device")
    rebuilt = model.pca.reconstruct(model.pca.project(values).scores)
    np.testing.assert_allclose(overview.error, np.sqrt(((values - rebuilt) ** 2).mean(axis=0)))


def test_a_slow_device_is_watched_for_as_long_as_a_fast_one(model, array):
    seconds = np.concatenate([np.arange(0, 6000, 2), np.arange(0, 6000, 120)])
    device = (np.arange(len(seconds)) >= 3000).astype(int)
    readings = Readings(["fast", "slow"], device, START + seconds * SECOND, array.sample(len(seconds)))
    test = backtest(setup_of(model, readings))
    assert (test.watched.tolist(), test.interval.tolist()) == ([5998, 5880], [2, 120])


def test_a_model_that_suits_the_data_is_trusted_and_gets_no_advice(model, array):
    setup = setup_of(model, later(array.sample(1500)))
    assert {point.tone for point in points_of(setup)} == {"good"}
    assert advice_for(setup) == []


def test_a_model_that_is_mostly_in_alarm_is_not_trusted_and_gets_no_credit_for_catches(model, array):
    values = array.sample(2000)
    values[100:, 4] += 4
    alarms, catches, *_ = points_of(setup_of(model, later(values)))
    assert alarms.tone == "bad"
    assert catches.text.startswith("No fault could be tried")


def test_good_bytes_do_not_excuse_bad_alarms_and_bad_bytes_do_not_stop_good_ones():
    good, bad = [Point("good", "")], [Point("bad", "")]
    assert Verdict(bad, good).headline == Point("bad", "Do not deploy it yet.")
    assert Verdict(good, bad).headline == Point("warn", "Deploy it for its alarms, but look at its bytes.")


def test_one_bad_device_among_thirty_is_named(model, array):
    values = array.sample(30 * 600)
    values[30 * 40 + 6 :: 30, 4] += 4
    fleet, device, *_ = points_of(setup_of(model, later(values, 30, every=600)), faults=False)
    assert (fleet.tone, device.tone) == ("good", "bad")
    assert "sim07 (1 alarm, in alarm 92% of the time)" in device.text


def test_many_short_alarms_count_against_a_model_and_a_single_one_does_not(model, array):
    values, tones = array.sample(4000), []
    for starts in ([500], range(500, 4000, 400)):
        for start in starts:
            values[start : start + 15, start // 400] += 4
        tones.append(points_of(setup_of(model, later(values)), faults=False)[0].tone)
    assert tones == ["good", "bad"]


def test_a_known_incident_turns_an_alarm_into_a_catch_as_the_verdict_says(model, array):
    values = array.sample(3000)
    values[1001:2400:2, 4] += 4
    readings = later(values, devices=2)
    alarms = points_of(setup_of(model, readings), faults=False)[0]
    assert alarms.tone == "warn"
    (flag,) = shlex.split(alarms.text.rpartition("--incident")[2])
    alarms, incidents, *_ = points_of(setup_of(model, readings, flag), faults=False)
    assert (alarms.tone, incidents.tone) == ("good", "good")
    assert incidents.text.startswith("It catches 1 of 1 known incident: sim02=")

    of_another = points_of(setup_of(model, readings, flag.replace("sim02", "sim01")), faults=False)
    assert any(point.tone == "bad" and "It misses 1 of 1" in point.text for point in of_another)
    too_late = points_of(setup_of(model, readings, f"{rfc3339(int(readings.time[2000]))}.."), faults=False)
    assert any("already standing" in point.text for point in too_late)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("monday", "Write START..END"), ("pump9=2026-03-11..", "names no device"), ("..2020-01-01", "is outside")],
)
def test_a_wrong_incident_is_explained(model, array, text, complaint):
    with pytest.raises(UserError, match=complaint):
        setup_of(model, later(array.sample(100)), text)


def test_a_sensor_that_the_alarms_cannot_see_comes_first_and_is_named():
    random = np.random.default_rng(0)
    values = SensorArray(0, 8).sample(4000)
    # It wanders by itself, so the others say nothing about it.
    values[:, 5] = np.convolve(random.standard_normal(4199), np.hanning(200), "valid")
    readings = spaced(values, 600)
    model = model_of(readings.take(slice(2000)))
    setup = setup_of(model, readings.take(slice(2000, None)))
    trials = inject(setup, backtest(setup))
    first, *others = trials.sensors
    assert [sensor.name for sensor in trials.weak] == [first.name] == ["ch06"]
    assert all(sensor.tallies["drift"].caught == sensor.tallies["missing"].caught == 5 for sensor in others)
    assert all(max(each.tallies["step"].seconds) < min(each.tallies["drift"].seconds) for each in others)
    printed = dict(zip(model.channels, smallest_faults(baseline_of(model)), strict=True))
    assert all(sensor.smallest == printed[sensor.name] for sensor in trials.sensors)
    assert all(sensor.tallies["drift"].usual_size < 3 * sensor.smallest for sensor in others)
    points = alarm_points(setup, Later(setup.recording), backtest(setup), trials, CALENDAR)
    assert worst(points) == "warn"
    assert any("In 1 of 8 sensors" in point.text and "ch06" in point.text for point in points)


def test_a_stopped_device_neither_spoils_the_fit_nor_hides_injected_faults(model, array):
    values = array.sample(3000)
    values[1000:2000] = -99
    setup = setup_of(model, later(values), running="ch01 > -50")
    overview = Overview(setup)
    test = backtest(setup, overview.add)
    assert overview.over_limit < 0.03
    assert test.watched.sum() == pytest.approx(2000 * 60, rel=0.01)
    np.testing.assert_allclose(overview.error, model.pca.residual_sd, rtol=0.1)
    assert {sensor.tallies["step"].caught for sensor in inject(setup, test, ["step"]).sensors} == {5}


def test_advice_is_given_only_if_it_helped_and_its_command_does_what_was_tried(tmp_path):
    sensors = SensorArray(0, 6)
    model, values = fitted(sensors.sample(2000)), sensors.sample(1600)
    values[:, 2] += 3  # the sensor has been moved since the training
    readings = later(values)
    sensitivity, refit = advice_for(setup_of(model, readings))
    assert (sensitivity.change, sensitivity.helps, refit.helps) == ("Set --sensitivity low.", False, True)
    assert "0 alarms (now 1)" in refit.result
    assert not any("sensitivity" in each.change for each in advice_for(setup_of(model, readings, sensitivity="low")))

    table = pl.from_numpy(values, model.channels).with_columns(time=pl.from_epoch(pl.Series(readings.time), "us"))
    table.write_csv(tmp_path / "later.csv")
    run_command(*shlex.split(refit.command)[1:], cwd=tmp_path)
    refitted = Registry(tmp_path / "models").load("pump")
    rest = later_rows(refitted, recording_of(readings), timed=True)
    assert rest.left_out == 800
    assert backtest(Setup(refitted, SETTINGS, rest.recording)).alarms == []


def test_only_rows_that_are_proved_to_be_the_training_are_left_out(model):
    values = SensorArray(seed=0).sample(2500)

    def found(readings, timed=True):
        rows = later_rows(model, recording_of(readings, in_order=False), timed)
        return len(rows.recording), rows.left_out, rows.doubtful, rows.certain

    assert found(readings_of(values), timed=False) == (500, 2000, 0, False)
    assert found(readings_of(values).take(slice(None, None, -1))) == (500, 2000, 0, False)
    earlier = readings_of(np.roll(values, 500, axis=0))
    assert found(replace(earlier, time=earlier.time - 500 * SECOND)) == (500, 2000, 0, False)
    assert found(readings_of(values[:2000])) == (2000, 0, 2000, True)
    assert found(later(values + 1)) == (2500, 0, 0, False)
    sister = readings_of(SensorArray(seed=0).sample(2500, np.random.default_rng(1)))
    assert found(sister) == (2500, 0, 2000, False)


def test_a_fault_in_a_period_that_the_fit_left_out_is_still_reported():
    values = SensorArray(seed=0).sample(2500)
    values[1000:1300, 4] += 4
    model = fitted(np.delete(values, slice(1000, 1300), axis=0))
    rows = later_rows(model, recording_of(readings_of(values)), timed=True)
    assert [alarm.channel for alarm in backtest(Setup(model, SETTINGS, rows.recording)).alarms] == ["ch05"]


def test_the_chart_of_a_warming_bearing_begins_inside_the_band_and_ends_far_outside():
    values = pump_values(20, SlowFault("bearing", 16 * DAY))[14 * 1440 :]
    setup = setup_of(pump_model(), spaced(values, 60))
    (chart,) = gather(setup, backtest(setup))
    outside = (chart.measured - chart.expected) / chart.half_width
    assert (chart.name, chart.alarm.worse > chart.alarm.start) == ("inboard_bearing", True)
    assert np.abs(outside[chart.time < START / SECOND + 2 * DAY]).max() < 1
    assert outside[-50:].max() > 4


def test_a_flag_can_gate_the_readings_and_a_rule_has_its_alarm_and_chart(model, array):
    values, rows = array.sample(600), np.arange(600)
    values[100:200] = -99
    fields = {"on": 1.0 * (rows // 100 != 1), "oil": np.where(rows // 100 == 4, 90.0, 50.0)}
    recording, settings = recording_of(replace(later(values), fields=fields)), DetectionSettings(running="on == true")
    setup = Setup(model, settings, recording, rules=[Rule(when="oil > 70")])
    test = backtest(setup)
    (chart,) = gather(setup, test)
    assert (test.stopped, chart.alarm.kind, chart.name) == (101, "rule", "oil")
    assert (chart.least.min(), chart.most.max()) == (50, 90)


def test_a_noisy_device_does_not_take_the_charts_of_the_others():
    alarms = [Episode(int(at == 900), "bias", None, "", at, None, False) for at in range(1000)]
    assert [alarm.start for alarm in charted(alarms)] == [*range(MOST_CHARTS - 1), 900]


def test_the_page_draws_every_chart_offline_shows_names_as_text_and_hides_nothing(tmp_path):
    sensors, channels = SensorArray(0, 6), [MARKUP, *(f"c{at}" for at in range(5))]
    Registry(tmp_path / "models").add(fitted(sensors.sample(2000), channels=channels))
    values = sensors.sample(3000)
    values[1500:1560, 0] += 4
    values[2500, 3] += 15
    table = pl.from_numpy(values, channels).with_columns(time=later(values, every=1).time, device=pl.lit("<b>pump"))
    table.write_parquet(tmp_path / "later.parquet")
    run_command("report", "later.parquet", "--out", "report.html", "--timezone", "+05:30", cwd=tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 300_000
    assert sorted(path.name for path in tmp_path.iterdir()) == ["later.parquet", "models", "report.html"]
    with browser_page(viewport={"width": 380, "height": 800}) as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("#verdict h2")).to_contain_text("Deploy it")
        expect(page.locator("header")).to_contain_text("2026-03-11 13:30:00")
        expect(page.locator(".alarm summary")).to_contain_text(f"<b>pump: {MARKUP} reads")
        expect(page.locator(".alarm canvas")).to_have_count(2)
        expect(page.locator("#advisories p")).to_be_hidden()
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator("#advisories p").is_visible()
        assert page.locator("canvas").count() == 7
        assert page.locator("#sensors tbody tr").count() == 6
        assert page.evaluate(
            "[...document.querySelectorAll('td')].every((td) => td.getBoundingClientRect().right < 380)"
        )
        assert page.locator("img, b").count() == 0
        assert (page.errors, len(page.requests)) == ([], 1)


def test_one_score_a_constant_channel_gaps_and_no_times_still_give_a_report(tmp_path, array):
    values = array.sample(1030)[:, :5]
    values[:, 3] = 7
    Registry(tmp_path / "models").add(fitted(values[:1000], components=1))
    values[1000:, 2] = values[1010] = np.nan
    pl.from_numpy(values[1000:], [f"ch0{at + 1}" for at in range(5)]).write_csv(tmp_path / "short.csv")
    result = run_command("report", "short.csv", "--out", "report.html", cwd=tmp_path)
    assert "No fault could be tried" in result.stdout
    assert "Warning" not in result.stderr
    page_and_data = (tmp_path / "report.html").read_text().partition("const CHARTS")
    assert not re.search(r"\b(nan|NaN|inf|Infinity)\b", page_and_data[0] + page_and_data[2].splitlines()[0])


@pytest.mark.parametrize(("out", "complaint"), [("few.csv", "End it in .html"), ("r.html", "has 5 readings")])
def test_mistakes_are_explained_and_write_nothing(tmp_path, model, array, out, complaint):
    Registry(tmp_path / "models").add(model)
    pl.from_numpy(array.sample(5), model.channels).write_csv(tmp_path / "few.csv")
    assert complaint in run_command("report", "few.csv", "--out", out, cwd=tmp_path, status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["few.csv", "models"]
