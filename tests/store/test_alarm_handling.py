"""What people do with the alarm log: acknowledging, shelving, forgetting, listing and exporting."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer import Typer
from typer.testing import CliRunner

from gateway.cli import alarms as alarms_command
from gateway.detect.alarms import Action, Channel, Event
from gateway.detect.listing import alarms_csv
from gateway.errors import UserError
from gateway.live.maintenance import Maintenance
from gateway.records import SECOND
from gateway.store.alarms import query_alarms
from gateway.store.requests import Desk, Request
from gateway.store.state import StateFolder

TIME, LATER = "2026-03-10T08:00:00Z", "2026-03-10T09:30:00Z"


class Desked:
    """A state folder, and an operator's way into it."""

    def __init__(self, folder):
        self.folder, self.now, self.state = folder, 1000 * SECOND, None
        self.restart()

    def restart(self):
        if self.state:
            self.state.commit()
            self.state.close()
        self.state = StateFolder(self.folder, 1 << 20)
        self.log = self.state.alarms
        self.log.clock = lambda: self.now
        runtime = SimpleNamespace(devices=SimpleNamespace(names=["p1", "p2"]), channels=["flow", "temp"], orders=[])
        self._maintenance = Maintenance(Desk(self.folder), {"pump": runtime}, self.log, None)

    def fault(self, device="p1", kind="bias", channels=("temp",), severity="warning", worse=False):
        self.now += SECOND
        fields = {"model": "pump@v1", "q": 1, "q_limit": 1, "message": f"{device} is off.", "time": TIME}
        named = tuple(Channel(name, -3.5, 1.0) for name in channels)
        event = Event(device=device, kind=kind, severity="critical" if worse else severity, channels=named, **fields)
        raised = self.log.raise_alarm(f"{kind}{channels}{worse}", event, worse)
        return raised and raised.id

    def mend(self, device="p1", reason="recovered"):
        for alarm in self.log.of(device):
            self.log.clear(alarm, replace(alarm.raised, state="cleared", reason=reason, time=LATER))

    def ask(self, action, commit=True, **fields):
        if commit:
            self.state.commit()
        return self._maintenance._carry_out(Request(action=action, user="ann", **fields), self.now).text

    def query(self, **filters):
        self.state.commit()
        return query_alarms(self.folder, **filters)

    def states(self):
        return [alarm.state for alarm in self.query()]

    def published(self):
        self.log.end_shelves()
        news, self.log.news = self.log.news, []
        return [alarm.raised.id for alarm in news if not alarm.withheld]


@pytest.fixture
def desk(tmp_path):
    desked = Desked(tmp_path)
    yield desked
    desked.state.close()


def test_an_alarm_goes_through_the_states_of_isa_18_2(desk):
    first = desk.fault()
    assert desk.states() == ["unacknowledged"]
    desk.published()
    desk.ask("ack", id=first, note="Fitter called")
    assert (desk.states(), desk.published()) == (["acknowledged"], [])
    desk.mend()
    second = desk.fault()
    desk.mend()
    desk.restart()
    assert (desk.states(), desk.log.returned) == (["normal", "returned_unacknowledged"], {"p1": [second]})
    desk.ask("ack", id=second)
    assert ([alarm.state for alarm in desk.log.recent], desk.log.returned) == (["normal", "normal"], {})
    desk.restart()
    assert [(alarm.acknowledged.user, alarm.acknowledged.note) for alarm in desk.query()] == [
        ("ann", "Fitter called"),
        ("ann", ""),
    ]


def test_an_id_stands_for_its_fault_and_a_later_escalation_needs_a_new_answer(desk):
    first, _ = desk.fault(), desk.fault(channels=["flow"])
    desk.ask("ack", id=first)
    worse = desk.fault(worse=True)
    assert desk.states() == ["acknowledged", "unacknowledged", "unacknowledged"]
    assert [(each.raised.id, each.raised.escalates) for each in desk.query(id=worse)] == [(first, None), (worse, first)]
    assert desk.ask("ack", id=first) == f"p1: the bias alarm {first} is acknowledged, together with its escalation."
    assert desk.states() == ["acknowledged", "unacknowledged", "acknowledged"]


def test_an_acknowledgement_does_not_revive_an_alarm_that_has_just_cleared(desk):
    first = desk.fault()
    desk.state.commit()
    desk.mend()
    desk.ask("ack", commit=False, id=first)
    assert (desk.log.active, desk.log.returned, desk.states()) == ({}, {}, ["normal"])


def test_a_pattern_acknowledges_all_that_wait_and_an_unknown_id_is_refused(desk):
    desk.fault("p1"), desk.mend("p1"), desk.fault("p2"), desk.fault("fan")
    assert desk.ask("ack", device="p*") == "p1, p2: 2 faults are acknowledged."
    assert desk.states() == ["normal", "acknowledged", "unacknowledged"]
    for fields in ({"device": "p*"}, {"id": "' OR 1 --"}):
        with pytest.raises(UserError, match="pca-gateway alarms"):
            desk.ask("ack", **fields)


def test_nobody_must_acknowledge_an_advisory_or_what_a_person_has_accepted(desk):
    desk.fault(kind="spike", severity="advisory"), desk.mend()
    desk.fault(), desk.log.note("p1", Action("rebaseline", "ann", 0)), desk.mend(reason="rebaselined")
    desk.fault(), desk.mend(reason="rebaselined")  # by --accept-after
    assert desk.states() == ["normal", "normal", "returned_unacknowledged"]


