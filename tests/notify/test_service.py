"""From a fault to a person and back, through the real commands, broker, mail server and webhook."""

import csv
import json
import signal
import time

from tests.support.command import run_command
from tests.support.data import readings_of
from tests.support.inboxes import SECRET, Mailbox, Webhook
from tests.support.service import messages_of


def test_a_fault_reaches_mail_and_a_webhook_also_after_a_kill_while_they_were_down(
    broker, start_service, tmp_path, array
):
    readings = readings_of(array.sample(900), devices=3)
    readings.values[301::3, 4] += 3
    readings.values[602::3, 7] += 3
    messages, client = messages_of(readings), broker.client("pca/#")
    with Mailbox() as mailbox, Webhook() as hook:
        (tmp_path / "gateway.toml").write_text(f"notify = {json.dumps([mailbox.url, hook.url])}")
        service = start_service("--broker", broker.url, "--config", "gateway.toml")
        client.publish_all(messages[:600])
        (first,) = service.until(lambda: client.documents("pca/gateway/alarms/sim02"))
        raised_at = time.monotonic()
        service.until(lambda: mailbox.messages and hook.messages)
        assert time.monotonic() - raised_at < 5
        assert mailbox.messages[0]["Subject"] == "Warning: bias alarm on sim02 ch05 (gateway)"
        for body in (mailbox.messages[0].get_content(), hook.messages[0]["message"]):
            assert first["message"] in body
            assert f"{service.url}/#alarm={first['id']}" in body

        mailbox.stop()
        hook.stop()
        client.publish_all(messages[600:])
        service.until(lambda: all(each["problem"] for each in client.latest("pca/gateway/status")["notifications"]))
        assert "Notifying json: the connection failed" in run_command("status", cwd=tmp_path).stdout
        assert service.metric("notification_failing") == service.metric("notifications_waiting") == 2
        service.kill()
        log = service.log
        mailbox.start()
        hook.start()
        service.start()
        ready_at = time.monotonic()
        service.until(lambda: len(mailbox.messages) == len(hook.messages) == 2)
        assert time.monotonic() - ready_at < 5
        assert (
            mailbox.messages[1]["Subject"] == hook.messages[1]["title"] == "Warning: bias alarm on sim03 ch08 (gateway)"
        )

    assert "is acknowledged" in run_command("ack", first["id"], "--note", "=Fitter called", cwd=tmp_path).stdout
    state = service.until(lambda: client.latest("pca/gateway/state/sim02")["alarm_states"][first["id"]].get("note"))
    assert (state, client.documents("pca/gateway/alarms/sim02")) == ("=Fitter called", [first])
    log += service.log + service.get("/metrics")[1]
    service.stop()
    run_command("alarms", "--out", "log.csv", cwd=tmp_path)
    rows = [(row["device"], row["state"], row["note"]) for row in csv.DictReader((tmp_path / "log.csv").open())]
    assert rows == [("sim02", "acknowledged", "'=Fitter called"), ("sim03", "unacknowledged", "")]
    stored = [path.read_bytes() for path in (tmp_path / "state").rglob("*") if path.is_file()]
    assert SECRET.encode() not in b"".join([log.encode(), *stored, *client.payloads("#")])


def test_the_test_command_says_which_services_work(tmp_path):
    with Webhook() as hook, Webhook() as refusing:
        refusing.status = 403
        (tmp_path / "gateway.toml").write_text(f"notify = {json.dumps([hook.url, refusing.url])}")
        result = run_command("notify", "test", "--config", "gateway.toml", cwd=tmp_path, status=2)
    assert result.stdout == "json: sent.\njson-2: it answered with HTTP status 403.\n"
    assert [each["title"] for each in hook.messages] == ["Test (gateway)"]
    assert SECRET not in result.stderr


def test_apprise_is_loaded_only_once_a_reload_asks_for_it_and_a_rule_then_notifies(
    broker, start_service, tmp_path, array
):
    config, client = tmp_path / "gateway.toml", broker.client("pca/gateway/status")
    config.write_text("")
    service = start_service("--broker", broker.url, "--config", config, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "gateway.notify.destinations" in service.log
    assert "apprise" not in service.log
    with Webhook() as hook:
        rule = 'when = "ch01 > -1000"\nseverity = "critical"\nmessage = "Running hot"'
        config.write_text(f'notify = ["{hook.url}"]\nkeepalive = 50\n[[rule]]\n{rule}')
        service.process.send_signal(signal.SIGHUP)
        (notice,) = service.until(lambda: client.latest("pca/gateway/status").get("notices"))
        assert "keepalive" in notice
        client.publish_all(messages_of(readings_of(array.sample(1))))
        (message,) = service.until(lambda: hook.messages)
    assert message["title"] == "Critical: rule alarm on sim01 ch01 (gateway)"
    assert "Running hot" in message["message"]
    assert SECRET not in service.log
