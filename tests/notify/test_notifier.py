"""The notifier with real services and a real state folder, on a clock that the test moves."""

import io
import logging
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
import requests

from gateway.detect.alarms import Action, Channel, Event
from gateway.errors import UserError
from gateway.health import Health
from gateway.notify.notifier import Notifier
from gateway.settings import Settings, load_settings
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from tests.support.inboxes import SECRET, Mailbox, Webhook
from tests.support.mqtt import until

TIME, LATER = "2026-03-10T08:00:00Z", "2026-03-10T09:30:00Z"


class Rig:
    def __init__(self, state, **settings):
        self.state, self.log, self.health, self.now = state, state.alarms, Health(), 1000.0
        self.notifier = Notifier(self.settings(**settings), state, self.health, lambda _: "31 °C above expected")

    def settings(self, **settings):
        return Settings(**{"id": "north", "page_url": "http://box:9883/"} | settings)

    def fault(self, device="p7", severity="warning", kind="bias", worse=False, time=TIME):
        channels, message = (Channel("bearing", 70.0, 60.4, "°C"),), f"{device}: bearing reads 70 °C."
        fields = {"model": "pump@v1", "q": 1, "q_limit": 1, "channels": channels, "message": message}
        event = Event(device=device, kind=kind, severity=severity, time=time, **fields)
        return self.log.raise_alarm(f"{kind}{worse}", event, worse)

    def mend(self, device="p7"):
        for alarm in self.log.of(device):
            self.log.clear(alarm, replace(alarm.raised, state="cleared", time=LATER, message="It is back to normal."))

    def step(self, seconds=0):
        self.now += seconds
        news, self.log.news = self.log.news, []
        self.notifier.queue(news)
        self.state.commit()
        self.notifier.step(self.now)

    def after(self, *pauses):
        """Lets time pass, and each attempt that falls due finish."""
        for seconds in (0, *pauses):
            self.step(seconds)
            until(
                lambda: self.step() or not any(each._attempt for each in self.notifier._couriers.values()), pause=0.002
            )

    def service(self, name):
        return next(each for each in self.health.notifications if each.name == name)


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: Rig(stack.enter_context(closing(StateFolder(tmp_path, 1 << 20))), **settings)


@pytest.fixture
def hook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def mailbox():
    with Mailbox() as server:
        yield server


def titles(hook):
    return [message["title"] for message in hook.messages]


def test_a_message_says_which_machine_and_sensor_how_much_and_since_when(start, hook):
    rig = start(notify=[hook.url], timezone="Europe/Berlin")
    first = rig.fault()
    rig.after(2)
    worse = rig.fault(severity="critical", worse=True, time="2026-03-10T09:00:00Z")
    rig.after(2)
    rig.mend()
    rig.after(10)
    assert [(each["title"], each["type"]) for each in hook.messages] == [
        ("Warning: bias alarm on p7 bearing (north)", "warning"),
        ("Critical: bias alarm on p7 bearing (north)", "failure"),
        ("Cleared: bias alarm on p7 bearing (north)", "success"),
    ]
    raised, escalated, cleared = (each["message"].splitlines() for each in hook.messages)
    assert raised == [
        "p7: bearing reads 70 °C.",
        "bearing is 9.6 °C above expected.",
        "Active since 2026-03-10 09:00:00 CET.",
        f"http://box:9883/#alarm={first.id}",
    ]
    assert escalated[2:] == [
        raised[2],
        f"This is the same fault as the warning {first.id}.",
        f"http://box:9883/#alarm={worse.id}",
    ]
    assert cleared[2] == "It lasted from 2026-03-10 09:00:00 CET to 2026-03-10 10:30:00 CET."
    assert rig.state.outbox.rows[Lane.NOTIFICATIONS] == 0


def test_each_service_gets_the_severities_and_devices_that_it_asks_for(start, hook):
    with Webhook() as night, Webhook() as everything:
        chosen = {"url": night.url, "severity": "critical", "devices": "feed-*", "clears": False}
        rig = start(notify=[hook.url, chosen, {"url": everything.url, "severity": "advisory"}])
        for device, severity in [("feed-1", "critical"), ("feed-2", "warning"), ("fan", "critical"), ("x", "advisory")]:
            rig.fault(device, severity)
        rig.after(2)
        rig.mend("feed-1")
        rig.after(10)
    cleared = "Cleared: bias alarm on feed-1 bearing (north)"
    assert titles(night) == ["Critical: bias alarm on feed-1 bearing (north)"]
    assert titles(hook) == ["3 alarms on 3 devices: 2 critical, 1 warning (north)", cleared]
    assert titles(everything) == ["4 alarms on 4 devices: 2 critical, 1 warning, 1 advisory (north)", cleared]


