"""Faults that move several channels at once, which look like new running and must not be learned."""

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.offline.pump import CHANNELS
from tests.support.watch import in_alarm, model_of, pump_model, pump_values, raises, spaced, story, watch, weather

MINUTES = 1440  # in a day
BEARINGS = {"inboard_bearing": 10, "outboard_bearing": 10}
SHAKING = BEARINGS | {"vibration": 1}


def pump_with(added, growing, days):
    """From the end of training. The fault begins a day later, and takes `growing` days to reach its size."""
    values = pump_values(14 + days)[14 * MINUTES :]
    share = ((np.arange(len(values)) - MINUTES) / (growing * MINUTES + 1)).clip(0, 1)
    for channel, size in added.items():
        values[:, CHANNELS.index(channel)] += size * share * (values[:, 0] > 0 if channel == "vibration" else 1)
    return values


@pytest.mark.parametrize("added", [BEARINGS, SHAKING], ids=["bearings", "shaking"])
@pytest.mark.parametrize("growing", [2, 10])
def test_bearings_that_warm_together_are_named_and_stay_in_alarm(added, growing):
    values = pump_with(added, growing, growing + 2)
    engine, changes = watch(pump_model(), values, period=60)
    first = raises(changes)[0].row
    assert MINUTES < first < (1 + 0.6 * growing) * MINUTES
    assert in_alarm(changes, len(values))[first:].all()
    assert {change.event.channels[0].name for change in raises(changes)} == set(added)
    assert all(change.event.statistic.value > change.event.statistic.limit for change in raises(changes))
    assert all(size.deviation > 0 for size in engine.monitor.sizes(0).values())


def test_their_alarms_clear_once_they_are_mended():
    values = pump_with(SHAKING, 2, 6)
    values[4 * MINUTES :] = pump_with({}, 0, 6)[4 * MINUTES :]
    engine, changes = watch(pump_model(), values, period=60)
    assert in_alarm(changes, len(values))[4 * MINUTES - 1]
    assert engine.monitor.condition(0) == "normal"


@pytest.mark.parametrize("growing", [0, 2])
def test_once_accepted_they_do_not_come_back(growing):
    values = pump_with(SHAKING, growing, 9)
    engine, changes = watch(pump_model(), values, period=60, accept_after="3d")
    alarmed = in_alarm(changes, len(values))
    assert alarmed[3 * MINUTES]
    assert not alarmed[6 * MINUTES :].any()
    assert engine.monitor.condition(0) == "normal"


def test_their_alarms_depend_on_neither_batches_nor_restarts():
    readings = spaced(pump_with(SHAKING, 1, 2), 60)
    whole, pieces = Runtime(pump_model(), DetectionSettings()), Runtime(pump_model(), DetectionSettings())
    assert raises(whole.process(readings).changes)
    for start in range(0, len(readings), 45):
        pieces.process(readings.take(slice(start, start + 45)))
        pieces.monitor.load({key: each.copy() for key, each in pieces.monitor.dump().items()}, readings.names)
    np.testing.assert_equal(pieces.monitor.methods.dump(), whole.monitor.methods.dump())


def test_a_sensor_that_drifts_beside_its_faulty_twin_gets_its_own_alarm():
    values = pump_values(20)[14 * MINUTES :]
    values[600:, CHANNELS.index("inboard_bearing")] += 5
    values[:, CHANNELS.index("outboard_bearing")] += np.maximum(np.arange(len(values)) - MINUTES, 0) / MINUTES
    assert story(watch(pump_model(), values, period=60)[1])[:2] == ["bias inboard_bearing", "bias outboard_bearing"]


def test_a_brief_upset_is_raised_each_time_that_it_comes():
    values, starts = weather(16_000, seed=1), range(12_100, 16_000, 500)
    for start in starts:
        values[start : start + 20, :3] += np.outer(np.arange(1, 21), [2, -1, 0.5])
    changes = watch(model_of(spaced(values[:12_000], 60)), values[12_000:], period=60)[1]
    alarmed = in_alarm(changes, 4000)
    assert [bool(alarmed[start - 12_000 :][:30].any()) for start in starts] == [True] * len(starts)


def one_cause(rows, width, random):
    return random.standard_normal((rows, 1)) * np.linspace(0.7, 1.3, width) + random.normal(0, 0.1, (rows, width))


@pytest.mark.parametrize(("width", "missing"), [(2, 0), (3, 0), (4, 1), (6, 2), (8, 0)])
def test_a_change_in_all_of_a_few_channels_is_raised_at_once(width, missing):
    values = one_cause(1400, width, np.random.default_rng(0))
    values[1200:] += np.array([6, -6, 15, -15, 10, -10, 20, -20])[:width]
    values[1100:, width - missing :] = np.nan
    _, changes = watch(model_of(spaced(values[:1000], 60)), values[1000:], period=60)
    assert [change.event.kind for change in raises(changes) if 200 <= change.row < 216] == ["process"]


@pytest.mark.parametrize("seed", range(3))
def test_accepted_noise_is_no_departure_from_the_model(seed):
    random = np.random.default_rng(seed)
    values = one_cause(3200, 8, random)
    values[1200:, 2] += random.normal(0, 2, 2000)
    values[1600:1700] += [3, -3, 0, 2, -2, 4, -4, 1]  # once this is accepted, the device is audited
    readings = spaced(values, 60)
    engine, stories = Runtime(model_of(readings.take(slice(1000))), DetectionSettings()), []
    for begin, end, accepted in ((1000, 1300, 2), (1300, 1630, None), (1630, 3200, None)):
        stories.append(story(engine.process(readings.take(slice(begin, end))).changes))
        engine.monitor.rebaseline(0, accepted, 0)
    kinds = [{each.split()[0] for each in words} for words in stories]
    assert kinds[:2] == [{"noise"}, {"process"}]
    assert not kinds[2] & {"bias", "noise"}
