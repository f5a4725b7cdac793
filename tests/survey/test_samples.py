"""Each sample is read rightly by the settings that `inspect` drafts, and `run` objects to settings that misread it."""

import json
import random
import re
import tomllib

import pytest

from gateway.errors import UserError
from gateway.records import rfc3339
from gateway.survey.census import Census, survey
from gateway.survey.doubts import LayoutWatch
from gateway.survey.examples import Heard
from gateway.survey.outputs import as_toml, print_census
from gateway.wire.payloads.settings import PayloadSettings
from tests.support.payloads import ARRIVAL, SAMPLES, SETTINGS, assert_sample_rows, batch, sample_messages, sample_rows

DRAFTED = [name for name in SAMPLES if name not in SETTINGS]


def heard(messages, start=ARRIVAL):
    encoded = ((topic, each if isinstance(each, bytes) else json.dumps(each).encode()) for topic, each in messages)
    return [Heard(start + at * 1000, False, topic.encode(), payload) for at, (topic, payload) in enumerate(encoded)]


def heard_sample(name):
    first = sample_rows(name)[0][0]
    return heard(sample_messages(name), first * 1000 if first else ARRIVAL)


def inspected(messages, **stated):
    drafted, _ = survey(messages, PayloadSettings(topic="#", **stated))
    settings = PayloadSettings(**tomllib.loads(as_toml(drafted)))
    settings.pattern.refuse_loop("gateway")
    return Census(messages, settings)


@pytest.mark.parametrize("name", DRAFTED)
def test_the_draft_reads_a_sample(name):
    census = inspected(heard_sample(name))
    assert_sample_rows(name, census.readings(), list(census.channels))
    assert not census.rejections


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("hexadecimal_text", "hexadecimal text: /iolinkmaster/port[1]/iolinkdevice/pdin ('01A3', '01E0', '01A4')"),
        ("numbered_keys", "does not reach: uptime."),
        ("states_are_no_devices", "not numbers: mode ('auto', 'hand')"),
        ("opcua_pubsub", "Ignored 1 (keep_alive)"),
        ("devices_as_keys", "device Pump 0 Pump 1 Pump 0 Pump 1 date"),
        ("devices_as_keys", "time (UTC) 08:42:00 08:42:00 08:42:10 08:42:10 flow 41.88 42.2 48.03 43.16"),
    ],
)
def test_the_summary_shows_the_first_readings_and_what_is_left_out(capsys, name, said):
    print_census(inspected(heard_sample(name)), 1, 1)
    assert said in " ".join(capsys.readouterr().out.split())


def noisy():
    return {"flow": round(random.gauss(41, 3), 2), "temp": round(random.gauss(58, 1), 2)}


@pytest.mark.parametrize(
    ("document", "outcomes"),
    [
        (lambda n: {"k": 4 + n % 2, **noisy()}, [["4", "5"], ["p1"]]),
        (lambda n: {"motor": noisy(), "fan": noisy()}, [["motor", "fan"], ["p1"]]),
        (lambda n: {"time": f"03/04/2021 08:00:{n:02}", **noisy()}, [["2021-04-03"], ["2021-03-04"]]),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused_with_the_settings_for_each(document, outcomes):
    random.seed(0)
    messages = heard([("plant/p1", document(n)) for n in range(12)])
    with pytest.raises(UserError, match="do not show whether") as refusal:
        inspected(messages)
    choices = [tomllib.loads(line) for line in str(refusal.value).splitlines() if "mapping = " in line]
    for choice, expected in zip(choices, outcomes, strict=True):
        readings = inspected(messages, **choice).readings()
        assert expected in (readings.names, [rfc3339(int(readings.time[0]))[:10]])


def doubt_about(messages, **settings):
    watch = LayoutWatch(PayloadSettings(**settings))
    watch.hear(batch(messages), ARRIVAL)
    return watch.doubt()


@pytest.mark.parametrize(
    "name",
    [
        *("devices_as_keys", "device_in_a_field", "numeric_id", "list_of_devices", "one_tag_a_message"),
        *("own_quality_marks", "probes_by_id", "hexadecimal_text", "quality_beside_each_value", "untimed_turns"),
        *("opcua_status", "influx_probes", "senml_two_devices"),
    ],
)
def test_run_objects_to_default_settings_that_misread_and_not_to_its_own_advice(name):
    messages = [("sensors/p1/readings", payload) for _, payload in sample_messages(name)]
    settings = {
        "format": form if (form := name.partition("_")[0]) in ("influx", "senml") else "json",
        "timezone": "UTC",
    }
    doubt = doubt_about(messages, **settings)
    assert doubt.certain
    advice = tomllib.loads(re.search(r"(mapping = \{.*\}|topic = \S+)", doubt.text)[0])
    assert doubt_about(messages, **settings | advice) is None


@pytest.mark.parametrize("name", ["states_are_no_devices", "phases_are_no_devices", "flat", "strings_nulls"])
def test_run_has_no_doubt_about_one_plain_device(name):
    payloads = [payload for _, payload in sample_messages(name)]
    assert doubt_about([("sensors/p1/readings", payloads[n % len(payloads)]) for n in range(8)]) is None


def test_run_notices_a_second_device_that_comes_to_share_a_topic():
    watch, both = LayoutWatch(PayloadSettings(topic="#")), sample_messages("device_in_a_field")
    watch.hear(batch(both[::2] * 20), ARRIVAL)
    assert watch.doubt() is None
    watch.hear(batch(both), ARRIVAL + 3600 * 10**6)
    assert "'pump0', 'pump1'" in watch.doubt().text


def test_parts_with_names_of_their_own_keep_their_keys():
    parts = {"modem": {"id": "a7", "rssi": -70}, "pump": {"id": "p1", "flow": 41.5, "temp": 58.1}}
    assert list(inspected(heard([("plant/p1", parts)] * 8)).channels) == ["modem.rssi", "pump.flow", "pump.temp"]
