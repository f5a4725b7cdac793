"""The weeks of docs/fleet.md, compressed. Each begins with a gateway of its own."""

import json

import numpy as np
import pytest

from gateway.records import rfc3339
from tests.support.plant import CHANNELS, Site


@pytest.fixture
def site(tmp_path, broker, start_service):
    """The models exist, and every pump is being watched."""
    site = Site(tmp_path, broker, start_service, fitted=True)
    site.run(800)
    site.service.reaches("devices", 9, condition="normal")
    return site


def test_learning_shows_its_progress_and_survives_a_crash(tmp_path, broker, start_service):
    site = Site(tmp_path, broker, start_service, fitted=False)
    site.send(400)
    site.service.until(lambda: site.status("booster").get("learned") == 0.5)
    assert site.state("feed-1")["condition"] == site.client.latest("pca/gateway/status")["condition"] == "learning"
    site.crash()
    assert "feed: learning, 1,200 of 2,400 readings" in site.command("status")
    site.run(1200)
    assert [site.registry.load(name).channels for name in site.registry.names()] == [CHANNELS] * 3  # no counter
    site.service.reaches("devices", 9, condition="normal")
    assert site.alarms() == []
    site.assert_all_came_upstream()


def test_a_pump_stops_and_starts_and_a_new_one_joins_with_no_alarm(site):
    site.plant.off.add("feed-2")
    site.plant.install("booster-4")
    site.run(50)
    site.service.until(
        lambda: [site.state(p).get("condition") for p in ("feed-2", "booster-4")] == ["stopped", "learning"]
    )
    site.plant.off.clear()
    site.run(700)
    site.service.reaches("devices", 10, condition="normal")
    assert site.alarms() == []
    site.assert_all_came_upstream()


def test_a_failed_sensor_is_replaced_by_one_with_another_offset(site):
    offsets = site.plant.offsets
    offsets["feed-1"][4] += 3
    site.run(100)
    assert site.alarms() == [("feed-1", "bias")]
    assert "feed-1 (feed@v1): alarm" in site.command("status")
    site.command("shelve", "feed-1", "--for", "8h")
    whole = offsets["feed-1"].copy()
    offsets["feed-1"][6] = np.nan  # unplugged during the work
    site.crash()
    site.run(100)
    assert ("feed-1", "missing") not in site.alarms()
    offsets["feed-1"] = whole - 5 * np.eye(8)[4]
    site.run(100)
    site.command("rebaseline", "feed-1", "--channel", "ch05")
    site.crash()
    site.command("shelve", "feed-1", "--for", "0")
    site.run(300)
    assert (site.state("feed-1")["condition"], site.state("feed-1")["alarms"]) == ("normal", [])
    assert [pump for pump, _ in site.alarms()] == ["feed-1"] * 2
    site.assert_all_came_upstream()


def test_a_moderate_change_of_season_raises_no_alarm(site):
    site.run(2000, season=1.5)
    site.run(1500)
    assert site.alarms() == []


@pytest.mark.timeout(400)
def test_when_the_season_turns_the_gateway_fits_a_candidate_and_a_person_promotes_it(site):
    service = site.service
    site.run(2000, season=1.5)
    site.run(3000)
    service.until(lambda: site.status("cooling")["candidate"] == "cooling@v2")
    assert (site.status("cooling")["stale"], site.status("feed")["stale"]) == (True, False)
    site.run(100)
    service.until(lambda: service.metric("shadow_reading_bytes", version="cooling@v2"))
    active, candidate = json.loads(site.command("status", "--json"))["models"][1]["shadow"]
    assert candidate["over_limit"] < active["over_limit"] / 5
    assert candidate["error"] < 0.7 * active["error"]
    # This season stays mostly within the bounds, so it costs the old model hardly a byte.
    assert 0.8 < candidate["bytes_per_reading"] / active["bytes_per_reading"] < 1.15
    site.command("rebaseline", "cooling-*")  # accepts whatever the season has raised
    site.run(1)
    before = site.alarms()
    site.command("models", "promote", "cooling", "v2")
    service.until(lambda: site.status("cooling")["model"] == "cooling@v2")
    site.run(700)
    assert site.alarms() == before
    assert not site.status("cooling")["stale"]
    site.assert_all_came_upstream()


@pytest.mark.parametrize("config", [["--config", "gateway.toml"], []], ids=["with the settings", "without them"])
def test_the_history_serves_a_refit_that_leaves_days_out_and_keeps_the_running_condition(site, config):
    began = site.plant.now
    site.run(300)
    without = f"{rfc3339(began)}..{rfc3339(site.plant.now)}"
    site.run(100)
    assert "The history has 3,600 readings" in site.command(
        "fit", "state", "--name", "feed", "--without", without, *config
    )
    origin = site.registry.load("feed@v2").fitted_on
    assert (origin.rows + origin.rows_set_aside, origin.running, origin.settle) == (2700, "speed > 500", 1000)
