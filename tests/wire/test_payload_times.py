"""Readings get the right time from local clocks, and the time of arrival from clocks that are not set."""

import json
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from gateway.records import SECOND
from tests.support.payloads import ARRIVAL, batch, decoder_for, read

MINUTE = 60 * SECOND
CHANGE = int(datetime(2026, 10, 25, 1, tzinfo=UTC).timestamp()) * SECOND  # 03:00 becomes 02:00 in Berlin
FORMS = {
    "plain": ({}, "sensors/{}/readings", lambda stamp: {"ts": stamp, "a": 1, "b": 2}),
    "sensor": ({"topic": "p/{device}/{channel}"}, "p/{}/a", lambda stamp: {"ts": stamp, "value": 1}),
    "records": (
        {"mapping": {"tag": "n", "value": "v"}},
        "sensors/{}/readings",
        lambda stamp: [{"n": "a", "v": 1, "ts": stamp}],
    ),
}


def times_read(form, sent, **settings):
    """`sent` has a device, a stamp and an arrival for each message. Returns the times, and the unset clocks."""
    own, topic, document = FORMS[form]
    decoder, times, unset = decoder_for(["a", "b"], **own, **settings), [], 0
    for device, stamp, arrival in sent:
        contents = decoder.decode(batch([(topic.format(device), json.dumps(document(stamp)))]), arrival)
        assert contents.rejections == []
        times += [each[1] for each in contents.updates] if contents.updates else contents.readings.time.tolist()
        unset += contents.unset_clocks
    return times, unset


def local(time):
    return datetime.fromtimestamp(time // SECOND, ZoneInfo("Europe/Berlin")).strftime("%Y-%m-%d %H:%M:%S")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("step", [1, 30])
@pytest.mark.parametrize(
    "arrival",
    [lambda time: time + SECOND, lambda time: max(time, CHANGE + 40 * MINUTE), lambda _: CHANGE + 10**5 * MINUTE],
    ids=["live", "after an outage", "replayed"],
)
def test_local_times_are_right_across_the_autumn_change(form, step, arrival):
    times = range(CHANGE - 90 * MINUTE, CHANGE + 90 * MINUTE, step * MINUTE)
    sent = [(device, local(time), arrival(time)) for time in times for device in "pq"]
    assert times_read(form, sent, timezone="Europe/Berlin")[0] == [time for time in times for _ in "pq"]


@pytest.mark.parametrize("minutes", [[-120, -60, 0, 60], [20, 21], [-30, -29, -31, -28]], ids=str)
def test_the_repeated_hour_is_right_for_an_hourly_device_a_new_one_and_a_late_message(minutes):
    times = [CHANGE + each * MINUTE for each in minutes]
    assert times_read("plain", [("p", local(time), time) for time in times], timezone="Europe/Berlin")[0] == times


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo", "-05:00"])
@pytest.mark.parametrize(
    "stamp",
    [0, 41, -3600, "1970-01-01T00:00:41", "1970-01-01T00:00:41+08:00", "2000-01-01 00:10:00", "0001-01-01T00:00:00Z"],
)
def test_a_clock_that_is_not_set_gives_way_to_the_arrival_and_is_counted(form, zone, stamp):
    times, unset = times_read(form, [("p", stamp, ARRIVAL)] * 2, timezone=zone)
    assert ([time // SECOND for time in times], unset) == ([ARRIVAL // SECOND] * 2, 2)


@pytest.mark.parametrize("year", [1995, 2001, 2014])
def test_old_times_stay_as_they_are(year):
    time = int(datetime(year, 6, 1, tzinfo=UTC).timestamp())
    assert times_read("plain", [("p", time, ARRIVAL)]) == ([time * SECOND], 0)


def test_a_time_may_be_split_over_fields_and_written_in_any_stated_form():
    mapping = {"time": ["day", "clock"], "time_format": "%d.%m.%Y %I:%M %p"}
    message = "sensors/p/readings", '{"day": "10.03.2026", "clock": "1:05 PM", "a": 1}'
    readings, _ = read([message], ["a", "b"], mapping=mapping, timezone="+01:00")
    assert readings.time.tolist() == [datetime(2026, 3, 10, 12, 5, tzinfo=UTC).timestamp() * SECOND]
