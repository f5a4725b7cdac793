"""What Compose starts, run on the real programs without containers, and with the devices split between two gateways."""

import json
import re
import socket
import time
from contextlib import ExitStack, closing
from string import Template

import yaml

from tests.support.command import COMMAND
from tests.support.deploy import (
    DEPLOY,
    ROOT,
    SERVICES,
    running,
    shipped_alertmanager,
    shipped_mosquitto,
    shipped_prometheus,
)
from tests.support.inboxes import Webhook
from tests.support.mqtt import Client, until
from tests.support.service import Service

DASHBOARDS = [json.loads(path.read_text()) for path in sorted(DEPLOY.glob("grafana/dashboards/*.json"))]
RULES = [
    rule
    for group in yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]


def deal(client, _, message):
    """Does for Mosquitto what the mapping in nats.conf does."""
    device = message.topic.split("/")[1]
    client.publish(f"{'odd' if int(device[-1]) % 2 else 'even'}/{device}", message.payload, 1)


def test_every_dashboard_query_returns_data_a_fault_fires_an_alert_and_a_dead_gateway_reaches_a_webhook(tmp_path):
    with ExitStack() as stack:
        port = stack.enter_context(shipped_mosquitto(tmp_path))
        broker = f"--broker=mqtt://127.0.0.1:{port}"
        flags = ["--config", DEPLOY / "gateway.toml", "--models", ROOT / "models", broker, "--flush=1"]
        gateways = [
            stack.enter_context(Service(tmp_path, *flags, f"--id={n}", f"--state={n}", f"--topic={n}/{{device}}"))
            for n in ("even", "odd")
        ]
        targets = [each.url.removeprefix("http://") for each in gateways]
        hook = stack.enter_context(Webhook())
        alertmanager = stack.enter_context(shipped_alertmanager(tmp_path, f"http://127.0.0.1:{hook.port}/"))
        api = stack.enter_context(shipped_prometheus(tmp_path, targets, alertmanager))
        dealer = stack.enter_context(closing(Client(port, ["sensors/+/readings"])))
        dealer.paho.on_message = deal
        dealer.publish("odd/x", "no reading")
        simulate = [*COMMAND, *SERVICES["sensors"]["command"], broker, "--rate=20"]
        stack.enter_context(running(*simulate, log=tmp_path / "simulate.log"))

        values = {"gateway": f"({'|'.join(targets)})", "device": "sim03"}
        values |= {"__interval": "2s", "__rate_interval": "1m", "__range": "5m"}

        def answers(target):
            query, now = Template(target["expr"]).substitute(values), time.time()
            if target["instant"]:
                samples = [each["value"] for each in api("query", query=query)["result"]]
            else:
                result = api("query_range", query=query, start=now - 30, end=now, step=2)["result"]
                samples = [sample for each in result for sample in each["values"]]
            return any(value != "NaN" for _, value in samples)

        waiting = [target for dashboard in DASHBOARDS for panel in dashboard["panels"] for target in panel["targets"]]
        assert len(waiting) > 40

        def all_answered():
            time.sleep(1)
            waiting[:] = [target for target in waiting if not answers(target)]
            return not waiting

        until(all_answered, explain=lambda: [target["expr"] for target in waiting])

        for dashboard in DASHBOARDS:
            for variable in dashboard["templating"]["list"][1:]:
                query = Template(variable["query"]).substitute(values)
                series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
                choices = api(f"label/{label}/values", **{"match[]": series})
                assert {"gateway": targets[0], "device": "sim03"}[variable["name"]] in choices

        fault = 'ALERTS{alertname="PcaGatewaySensorFault", alertstate="firing", device="sim03", channel="ch05"}'
        (alert,) = until(lambda: api("query", query=fault)["result"])
        assert alert["metric"]["instance"] == targets[1]
        for odd, target in enumerate(targets):
            devices = api("label/device/values", **{"match[]": f'{{instance="{target}"}}'})
            assert devices == [f"sim{n:02}" for n in range(1, 13) if n % 2 == odd]
        # Nothing else is wrong, so nothing else may fire, and every rule must have its series to look at.
        firing = {each["labels"]["alertname"] for each in api("alerts")["alerts"] if each["state"] == "firing"}
        assert firing == {"PcaGatewaySensorFault"}
        used = set(re.findall(r"pca_gateway_\w+", " ".join(rule["expr"] for rule in RULES)))
        assert used - set(api("label/__name__/values")) == {
            "pca_gateway_device_shelved",
            "pca_gateway_notification_failing",
        }

        gateways[0].kill()
        (message,) = until(lambda: hook.messages)  # the example's route has kept the fault back
        assert (message["status"], message["groupLabels"]) == (
            "firing",
            {"alertname": "PcaGatewayDown", "instance": targets[0]},
        )


def test_the_broker_keeps_a_long_queue_of_qos_0_readings_for_a_gateway_that_is_away(tmp_path):
    topic, payload = b"sensors/p1/readings", json.dumps([0.0] * 16).encode()
    publish = bytes([0x30, 2 + len(topic) + len(payload), 0, len(topic)]) + topic + payload
    connect, ping = b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x3c\x00\x01x", b"\xc0\x00"
    with (
        shipped_mosquitto(tmp_path) as port,
        Service(tmp_path, "--models", ROOT / "models", f"--broker=mqtt://127.0.0.1:{port}") as service,
    ):
        service.stop()
        with socket.create_connection(("127.0.0.1", port)) as sensor:
            sensor.sendall(connect + publish * 25_000 + ping)
            assert sensor.makefile("rb").read(6).endswith(b"\xd0\x00")  # the ping is answered after all the rest
        service.start()
        service.reaches("messages_received_total", 25_000)
