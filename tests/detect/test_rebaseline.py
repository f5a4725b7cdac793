"""After a person has accepted a pump's change as normal, it raises nothing more, and a further change does."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

from gateway.detect.settings import DetectionSettings
from gateway.durations import DAY
from gateway.engine.runtime import Runtime
from gateway.offline.pump import CHANNELS, DAILY_GROWTH, SlowFault
from tests.support.data import START
from tests.support.watch import pump_model, pump_values, raises, spaced, story

FITTED, MINUTES = 14, 1440  # days; readings in one
SPEED, BEARING = CHANNELS.index("speed"), CHANNELS.index("inboard_bearing")


@dataclass(frozen=True)
class Paused(SlowFault):
    """Grows for `length` days after the training, stays as it is, and grows again from day `start`."""

    def size(self, time):
        day = time / DAY
        return DAILY_GROWTH[self.kind] * ((day - FITTED).clip(0, self.length) + (day - self.start).clip(0))


def accepted(values, day, channel, stopped=False):
    """The engine just after a rebaseline on that day, an hour into a run or a stop; and the readings that follow."""
    readings, engine = spaced(values, 60), Runtime(pump_model(), DetectionSettings())
    lasted = np.convolve((values[:, SPEED] == 0) == stopped, np.ones(60))[: len(values)] == 60
    row = day * MINUTES + int(lasted[day * MINUTES :].argmax())
    assert raises(engine.process(readings.take(slice(FITTED * MINUTES, row))).changes)
    engine.monitor.rebaseline(0, CHANNELS.index(channel) if channel else None, START)
    assert engine.monitor.troubled() == {}
    return engine, readings.take(slice(row, None))


@pytest.mark.parametrize(
    ("kind", "days", "channel", "stopped", "named"),
    [
        ("bearing", 3, None, False, "inboard_bearing"),
        ("bearing", 12, "inboard_bearing", True, "inboard_bearing"),
        ("wear", 6, None, True, "discharge_pressure"),
        ("wear", 8, "suction_pressure", False, "discharge_pressure"),  # the second of two that disagree
    ],
)
def test_it_stays_quiet_through_stops_and_starts_until_the_fault_grows_again(kind, days, channel, stopped, named):
    again = FITTED + days + 5
    values = pump_values(again + 5, Paused(kind, again, days))
    engine, rest = accepted(values, FITTED + days, channel, stopped)
    same = rest.take(slice(-5 * MINUTES))
    assert np.count_nonzero(np.diff(same.values[:, SPEED] > 0)) > 20
    assert story(engine.process(same).changes) == []
    assert story(engine.process(rest.take(slice(-5 * MINUTES, None))).changes)[:1] == [f"bias {named}"]


def test_a_bearing_that_goes_on_warming_is_raised_again_with_what_its_sensor_reads():
    engine, rest = accepted(pump_values(FITTED + 8, SlowFault("bearing", FITTED * DAY)), FITTED + 5, None)
    first = raises(engine.process(rest).changes)[0]
    (channel,) = first.event.channels
    assert channel.observed == pytest.approx(rest.values[first.row, BEARING])
    assert 0 < channel.observed - channel.expected < 3


def test_a_step_soon_afterwards_is_not_learned_and_the_band_has_moved_to_the_new_normal():
    engine, rest = accepted(pump_values(FITTED + 7, Paused("bearing", 99, 5)), FITTED + 5, "inboard_bearing")
    method = engine.monitor.methods.current.method
    method.take_judged()
    engine.process(rest.take(slice(600)))
    band = method.take_judged()[0].band
    assert abs(rest.values[599] - band.expected[-1])[BEARING] < band.half_width[-1, BEARING] < 1.5
    rest.values[600:, BEARING] += 5
    assert story(engine.process(rest.take(slice(600, None))).changes) == ["bias inboard_bearing"]


def test_what_is_learned_depends_on_neither_batches_nor_restarts():
    whole, rest = accepted(pump_values(FITTED + 3, Paused("bearing", 99, 2)), FITTED + 2, None)
    pieces = copy.deepcopy(whole)
    whole.process(rest)
    for start in range(0, len(rest), 45):
        pieces.process(rest.take(slice(start, start + 45)))
        dump, pieces = copy.deepcopy(pieces.monitor.dump()), Runtime(pump_model(), DetectionSettings())
        pieces.monitor.load(dump, rest.names)
    np.testing.assert_equal(pieces.monitor.methods.dump(), whole.monitor.methods.dump())
