"""The alarm log: what it keeps on disk, and that it has the last word over a detector."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from gateway.detect.alarms import Action, AlarmLog
from gateway.detect.findings import Finding, Size, Statistic, Suspect
from gateway.detect.handover import Generation
from gateway.detect.monitor import Monitor
from gateway.detect.running import Gate
from gateway.detect.states import device_state
from gateway.detect.textbook import Textbook
from gateway.detect.unjudged import Unjudged
from gateway.store.state import StateFolder, start_afresh
from tests.support.data import START, readings_of

BIAS = Finding(0, "bias:1", "bias", (Suspect(1, 70.0, 60.0),), statistic=Statistic("level", 9.0, 6.0, 10.0))
WORSE = replace(BIAS, slot="worse:1", worse=True)
END = Finding(0, "bias:1", "bias", ended="recovered")


class Scripted(Unjudged):
    """A method that finds what it is told to."""

    def __init__(self):
        super().__init__(2)
        self.findings, self.aligned = [], {}

    def judge(self, readings):
        return self.findings

    def sizes(self, device):
        return {"bias:1": Size(9.61234, 0.8)}

    def align(self, device, active):
        self.aligned[device] = [(finding.slot, finding.suspects[0].channel) for finding in active]


class Watched:
    def __init__(self, array, log):
        self._readings, self.monitor = readings_of(array.sample(1)[:, :2]), Monitor("pump", {"temp": "°C"})
        self.switch(["flow", "temp"])
        self.find()
        self.monitor.align(log, START)

    def switch(self, channels):
        self.method = Scripted()
        return self.monitor.switch("pump", channels, Generation("", self.method, None), Gate(None, None, ()), START)

    def find(self, *findings):
        self.method.findings = list(findings)
        return [change.event for change in self.monitor.observe(self._readings, self._readings.device == 0)]


@pytest.fixture
def watched(array):
    return Watched(array, AlarmLog())


def opened(folder):
    return closing(StateFolder(folder, 1 << 20))


def test_a_second_raise_and_a_clear_without_a_raise_are_ignored(watched):
    raised, cleared = watched.find(END, BIAS, BIAS, END, END)
    assert (raised.state, cleared.state, cleared.id) == ("raised", "cleared", raised.id)
    assert watched.find(BIAS)[0].id != raised.id  # although its time is the same


def test_an_event_gives_its_statistic_or_null(watched):
    endless = replace(BIAS, slot="other", statistic=Statistic("level", float("inf"), 6.0))
    found = [json.loads(event.published())["statistic"] for event in watched.find(BIAS, endless)]
    assert found == [{"name": "level", "value": 9.0, "limit": 6.0, "seconds": 10.0}, None]


def test_a_fault_that_gets_worse_is_a_new_critical_alarm_and_both_clear_together(watched):
    first, second = watched.find(BIAS, WORSE)
    assert (first.severity, second.severity, watched.monitor.alarms(0)) == ("warning", "critical", [first, second])
    assert [event.id for event in watched.find(END)] == [first.id, second.id]
    assert first.id != second.id


def test_a_devices_state_has_each_alarms_size(watched):
    (raised,) = watched.find(BIAS)
    text = "9.6 °C above expected, rising 0.8 a day"
    sizes = device_state(watched.monitor, 0, "sim01")["sizes"]
    assert sizes == {raised.id: {"deviation": 9.61, "per_day": 0.8, "unit": "°C", "text": text}}


def test_an_alarm_follows_its_channel_into_the_next_model_or_ends_with_it(watched):
    flow, temp = watched.find(*(Finding(0, f"stuck:{at}", "stuck", (Suspect(at, 1.0, 1.0),)) for at in (0, 1)))
    (change,) = watched.switch(["temp", "speed"])
    assert (change.event.id, change.event.reason) == (flow.id, "rebaselined")
    assert watched.method.aligned == {0: [("stuck:0", 0)]}
    assert [event.id for event in watched.find(Finding(0, "stuck:0", "stuck", ended="recovered"))] == [temp.id]


def test_an_alarm_whose_end_the_textbook_method_cannot_see_is_cleared(watched, model):
    (raised,) = watched.find(BIAS)
    generation = Generation("", Textbook(model.pca), model.pca)
    (change,) = watched.monitor.switch("pump@v1", ["flow", "temp"], generation, Gate(None, None, ()), START)
    assert (change.event.id, change.event.reason) == (raised.id, "rebaselined")


def test_alarms_and_what_people_did_survive_a_restart_and_a_new_detector_is_told(tmp_path, array):
    shelf, accept = Action("shelve", "ann", START, until=1 << 60), Action("rebaseline", "bo", START + 1, "temp")
    with opened(tmp_path) as state:
        watched = Watched(array, state.alarms)
        watched.find(BIAS)
        state.alarms.note("sim01", shelf)
        state.alarms.note("sim01", replace(accept, channel="flow"))
        state.alarms.note("sim01", accept)
        _, second = watched.find(replace(END, ended="rebaselined"), BIAS)
        state.commit()
        watched.find(END)  # lost in the crash
    with opened(tmp_path) as state:
        (past,), (active,) = state.alarms.ended(), state.alarms.of("sim01")
        assert (past.actions, past.cleared.reason, past.withheld) == ((shelf, accept), "rebaselined", False)
        assert (active.raised, active.actions, active.withheld) == (second, (shelf,), True)
        watched = Watched(array, state.alarms)
        assert watched.method.aligned == {0: [("bias:1", 1)]}
        assert [event.id for event in watched.find(BIAS, END)] == [second.id]


def test_the_oldest_cleared_alarms_go_and_an_active_one_never_does(tmp_path, array, monkeypatch):
    monkeypatch.setattr("gateway.store.alarms.MOST_CLEARED", 10)
    with opened(tmp_path) as state:
        watched, cleared = Watched(array, state.alarms), []
        (old,) = watched.find(replace(BIAS, slot="lasting"))
        for _ in range(30):
            cleared.append(watched.find(BIAS, END)[1])
            state.commit()
    with opened(tmp_path) as state:
        assert [alarm.cleared for alarm in state.alarms.recent] == cleared[-10:]
        assert [alarm.raised for alarm in state.alarms.of("sim01")] == [old]


def test_shelves_outlive_damage_and_ids_do_not_repeat_after_it(tmp_path, array):
    with opened(tmp_path) as state:
        before, _ = Watched(array, state.alarms).find(BIAS, END)
        state.alarms.note("sim01", Action("shelve", "ann", START, until=1 << 60))
        state.commit()
    start_afresh(tmp_path, 1 << 20)
    with opened(tmp_path) as state:
        assert list(state.alarms.shelves) == ["sim01"]
        assert Watched(array, state.alarms).find(BIAS)[0].id != before.id
