"""A real Mosquitto on loopback, and stock paho clients to talk to it."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import time
import uuid

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin") or "mosquitto"


def free_port():
    """A port below the ephemeral range, where no outgoing connection can take it before it is used."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 22_000
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port


def until(condition, timeout=60, explain=lambda: "", pause=0.02):
    """Waits for `condition` to return something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out. {explain()}"
        time.sleep(pause)
    return result


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Mosquitto:
    """Persistent and with a long queue, unless `lines` of configuration say otherwise."""

    def __init__(self, folder, *lines):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.folder = folder / f"mosquitto-{self.port}"
        self.folder.mkdir()
        self.clients = []
        self.start(*lines)

    def start(self, *lines):
        defaults = {
            "user": getpass.getuser(),
            "allow_anonymous": "true",
            "persistence": "true",
            "persistence_location": f"{self.folder}/",
            "max_queued_messages": "1000000",
            "set_tcp_nodelay": "true",
        }
        given = {line.split()[0] for line in lines}
        config = [f"{key} {value}" for key, value in defaults.items() if key not in given]
        (self.folder / "conf").write_text("\n".join([*config, f"listener {self.port} 127.0.0.1", *lines, ""]))
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([MOSQUITTO, "-c", self.folder / "conf"], stdout=log, stderr=log)
        until(lambda: accepts(self.port), 10, (self.folder / "log").read_text)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def client(self, *filters, **options):
        self.clients.append(Client(self.port, filters, **options))
        return self.clients[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for client in self.clients:
            client.close()


class Client:
    """Publishes, and keeps what it hears. Its session outlives a restart of the broker."""

    def __init__(self, port, filters, username=None, password=None, protocol=paho.MQTTv5):
        self.heard, self._published = [], set()
        mqtt5 = protocol == paho.MQTTv5
        self.paho = paho.Client(
            paho.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, None if mqtt5 else False, protocol=protocol
        )
        self.paho.max_inflight_messages = 500
        self.paho.reconnect_delay_set(0.05, 0.2)
        if username:
            self.paho.username_pw_set(username, password)
        subscribed = []
        self.paho.on_message = lambda client, data, message: self.heard.append(message)
        self.paho.on_publish = lambda client, data, mid, *_: self._published.add(mid)
        self.paho.on_subscribe = lambda *_: subscribed.append(True)
        self.paho.on_connect = lambda client, data, flags, *_: (
            filters and not flags.session_present and client.subscribe([(each, 1) for each in filters])
        )
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval, properties.ReceiveMaximum = 3600, 1000
        self.paho.connect("127.0.0.1", port, properties=properties if mqtt5 else None)
        self.paho.loop_start()
        until(lambda: subscribed if filters else self.paho.is_connected())

    def publish(self, topic, payload, **options):
        self.publish_all([(topic, payload)], **options)

    def publish_all(self, messages, qos=1, **options):
        """Returns when the broker has them all."""
        # paho keeps what it cannot send yet, but then its receipt only raises.
        pending = {self.paho.publish(topic, payload, qos, **options).mid for topic, payload in messages}
        until(lambda: pending <= self._published, pause=0.002)
        self._published -= pending

    def payloads(self, topic_filter):
        return [each.payload for each in list(self.heard) if paho.topic_matches_sub(topic_filter, each.topic)]

    def documents(self, topic_filter):
        return [json.loads(payload) for payload in self.payloads(topic_filter)]

    def latest(self, topic):
        return (self.documents(topic) or [{}])[-1]

    def close(self):
        self.paho.disconnect()
        self.paho.loop_stop()
