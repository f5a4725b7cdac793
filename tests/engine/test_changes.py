"""What must carry on through a kill, a promotion or a change of settings."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest

from gateway.detect.running import Gate
from gateway.detect.settings import DetectionSettings, Rule
from gateway.engine.replay import dump_of, replay, restore, resume
from gateway.engine.runtime import Runtime
from gateway.fields import fold_field_rows
from gateway.live.notices import notices_of
from gateway.offline.pump import CHANNELS
from gateway.offline.synthetic import SensorFault
from gateway.records import Readings
from gateway.wire.payloads.settings import PayloadSettings
from tests.engine.test_runtime import NOW, Stream, reading
from tests.support.data import START, fitted, readings_of
from tests.support.watch import faulty, model_of, pump_model, pump_values, spaced, story


@pytest.mark.parametrize("killed_after", [1, 3])
def test_a_rules_duration_runs_on_through_a_kill(model, killed_after):
    def feed(stream, step):
        stream.runtime.clock += 10
        return stream.feed([reading(NOW + 10 * step, 200 + step)])

    first, second = Stream(model), Stream(None)
    first.runtime.set_rules([Rule(**{"when": "ch01 > 100", "for": "1m"})], [], START)
    first.runtime.clock = 3600.0
    first.feed([])
    restore(second.runtime, first.runtime.lineage, copy.deepcopy(dump_of(first.runtime)))
    for step in range(killed_after):
        replay(second.runtime, feed(first, step))
    resume(second.runtime, first.runtime.monitor.log, START)
    raised = []
    for step in range(killed_after, 12):
        feed(second, step)
        raised += [step for event in second.events if event.kind == "rule"]
    assert raised == [6]


def test_a_changed_setting_reaches_the_old_model_that_still_watches_a_device(model, array):
    runtime, newer = Runtime(model, DetectionSettings()), fitted(array.sample(2000), version=2)
    readings = readings_of(faulty(array.sample(600), SensorFault("bias", 4, 4)))
    assert story(runtime.process(readings.take(slice(300))).changes) == ["bias ch05"]
    runtime.switch(newer, DetectionSettings(), START)
    runtime.switch(newer, DetectionSettings(sensitivity="low", accept_after="1m"), START)
    assert story(runtime.process(readings.take(slice(300, None))).changes) == ["rebaselined ch05"]
    assert [json.loads(json.loads(label)[1])["sensitivity"] for label in runtime.lineage] == ["low", "low"]


def test_events_name_a_promoted_version_that_equals_the_old_one(model, array):
    runtime = Runtime(model, DetectionSettings())
    runtime.switch(model.model_copy(update={"version": 2}), runtime.settings, START)
    (change,) = runtime.process(readings_of(faulty(array.sample(300), SensorFault("bias", 4, 4)))).changes
    assert change.event.model == f"{model.name}@v2"


def test_a_flag_that_was_sent_before_a_promotion_is_not_called_misspelt(model, array):
    runtime = Runtime(model, DetectionSettings(running="on"), rules=[Rule(when="tripped")])
    readings = readings_of(array.sample(50))
    runtime.process(replace(readings.take(slice(1)), fields={"on": np.ones(1), "tripped": np.zeros(1)}))
    runtime.switch(fitted(array.sample(2000), version=2), runtime.settings, START)
    runtime.process(readings.take(slice(1, None)))
    assert notices_of([runtime]) == []


def journalled(model, messages, running=None, recorded=()):
    """The readings in the journal, for a topic for each sensor."""
    stream = Stream(model)
    stream.runtime.switch(model, DetectionSettings(running=running), START)
    stream.runtime.open([PayloadSettings(topic="plant/{device}/{channel}")])
    stream.runtime.set_rules([], recorded, START)
    entry = stream.feed([(f"plant/p7/{name}", json.dumps({"ts": ts, "value": v}).encode()) for ts, name, v in messages])
    return Readings.of_arrays(entry, ["p7"])


@pytest.mark.parametrize("place", [0, 5, 16])
def test_a_recorded_sensor_with_a_topic_of_its_own_gives_a_fit_each_scan_once(model, place):
    names = [*model.channels[:place], "oil", *model.channels[place:]]
    scans = [(NOW + 60 * scan, name, scan) for scan in range(10) for name in names]
    history = fold_field_rows(journalled(model, scans, recorded=["oil"]))
    assert history.fields["oil"].tolist() == history.values[:, 0].tolist() == list(range(10))


def test_any_part_of_the_history_knows_of_a_stop_that_was_sent_once(model):
    scans = [(NOW + 60 * scan, name, scan) for scan in range(40) for name in model.channels]
    history = journalled(model, [(NOW, "on", False), *scans], running="on")
    assert not Gate("on", 0, model.channels).running(history.take(slice(-10, None))).any()


def test_a_process_alarm_is_not_accepted_because_a_sensor_was_removed():
    """The new model has a short history, after which a process alarm of its own would be taken for a new mode."""
    values = pump_values(15)[13 * 1440 :]
    healthy, faulty_values = values[:1440, :-1], values[1440:] * np.where(np.arange(len(CHANNELS)) % 2, 1.3, 0.8)
    runtime, readings = (
        Runtime(pump_model(), DetectionSettings()),
        spaced(np.vstack([values[:1440], faulty_values]), 60),
    )
    runtime.process(readings.take(slice(2000)))
    assert "process" in runtime.monitor.troubled()[0]
    runtime.switch(model_of(spaced(healthy[-1200:], 60), list(CHANNELS[:-1])), runtime.settings, START)
    changes = runtime.process(readings.take(slice(2000, None)).columns(list(range(len(CHANNELS) - 1)))).changes
    assert [each.event.reason for each in changes if each.event.kind == "process" and each.event.reason] == []


@pytest.mark.parametrize("gone", [0, 15])
def test_after_a_change_of_channels_the_old_model_sees_a_process_alarm_to_its_end(model, array, gone):
    values, kept = array.sample(3000), [at for at in range(16) if at != gone]
    values[300:2000] += np.random.default_rng(1).normal(0, 3, 16)
    runtime, readings = Runtime(model, DetectionSettings()), readings_of(values)
    (raised,) = [each.event for each in runtime.process(readings.take(slice(400))).changes]
    assert raised.kind == "process"
    newer = fitted(array.sample(2000)[:, kept], version=2, channels=[model.channels[at] for at in kept])
    assert runtime.switch(newer, runtime.settings, START) == []
    changes = runtime.process(readings.take(slice(400, None)).columns(kept)).changes
    assert [(each.event.id, each.event.reason) for each in changes] == [(raised.id, "recovered")]
    assert changes[0].row + 400 >= 2000


def test_the_clear_of_a_removed_channels_alarm_says_that_nothing_watches_it(model, array):
    runtime = Runtime(model, DetectionSettings())
    runtime.process(readings_of(faulty(array.sample(300), SensorFault("bias", 15, 4))))
    (change,) = runtime.switch(fitted(array.sample(2000)[:, :15], version=2), runtime.settings, START)
    assert change.event.message == "sim01: ch16 has not recovered, but is no longer watched."
