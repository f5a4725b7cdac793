"""`report`: its figures, its verdict, and the page in Chromium."""

import re

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from gateway.detect.settings import DetectionSettings
from gateway.offline.report.backtest import backtest
from gateway.offline.report.later import Later, later_rows
from gateway.offline.report.trials import Tally, Trials, inject
from gateway.offline.report.uplink import costs
from gateway.offline.report.verdict import alarm_rate, judge
from gateway.offline.score import Scorer
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, Readings
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.wire.frames.codec import FrameEncoder
from tests.support.browser import browser_page
from tests.support.command import run_command
from tests.support.data import START, fitted, readings_of

SETTINGS = DetectionSettings()
MARKUP = "</script><img src=x>{{ 7 * 7 }}"


def quietly(_share):
    pass


def later(values, devices=1, every=60):
    """A day after the training of `fitted`, and `every` seconds apart."""
    dealt = readings_of(values, devices)
    return Readings(dealt.names, dealt.device, START + 86_400 * SECOND + (dealt.time - START) * every, values)


def verdict(model, readings):
    test, trials = backtest(model, SETTINGS, readings, quietly), inject(model, SETTINGS, readings, quietly)
    return judge(model, Later(readings), test, trials, timed=True)


def test_the_backtest_agrees_with_score_and_counts_only_the_time_watched(model, array):
    values = array.sample(2 * 1442)
    values[600:900:2, 4] += 4
    values[2001::2, 7] += 4
    readings = later(values, devices=2)
    readings.time[1000:] += 30 * 86_400 * SECOND
    test, scored = backtest(model, SETTINGS, readings, quietly), Scorer(model, SETTINGS, timed=True).score(readings)
    assert test.in_alarm.tolist() == scored["alarm"].cast(bool).to_list()
    assert [(each.device, each.end is None) for each in test.alarms] == [(0, False), (1, True)]
    assert alarm_rate(test, timed=True) == (pytest.approx(1, abs=0.01), "a day for each device")
    rebuilt = model.pca.reconstruct(model.pca.project(values).scores)
    np.testing.assert_allclose(test.error, np.sqrt(((values - rebuilt) ** 2).mean(axis=0)))


def test_a_model_that_suits_the_data_is_trusted(model, array):
    assert {point.tone for point in verdict(model, later(array.sample(2000)))} == {"good"}


def test_a_model_that_is_mostly_in_alarm_is_not_trusted_and_gets_no_credit_for_catches(model, array):
    values = array.sample(2000)
    values[100:, 4] += 4
    headline, alarms, catches, *_ = verdict(model, later(values))
    assert headline.tone == alarms.tone == "bad"
    assert catches.text.startswith("No fault could be tried")


def test_a_quiet_model_is_not_trusted_if_it_misses_faults(model, array):
    readings = later(array.sample(2000))
    blind = Trials(window=250, places=40, tallies=[Tally("Bias", delays=[3] * 10)])
    headline, alarms, catches, *_ = judge(
        model, Later(readings), backtest(model, SETTINGS, readings, quietly), blind, True
    )
    assert (headline.tone, alarms.tone, catches.tone) == ("bad", "good", "bad")


def test_scores_that_hold_most_of_the_variance_but_few_of_the_channels_get_a_warning(array):
    values = np.hstack([array.sample(4000), np.random.default_rng(0).normal(size=(4000, 16))])
    model = fitted(values[:2000])
    assert model.pca.explained[:3].sum() > 0.95
    headline, _, _, scores, _ = verdict(model, later(values[2000:]))
    assert headline.tone == scores.tone == "warn"


def test_large_faults_are_caught_sooner_than_small_ones_and_named(model, array):
    trials = inject(model, SETTINGS, later(array.sample(3000), devices=3), quietly)
    large, _, small, *_ = trials.tallies
    assert trials.places == len(large.delays) == large.named == 39
    assert np.median(large.delays) < np.median(small.delays)


def test_a_stopped_device_neither_spoils_the_fit_nor_hides_injected_faults(model, array):
    values, settings = array.sample(3000), DetectionSettings(running="ch01 > -50")
    values[1000:2000] = -99
    test, trials = backtest(model, settings, later(values), quietly), inject(model, settings, later(values), quietly)
    assert test.over_limit < 0.03
    assert test.watched == pytest.approx(2000 * 60, rel=0.01)
    np.testing.assert_allclose(test.error, model.pca.residual_sd, rtol=0.1)
    assert len(trials.tallies[0].delays) == trials.places == 40


def test_training_rows_are_left_out_or_else_the_report_says_that_they_flatter(model):
    values = SensorArray(seed=0).sample(2500)
    by_content = later_rows(model, readings_of(values), timed=False)
    assert (by_content.left_out, by_content.doubt, len(by_content.readings)) == (2000, "", 500)
    assert later_rows(model, readings_of(values.round(2)), timed=True).left_out == 2000
    assert later_rows(model, later(values + 1), timed=True).left_out == 0
    assert "fitted on" in later_rows(model, readings_of(values[:2000]), timed=False).doubt


def test_the_expected_bytes_are_those_of_framing_every_reading(model, array):
    readings, encoder = readings_of(array.sample(6000), devices=20), FrameEncoder(model, "packed")
    frames = [readings.take(slice(start, start + 200)) for start in range(0, 6000, 200)]
    sent = sum(len(encoder.encode(each, model.pca.project(each.values).scores, 0, 0)) for each in frames)
    assert costs(model, encoder, Settings(flush=10), readings)[1].bytes == pytest.approx(sent / 6000, rel=0.05)


def test_the_page_draws_every_chart_offline_and_shows_names_as_text(tmp_path, array):
    channels = [MARKUP, *(f"c{at}" for at in range(15))]
    Registry(tmp_path / "models").add(fitted(array.sample(2000), channels=channels))
    values = array.sample(20_000)
    values[9000:9500, 0] += 4
    table = pl.from_numpy(values, channels).with_columns(time=later(values).time, device=pl.lit("<b>pump"))
    table.write_parquet(tmp_path / "later.parquet")
    run_command("report", "later.parquet", "--out", "report.html", cwd=tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 100_000
    with browser_page() as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("#verdict h2")).to_have_text("This model does well on this data.")
        expect(page.locator("#backtest td.wraps").first).to_contain_text(f"<b>pump: {MARKUP} reads")
        expect(page.locator(".chart svg")).to_have_count(5)
        expect(page.locator("#q .spans rect")).to_have_count(1)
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
    assert not result.stderr
    assert not re.search(r"\b(nan|NaN|inf)\b", (tmp_path / "report.html").read_text())


@pytest.mark.parametrize(("out", "complaint"), [("few.csv", "End it in .html"), ("r.html", "has 5 readings")])
def test_mistakes_are_explained_and_write_nothing(tmp_path, model, array, out, complaint):
    Registry(tmp_path / "models").add(model)
    pl.from_numpy(array.sample(5), model.channels).write_csv(tmp_path / "few.csv")
    assert complaint in run_command("report", "few.csv", "--out", out, cwd=tmp_path, status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["few.csv", "models"]
