"""The live page, in Chromium."""

import csv
import json
import re
import shlex
from datetime import datetime

import numpy as np
import pytest
from playwright.sync_api import expect
from pydantic_core import to_json

from gateway.detect.alarms import Action
from gateway.durations import DAY, MINUTE
from gateway.fitting import Training, fit_model
from gateway.offline.pump import CHANNELS, FIRST_TIME, Pumps, SlowFault
from gateway.offline.simulate import SimulatedFleet
from gateway.records import SECOND, Readings
from gateway.settings import Settings
from gateway.store.registry import Registry
from gateway.web.live import live_document
from gateway.web.query import Query
from gateway.web.server import WebServer
from gateway.web.stats import ModelStatus
from tests.support.board import FedStats
from tests.support.browser import browser_page, chromium
from tests.support.command import run_command
from tests.support.data import START, readings_of
from tests.support.service import messages_of

MARKUP = '<img src=x onerror="alert(1)">&amp; ?a=%41 \'$(id)'
PASSWORD = "correct horse"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser_page(browser, timezone_id="UTC") as page:
        yield page


@pytest.fixture
def fleet(model, array, tmp_path):
    """A thousand healthy devices, and the real server in front of them."""
    fed = FedStats(model, 1000, tmp_path)
    fed.commit(array.sample(3000))
    fed.save_log()
    with WebServer(Settings(http="127.0.0.1:0", state=tmp_path), fed.stats, fed.health) as web:
        fed.url = web.url
        yield fed


def drawn(page, name):
    """The columns that a chart has drawn, by their names in its legend. The times are under "x"."""
    chart = page.get_by_role("img", name=name)
    expect(chart.locator("canvas")).to_be_visible()
    labels, data = chart.evaluate("({chart}) => [chart.series.map((series) => series.label), chart.data]")
    return dict(zip(["x", *labels[1:]], np.array(data, float), strict=True))


def test_the_page_follows_a_fault_from_the_broker_until_the_gateway_is_gone(page, broker, start_service, array):
    service = start_service("--broker", broker.url, "--flush", 0.1)
    page.goto(service.url)
    expect(page.locator("#notices")).to_contain_text("Waiting for readings")

    dealt = readings_of(array.sample(400), devices=2)
    dealt.values[201::2, 4] += 5
    messages = messages_of(Readings(["pump1", MARKUP], dealt.device, dealt.time, dealt.values))
    sensors = broker.client()
    sensors.publish_all(messages[:200])
    expect(page.locator("#devices .pill")).to_have_text(["normal", "normal"])
    page.get_by_role("link", name="pump1").click()
    expect(page.locator("#detail h2")).to_have_text("pump1")

    sensors.publish_all(messages[200:])
    alarm = page.locator("#active a").first
    expect(alarm).to_contain_text(re.compile(rf"{re.escape(MARKUP)}: ch05 is [\d.]+ above expected"))
    expect(page.locator("#devices .name")).to_have_text([MARKUP, "pump1"])
    expect(page.locator("#saved strong")).to_contain_text("%")
    alarm.click()
    expect(page.locator("#detail h2")).to_have_text(MARKUP)
    expect(page.locator("#channel")).to_have_value("ch05")
    assert drawn(page, "ch05, measured minus expected")["measured minus expected"][-20:-5].mean() == pytest.approx(
        5, 0.2
    )
    page.get_by_text("Q and T²").click()
    assert np.nanmax(drawn(page, "Q over its limit")["Q over its limit"]) > 1

    # With no password it shows a command, which works as it stands whatever the device is called.
    page.get_by_role("button", name="Shelve").click()
    expect(page.get_by_role("button", name="Confirm")).to_be_hidden()
    program, *arguments = shlex.split(page.locator("#command").inner_text())
    assert (program, arguments[:6]) == ("pca-gateway", ["shelve", MARKUP, "--for", "8h", "--channel", "ch05"])
    run_command(*arguments)
    expect(page.locator("#active a").first).to_contain_text("shelved")
    assert page.locator("img").count() == 0
    assert not page.errors
    assert all(url.startswith(service.url) for url in page.requests)

    service.kill()
    expect(page.locator("#notices")).to_contain_text("The gateway is not answering")
    expect(page.locator("#condition")).to_have_text("not answering")