def test_a_dead_service_delays_no_other_shows_why_and_gets_one_message_in_the_end(start, hook, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with Webhook(up=False) as dead, Webhook() as hung:
        hung.answering.clear()
        rig = start(notify=[{"url": hung.url, "name": "hung"}, {"url": dead.url, "name": "dead"}, hook.url])
        rig.fault()
        rig.step()
        rig.step(2)
        until(lambda: rig.step() or (hook.messages and hung.requests and rig.service("dead").problem))
        assert rig.service("dead").problem == "the connection failed (ConnectionError)"
        rig.step(121)
        assert (rig.service("hung").problem, hung.requests) == ("it has not answered", 1)
        hung.answering.set()
        rig.after()
        dead.status = 401
        dead.start()
        rig.mend()
        rig.fault("p8")
        rig.after(300)
        assert (rig.service("dead").problem, rig.service("dead").waiting) == ("it answered with HTTP status 401", 3)
        stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        dead.status = 200
        rig.after(300)
    assert titles(dead) == ["2 alarms on 2 devices: 1 warning, 1 cleared (north)"]
    assert "Cleared: It is back to normal. (a bias alarm, warning, from 2026" in dead.messages[0]["message"]
    assert (rig.service("dead").problem, rig.service("dead").waiting) == (None, 0)
    assert "Cannot notify dead" in caplog.text
    assert b"p8: bearing" in stored
    assert SECRET not in caplog.text + stored.decode("latin-1") + repr(rig.health)


def test_only_the_newest_wait_for_a_dead_service_and_the_rest_are_counted(start, hook, monkeypatch):
    monkeypatch.setattr("gateway.notify.courier.MOST_WAITING", 5)
    rig, hook.status = start(notify=[hook.url]), 500
    for number in range(12):
        rig.fault(f"p{number}")
        rig.after(2)
    assert (rig.state.outbox.rows[Lane.NOTIFICATIONS], rig.state.notes.losses.notification_dropped) == (5, 7)
    hook.status = 200
    rig.after(300)
    assert [line.split(":")[1] for line in hook.messages[0]["message"].splitlines()[:-1]] == [
        f" p{number}" for number in range(7, 12)
    ]


def test_a_working_service_is_sent_its_queue_before_that_overflows(start, hook, monkeypatch):
    monkeypatch.setattr("gateway.notify.courier.MOST_WAITING", 20)
    rig = start(notify=[hook.url])
    for number in range(60):
        rig.fault(f"p{number}")
        rig.after(0.1)
    assert (len(hook.messages), rig.state.notes.losses.notification_dropped) == (6, 0)


def test_a_fault_on_a_thousand_devices_is_one_message(start, hook):
    rig = start(notify=[hook.url])
    for number in range(1000):
        rig.fault(f"p{number}", "critical" if number == 900 else "warning")
    rig.after(2, 1000)
    assert titles(hook) == ["1,000 alarms on 1,000 devices: 1 critical, 999 warning (north)"]
    lines = hook.messages[0]["message"].splitlines()
    assert lines[0].startswith("Critical: p900: bearing reads 70 °C. (since 2026-03-10 08:00:00 UTC, 9.6 °C above")
    assert lines[20:] == ["And 980 more: 980 bias.", "http://box:9883/"]


def test_a_critical_alarm_is_repeated_until_it_is_acknowledged_shelved_or_gone(start, hook):
    rig = start(notify=[hook.url], remind_every="10m")
    for device in ("acked", "shelved", "mended", "left"):
        rig.fault(device, "critical")
    rig.fault("mild")
    rig.after(2, 580)
    assert len(hook.messages) == 1
    rig.after(20, 20)
    assert titles(hook)[1:] == ["Not acknowledged: 4 alarms on 4 devices: 4 critical (north)"]
    rig.log.acknowledge(rig.log.of("acked"), Action("ack", "ann", 0))
    rig.log.note("shelved", Action("shelve", "ann", 0, until=1 << 60))
    rig.mend("mended")
    rig.after(10, 600, 20)
    assert titles(hook)[3:] == ["Not acknowledged: Critical: bias alarm on left bearing (north)"]
    assert "By now, bearing is 31 °C above expected." in hook.messages[-1]["message"]
    rig.notifier.configure(rig.settings(notify=[hook.url], remind_every=0))
    rig.after(600, 600)
    assert len(hook.messages) == 4


def test_waiting_messages_follow_a_corrected_url_and_a_bad_one_changes_nothing(start, hook):
    with Webhook(up=False) as wrong:
        rig = start(notify=[wrong.url, {"url": wrong.url, "name": "old"}])
    rig.fault()
    rig.after(2)
    with pytest.raises(UserError, match="Entry 2 of `notify`") as refusal:
        rig.notifier.configure(rig.settings(notify=[hook.url, f"nonsense://{SECRET}"]))
    assert SECRET not in str(refusal.value)
    assert [(each.name, each.waiting) for each in rig.health.notifications] == [("json", 1), ("old", 1)]
    rig.notifier.configure(rig.settings(notify=[hook.url]))
    rig.after()
    assert len(hook.messages) == 1
    assert (rig.state.outbox.rows[Lane.NOTIFICATIONS], rig.state.notes.losses.notification_dropped) == (0, 1)


def test_one_wrong_address_does_not_have_the_others_mailed_again(start, mailbox):
    rig = start(notify=[f"{mailbox.url},nobody@plant.example&wait=0"])
    rig.fault()
    rig.after(2, 300, 300)
    assert [each["To"] for each in mailbox.messages] == ["ann@plant.example"]
    assert rig.service("mailto").problem.startswith("some addressees were not reached")


def test_a_devices_name_stays_text_in_mail(start, mailbox):
    rig = start(notify=[mailbox.url, f"{mailbox.url}&format=html"])
    rig.fault("<img src=x>\r\nBcc: eve@plant.example")
    rig.after(2)
    plain, html = sorted(mailbox.messages, key=lambda each: each.is_multipart())
    assert [(each["Subject"], each["Bcc"]) for each in (plain, html)] == [("Warning: bias alarm (north)", None)] * 2
    assert "<img src=x>\\r\\nBcc" in plain.get_content()
    assert "&lt;img" in html.get_body(["html"]).get_content()
    assert "<img" not in html.get_body(["html"]).get_content()


@pytest.mark.parametrize("url", ["mmost://{}/token", "workflow://{}/id/signature", "slack://T1/B2/c3"])
def test_a_devices_name_mentions_nobody_in_a_chat(start, hook, monkeypatch, url):
    posted = []

    def send(_, request, **options):
        posted.append(str(request.body))
        response = requests.Response()
        response.status_code, response.raw = 200, io.BytesIO(b"ok")
        return response

    # Some of these speak only TLS, so the request is taken where it would go to the socket.
    monkeypatch.setattr("requests.adapters.HTTPAdapter.send", send)
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", f"https://127.0.0.1:{hook.port}")
    rig = start(notify=[url.format(f"127.0.0.1:{hook.port}")])
    rig.fault("<!channel> <@U1> @here <at>ann</at> [x](http://y) *b*")
    rig.after(2)
    assert "bearing reads" in posted[0]
    assert [mark for mark in ("<!", "<@", "@here", "<at>", "](", "*b*") if mark in posted[0]] == []


@pytest.mark.parametrize(
    "line",
    [
        f'notify = [{{ url = "json://{SECRET}@h", severity = "high" }}]',
        f'notify = [{{ uri = "json://{SECRET}@h" }}]',
        f'notify = [["json://{SECRET}@h"]]',
        f'notify = ["json://{SECRET}@h]',
        f'page_url = "http://ann:{SECRET}@box"',
        'remind_every = "often"',
    ],
)
def test_a_bad_setting_is_named_without_its_secret(tmp_path, line):
    (tmp_path / "gateway.toml").write_text(line)
    with pytest.raises(UserError, match=rf"{line.split()[0]}|not valid TOML") as refusal:
        load_settings(tmp_path / "gateway.toml", {})
    assert SECRET not in str(refusal.value)
