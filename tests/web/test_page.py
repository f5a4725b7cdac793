"""The live page, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from gateway.records import Readings
from gateway.settings import Settings
from gateway.web.live import live_document
from gateway.web.server import WebServer
from tests.support.board import FedStats
from tests.support.browser import browser_page
from tests.support.data import readings_of
from tests.support.service import messages_of

MARKUP = '<img src=x onerror="alert(1)">&amp; ?a=%41'


@pytest.fixture
def page():
    with browser_page() as page:
        yield page


@pytest.fixture
def fleet(model, array):
    """A thousand healthy devices, and the real server in front of them."""
    fed = FedStats(model, 1000)
    fed.commit(array.sample(1000))
    with WebServer(Settings(http="127.0.0.1:0"), fed.stats, fed.health) as web:
        fed.url = web.url
        yield fed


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
    expect(alarm).to_contain_text(f"{MARKUP}: ch05 reads")
    expect(page.locator("#devices .name")).to_have_text([MARKUP, "pump1"])
    expect(page.locator("#saved strong")).to_contain_text("%")
    alarm.click()
    expect(page.locator("#detail h2")).to_have_text(MARKUP)
    expect(page.locator("#channel")).to_have_value("ch05")
    expect(page.locator("#q .spans rect").first).to_be_visible()
    assert page.locator("img").count() == 0
    assert not page.errors
    assert all(url.startswith(service.url) for url in page.requests)

    service.kill()
    expect(page.locator("#notices")).to_contain_text("The gateway is not answering")
    expect(page.locator("#condition")).to_have_text("not answering")


def test_any_of_a_thousand_devices_can_be_found_on_a_phone(page, fleet):
    fleet.alarm("sim777")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(fleet.url)
    expect(page.locator("#fleet .note")).to_have_text("the worst 50 of 1,000")
    expect(page.locator("#devices .name").first).to_have_text("sim777")
    page.get_by_label("Find a device").fill("SIM999")
    expect(page.locator("#devices .name")).to_have_text(["sim999"])
    page.get_by_label("Channel", exact=True).select_option("ch09")
    expect(page.get_by_role("img", name="ch09, observed and expected")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert not page.errors


def test_an_alarm_shows_its_current_size(page, fleet):
    fleet.alarm("sim07", size="9.6 °C above expected, rising 0.8 a day")
    page.goto(fleet.url)
    expect(page.locator("#active a")).to_contain_text("Now 9.6 °C above expected, rising 0.8 a day.")


def test_nothing_is_green_while_nothing_is_scored(page, fleet):
    page.goto(fleet.url)
    expect(page.locator("#devices [data-tone=good]")).to_have_count(50)
    fleet.health.condition, fleet.health.message = "disconnected", "The broker refuses the password."
    fleet.show("new", "learning", "")
    expect(page.locator("#notices")).to_have_text("The broker refuses the password.")
    expect(page.locator("[data-tone=good]")).to_have_count(0)
    expect(page.locator("#detail .note")).to_have_text("nothing scored yet")
    assert not page.errors


def test_the_document_stays_small_when_a_whole_fleet_is_in_alarm(model, array):
    fed = FedStats(model, 10_000)
    fed.commit(array.sample(10_000))
    for name in fed.names:
        fed.alarm(name)
    document = live_document(fed.stats, fed.health, "gateway", {})
    assert json.loads(document)["active_count"] == 10_000
    assert len(document) < 20_000