def test_a_month_of_a_pump_and_its_past_alarm_outlast_a_restart(page, broker, start_service, tmp_path):
    bearing = SlowFault("bearing", start=34 * DAY, growth=1)
    pump = SimulatedFleet(Pumps(1, 10 * MINUTE, 5, [bearing]).sample, 1, 10 * MINUTE, FIRST_TIME, [], 5)
    training = Training(pump.next(14 * 144), CHANNELS, "test", timed=True)
    Registry(tmp_path / "models").add(fit_model(training, "pump", 1, START).model)
    month = pump.next(30 * 144)
    day = (month.time - month.time[0]) / SECOND / DAY
    month.values[(day > 8) & (day < 9), CHANNELS.index("winding")] = 50
    month = month.take((day < 3) | (day >= 5))
    service = start_service("--broker", broker.url, "--unit", "winding=°C")
    broker.client().publish_all(messages_of(month))
    service.reaches("readings_scored_total", len(month))
    service.stop()
    (tmp_path / "password").write_text(f"{PASSWORD}\n")
    service.start("--operator-password-file", "password")

    page.goto(f"{service.url}/#device=sim01&channel=inboard_bearing&last={30 * DAY}")
    trend = drawn(page, "inboard_bearing, measured minus expected")
    day, difference = (trend["x"] - month.time[0] / SECOND) / DAY, trend["measured minus expected"]
    assert np.nanmax(np.abs(difference[(day > 10) & (day < 20)])) < 1.5
    assert np.nanmax(difference[day > 27]) > 4
    values = drawn(page, "inboard_bearing, measured and expected")
    assert np.isnan(values["measured"]).tolist() == ((day > 3) & (day < 5)).tolist()
    assert np.isnan(values["measured"]).any()
    hottest = month.values[:, CHANNELS.index("inboard_bearing")].max()
    assert np.nanmax(values["lowest to highest"]) == pytest.approx(hottest, abs=0.02)

    row = page.locator("#past a", has_text="winding is stuck at 50 °C")
    expect(row).to_contain_text(re.compile(r"Jan 2026.*lasted \d+ h · back to normal · not ack"))
    row.click()
    expect(page.locator("#entries p")).to_contain_text(["Raised", "Cleared"])
    logged = json.loads(run_command("alarms", "--json", cwd=tmp_path).stdout)
    first = next(each for each in logged if each["kind"] == "stuck")
    raised, cleared = (datetime.fromisoformat(first[key]).timestamp() for key in ("raised", "cleared"))
    assert page.url.endswith(f"#alarm={first['id']}")
    times = drawn(page, "winding, measured and expected")["x"]
    assert raised - 2 * DAY < times[0] < raised - DAY / 2 < cleared + DAY / 2 < times[-1] < cleared + 2 * DAY
    assert page.evaluate("values.spec.spans") == [{"from": raised, "to": cleared, "look": "alarmed"}]
    assert page.evaluate("values.spec.unit") == "°C"

    page.get_by_role("button", name="Acknowledge").click()
    page.get_by_label("Your name").fill("Ann")
    page.get_by_label("Note").fill("Greased")
    page.get_by_label("Operator's password").fill("wrong horse")
    page.get_by_role("button", name="Confirm").click()
    expect(page.get_by_role("alert")).to_contain_text("The password is wrong")
    page.get_by_label("Operator's password").fill(PASSWORD)
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#entries")).to_contain_text("Acknowledged by Ann (page, 127.0.0.1): Greased")
    expect(row).not_to_contain_text("not acknowledged")
    page.locator("#devices a").click()
    expect(page.locator("#fault")).to_be_hidden()
    for button, outcome in (
        ("This is normal", "is its baseline"),
        ("Shelve", "are shelved"),
        ("End a shelf", "no longer"),
    ):
        page.get_by_role("button", name=button).click()
        page.get_by_role("button", name="Confirm").click()
        expect(page.locator("#done")).to_contain_text(outcome)
    assert service.log.count("Maintenance by 'Ann (page, 127.0.0.1)'") == 4
    assert "a wrong password from 127.0.0.1" in service.log
    assert "horse" not in service.log

    expect(page.locator("#past a", has_text="inboard_bearing was")).to_contain_text("taken as normal")

    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert {row["id"]: row["note"] for row in rows}[first["id"]] == "Greased"


