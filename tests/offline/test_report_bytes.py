"""The bytes that `report` foretells, against those that the service sends."""

import time

import numpy as np
import pytest

from gateway.durations import DAY, HOUR
from gateway.engine.framing import Framer, Scored
from gateway.offline.report.advice import byte_advice
from gateway.offline.report.backtest import Setup, backtest
from gateway.offline.report.uplink import encoder_of, framed_cost, plain_costs
from gateway.records import SECOND, Readings
from gateway.settings import Settings
from tests.support.command import until
from tests.support.data import START
from tests.support.recording import recording_of
from tests.support.service import messages_of
from tests.support.watch import pump_model, pump_values, spaced

NO_ALARMS = np.zeros(0, np.int64)
HASTE = 1200  # the service is given the readings, and its wait of 300 s, so many times faster


def plant(array, periods, seconds, days=1):
    """Devices that report at these periods, for so many seconds of each day."""
    stamps = [
        (DAY * np.arange(days)[:, None] + np.arange(at / 7, seconds, each)).ravel() for at, each in enumerate(periods)
    ]
    device, stamps = np.repeat(np.arange(len(periods)), list(map(len, stamps))), np.concatenate(stamps)
    order, names = np.argsort(stamps), [f"pump{at}" for at in range(len(periods))]
    return Readings(
        names, device[order], START + np.round(stamps[order] * SECOND).astype(int), array.sample(len(order))
    )


def sent_by(service, sensors, readings):
    """The bytes of its frames. A night is skipped, once nothing waits in the service."""
    before, count = service.metric("frame_sent_bytes_total"), service.metric("readings_sent_total")
    nights = np.flatnonzero(np.diff(readings.time) > HOUR * SECOND) + 1
    for rows in np.split(np.arange(len(readings)), nights):
        shift, began = readings.take(rows), time.monotonic()
        due = (shift.time - shift.time[0]) / SECOND / HASTE
        for (topic, payload), second in zip(messages_of(shift), due, strict=True):
            time.sleep(max(began + second - time.monotonic(), 0))
            sensors.paho.publish(topic, payload, 1)
        count += len(rows)
        until(lambda count=count: service.metric("readings_sent_total") == count)
    return service.metric("frame_sent_bytes_total") - before


@pytest.mark.parametrize(
    ("periods", "seconds", "days", "month"),
    [([7, 7], 1100, 3, 10), ([4, 130, 130, 170, 170, 410], 2900, 1, 30 * DAY / 2900)],
    ids=["shift work", "mixed rates"],
)
def test_bytes_a_month_are_within_a_tenth_of_the_services(
    broker, start_service, model, array, periods, seconds, days, month
):
    readings = plant(array, periods, seconds, days)
    service = start_service("--broker", broker.url, "--flush", Settings().longest_wait / HASTE)
    sent = sent_by(service, broker.client(), readings)
    foretold = framed_cost(model, Settings(), recording_of(readings), NO_ALARMS)
    assert foretold.monthly == pytest.approx(month * sent, rel=0.1)


def test_a_sample_of_frames_gives_what_all_of_them_would(model, array, monkeypatch):
    # By day many devices fill the frames, and by night one sends a reading at a time.
    recording = recording_of(
        Readings.concatenate([plant(array, [400], DAY, 2), plant(array, [400, 9, 9], 3 * HOUR, 2)])
    )
    sampled = framed_cost(model, Settings(), recording, NO_ALARMS)
    monkeypatch.setattr("gateway.offline.report.uplink._FRAMES", 10**6)
    assert sampled.monthly == pytest.approx(framed_cost(model, Settings(), recording, NO_ALARMS).monthly, rel=0.03)


def test_a_pump_that_rests_costs_what_one_framer_makes_of_all_its_readings():
    model, readings = pump_model(), spaced(pump_values(0.5), 60)
    framer, encoder, projection = Framer(0), encoder_of(model, Settings()), model.pca.project(readings.values)
    scored, sent = Scored(readings, projection.scores, projection.q, projection.t2), 0
    for start in range(0, len(readings), 2):
        framer.add(scored.take(slice(start, start + 2)))
        sent += sum(len(payload) for payload, _ in framer.take(encoder, 1, everything=True))
    foretold = framed_cost(model, Settings(flush=90), recording_of(readings), NO_ALARMS)
    assert foretold.each == pytest.approx(sent / len(readings), rel=0.015)


def test_a_working_week_is_followed_by_its_weekend(model, array):
    readings = plant(array, [3600], 8 * HOUR, 12)
    readings = readings.take((readings.time - START) // (DAY * SECOND) % 7 < 5)
    assert framed_cost(model, Settings(), recording_of(readings), NO_ALARMS).readings == pytest.approx(80 * 30 / 14)


def test_an_alarm_ends_a_frame_unless_flush_is_set(model, array):
    readings = plant(array, [7], 280)
    recording, alarms = recording_of(readings), readings.time[[10]]
    frames = [framed_cost(model, each, recording, alarms) for each in (Settings(), Settings(flush=300))]
    assert [round(len(readings) * each.messages / each.readings) for each in frames] == [2, 1]


def test_a_longer_wait_is_advised_where_it_saves_bytes(model, array):
    settings, recording = Settings(flush=1), recording_of(plant(array, [10], HOUR))
    setup, now = Setup(model, settings.detection, recording), framed_cost(model, settings, recording, NO_ALARMS)
    as_floats = plain_costs(model, recording, now.readings)[1]
    advice = [each for each in byte_advice(setup, settings, backtest(setup), now, as_floats) if "flush" in each.change]
    assert [(each.helps, each.change.partition(",")[0]) for each in advice] == [(True, "Leave --flush unset")]