def test_a_shelf_for_one_channel_or_kind_hides_nothing_else_and_ends_by_itself(desk):
    desk.ask("shelve", device="p1", channel="temp", seconds=100)
    desk.ask("shelve", device="p1", kind="noise", seconds=500)
    desk.restart()
    on_temp = [desk.fault(), desk.fault(channels=("flow", "temp"))]
    noisy = desk.fault(kind="noise")
    others = [desk.fault(channels=["flow"]), desk.fault(kind="process", channels=("temp", "flow")), desk.fault("p2")]
    assert desk.published() == others
    assert desk.states() == ["shelved"] * 3 + ["unacknowledged"] * 3
    desk.now += 100 * SECOND
    assert desk.published() == on_temp
    desk.ask("shelve", device="p1")
    assert (desk.published(), desk.log.shelves_of("p1")) == ([noisy], [])
    with pytest.raises(UserError, match="p1 has no channel 'tmep'"):
        desk.ask("shelve", device="p1", channel="tmep", seconds=100)


def test_shelving_an_active_alarm_neither_repeats_it_nor_keeps_back_its_clear(desk):
    first = desk.fault()
    desk.ask("shelve", device="p1", seconds=100)
    assert (desk.published(), desk.states()) == ([first], ["shelved"])
    desk.ask("shelve", device="p1")
    assert (desk.published(), desk.states()) == ([], ["unacknowledged"])
    desk.ask("shelve", device="p1", seconds=100)
    desk.mend()
    assert (desk.published(), desk.states()) == ([first], ["normal"])


@settings(max_examples=8)
@given(
    st.lists(st.tuples(st.sampled_from(["fault", "fault", "forget", "restart"]), st.sampled_from("abcde")), min_size=20)
)
def test_devices_that_go_leave_no_row_and_no_id_ever_returns(steps):
    with TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr("gateway.detect.alarms.MOST_COUNTED", 3)
        patch.setattr("gateway.store.alarms.MOST_CLEARED", 4)
        desk, ids = Desked(Path(folder)), []
        for step, device in steps:
            if step == "fault":
                ids.append(desk.fault(device))  # always at the same time, as from a stuck clock
                desk.mend(device)
            elif step == "forget":
                desk.log.note(device, Action("shelve", "ann", 0, until=1 << 60))
                desk.log.note(device, Action("forget", "ann", 0))
                assert (desk.log.counts.get(device), desk.log.shelves_of(device)) == (None, [])
            else:
                desk.restart()
        desk.state.commit()
        desk.state.close()
        with closing(sqlite3.connect(desk.folder / "gateway.db")) as database:
            names = {name.decode() for (name,) in database.execute("SELECT name FROM devices")} - {""}
    assert len(set(ids)) == len(ids)
    assert names == desk.log.counts.keys()
    assert len(names) <= 3
    assert sorted(key for own in desk.log.returned.values() for key in own) == sorted(ids[-4:])


def test_a_query_filters_by_device_and_by_either_clock(desk):
    old, _ = desk.fault("feed-1"), desk.mend("feed-1")
    cleared_at = desk.now
    odd, active = desk.fault("feed-[1]"), desk.fault("fan")
    later = round(datetime.fromisoformat(LATER).timestamp() * SECOND)

    def ids(**filters):
        return [alarm.raised.id for alarm in desk.query(**filters)]

    assert (ids(device="feed-*"), ids(device="feed-[1]"), ids(limit=1)) == ([old, odd], [odd], [active])
    assert ids(since=later) == ids(ended_after=cleared_at) == [old, odd, active]
    assert ids(since=later + 1) == ids(ended_after=cleared_at + 1) == [odd, active]


def test_the_list_shows_an_escalated_fault_once(desk):
    first, worse = desk.fault(), desk.fault(worse=True)
    desk.ask("ack", id=worse, note="Fitter\x1b called")
    desk.mend()
    desk.state.commit()
    app = Typer()
    app.command()(alarms_command.command)

    def run(*flags):
        return CliRunner().invoke(app, ["--state", str(desk.folder), *flags], catch_exceptions=False).stdout

    assert run("--timezone", "Europe/Berlin").splitlines() == [
        f"2026-03-10 09:00:00 CET  {first}  warning bias, normal",
        "    p1 is off.",
        f"    The same fault became critical at 2026-03-10 09:00:00 CET  {worse}, normal",
        "    p1 is off.",
        "    '1970-01-01 01:16:42 CET ack by ann: Fitter\\x1b called'",
        "    Cleared as recovered at 2026-03-10 10:30:00 CET.",
        "1 fault: 0 active, 0 not acknowledged.",
    ]
    assert [(each["id"], each["escalates"]) for each in json.loads(run("--json"))] == [(first, None), (worse, first)]
    assert run("--since", "2026-03-11") == run("--since", "8h") == run("--device", "x*") == "No alarms.\n"


@pytest.mark.parametrize("name", ["=1+1", "+x", "-x", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_no_text_of_an_export_is_a_formula_and_numbers_stay_numbers(desk, name):
    desk.ask("ack", id=desk.fault(name, channels=[name]), note=name)
    (row,) = csv.DictReader(io.StringIO(alarms_csv(desk.query()), newline=""))
    assert (row["device"], row["channel"], row["note"], row["observed"]) == (f"'{name}", f"'{name}", f"'{name}", "-3.5")
    assert row["message"].startswith("'")