def test_any_of_a_thousand_devices_can_be_found_and_linked_to_on_a_phone(page, fleet):
    fleet.alarm("sim777", size="9.6 °C above expected, rising 0.8 a day")
    fleet.save_log()
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{fleet.url}/#device=sim500")
    expect(page.locator("#detail h2")).to_have_text("sim500")
    expect(page.locator("#values")).to_be_in_viewport()
    expect(page.locator("#active a")).to_contain_text("sim777: ch05 is 9.6 °C above expected, rising 0.8 a day.")
    expect(page.locator("#fleet .head .note")).to_have_text("the worst 50 of 1,000")
    expect(page.locator("#devices .name").first).to_have_text("sim777")
    page.get_by_label("Find a device").fill("SIM999")
    expect(page.locator("#devices .name")).to_have_text(["sim999"])
    expect(page.locator("#alarms .head .note")).to_have_text("1 active")
    assert "find=SIM999" in page.url

    for channel in ("ch09", "ch02"):
        page.get_by_label("Channel", exact=True).select_option(channel)
        expect(page.get_by_role("img", name=f"{channel}, measured and expected")).to_be_visible()
    page.get_by_label("Channel", exact=True).focus()
    page.go_back()
    expect(page.get_by_role("img", name="ch09, measured and expected")).to_be_visible()
    expect(page.locator("#channel")).to_have_value("ch09")
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    box = page.locator("#values .u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.75, box["y"] + 20, steps=3)
    page.mouse.up()
    expect(page).to_have_url(re.compile(r"device=sim500.*channel=ch09.*from=2026-03-10T07%3A52.*to=2026-03-10T07%3A56"))
    expect(page.locator("#period")).to_contain_text("No readings in this time")

    for link, text in (("device=nobody", "no device “nobody”"), ("alarm=1234", "no alarm “1234”")):
        page.goto(f"{fleet.url}/#{link}")
        expect(page.locator("#missing")).to_contain_text(text)
        expect(page.locator("#detail h2")).to_be_hidden()
    assert not page.errors


def test_a_flood_is_one_row_and_the_view_stays_with_an_alarm_that_clears(page, fleet):
    fleet.alarm("sim01")
    escalation = fleet.alarm("sim01", severity="critical")
    for name in fleet.names[100:]:
        fleet.alarm(name, "silent", condition="silent")
    fleet.alarm("sim02", "stuck", shelved=True)
    fleet.save_log()
    page.goto(fleet.url)
    expect(page.locator("#active .message")).to_contain_text(
        ["sim01: ch05", "900 alarms on 900 devices: silent", "sim02"]
    )
    expect(page.locator("#census strong")).to_have_text("901 of 1,000 in alarm")
    expect(page.locator("#alarms .head .note")).to_have_text("902 active")
    expect(page.locator("#active a").last).to_have_attribute("data-tone", "idle")
    expect(page.locator("#fault")).to_contain_text("critical")

    for event in (escalation, fleet.log.of("sim01")[0].raised):
        fleet.clear(event)
    fleet.save_log()
    expect(page.locator("#fault")).to_contain_text("back to normal")
    expect(page.locator("#detail h2")).to_have_text("sim01")

    page.get_by_role("link", name="900 alarms").click()
    expect(page.locator("#active a")).to_have_count(30)
    page.get_by_label("Find alarms").fill("sim999")
    expect(page.locator("#active .message")).to_have_text(["sim999: it is sending nothing."])
    expect(page.locator("#alarms .head .note")).to_have_text("901 active · 1 shown")
    assert not page.errors


def test_a_shelved_channel_and_a_forgotten_device_are_called_so(page, fleet):
    fleet.log.note("sim01", Action("shelve", "ann", 0, "ch05", until=START))
    fleet.alarm("sim01")
    first, worse = fleet.alarm("sim02"), fleet.alarm("sim02", severity="critical")
    fleet.log.note("sim02", Action("forget", "ann", 0))
    for event in (worse, first):
        fleet.clear(event)
    fleet.board.show("sim02", None)
    fleet.save_log()
    page.goto(f"{fleet.url}/#device=sim01")
    expect(page.locator("#device-condition")).to_have_text("alarm, shelved")
    expect(page.locator("#past .note")).to_contain_text("no longer watched")
    expect(page.locator("#past .message")).to_have_text("sim02: ch05 was 3 above expected when it became critical.")


def test_while_nothing_is_scored_nothing_is_green_and_the_page_says_why(page, fleet):
    stats, health, notices = fleet.stats, fleet.health, page.locator("#notices")
    page.goto(fleet.url)
    expect(page.locator("#devices [data-tone=good]")).to_have_count(50)
    health.condition, health.message = "disconnected", "The broker refuses the password."
    expect(notices).to_have_text("The broker refuses the password.")
    expect(page.locator("[data-tone=good]")).to_have_count(0)
    expect(page.locator("#census")).not_to_contain_text("normal")

    for name in fleet.names:
        fleet.board.show(name, None)
    health.condition, health.message, stats.started = "waiting", "Waiting for readings on a/+.", stats.started - 60
    expect(notices).to_contain_text("Check --topic")

    for done in (100, 200):
        stats.models = [ModelStatus("fan", learning=(done, 2000))]
        stats.count_scored(None, None)
    fleet.now += 600
    health.condition, stats.messages, stats.rejected["value"], stats.last_rejection = "learning", 240, 40, "'a/b': 1,5"
    health.notices = ["There is a new sensor."]
    expect(notices).to_contain_text("There is a new sensor.")
    expect(notices).to_contain_text("fan: 200 of 2,000 readings. About 3 hours left.")
    expect(notices).to_contain_text("Rejected: 40 of 240 messages, such as 'a/b': 1,5")
    assert not page.errors


def test_the_document_stays_small_when_a_whole_fleet_is_in_alarm(model, array):
    fed = FedStats(model, 10_000)
    fed.commit(array.sample(10_000))
    for name in fed.names:
        fed.alarm(name)
    for query in (Query(), Query(kind="bias")):
        document = live_document(fed.stats, fed.health, Settings(), query)
        assert document["active"]["alarms"] == 10_000
        assert len(to_json(document)) < 20_000
