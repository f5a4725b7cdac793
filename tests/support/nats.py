"""Three real nats-server nodes on loopback, running the shipped configuration."""

import json
import os
import shutil
import subprocess

from paho.mqtt import client as paho

from tests.support.deploy import DEPLOY
from tests.support.mqtt import Client, free_port, until

NATS = shutil.which("nats-server", path=os.environ["PATH"] + ":/usr/sbin") or "nats-server"
PASSWORD = "for-a-test"


class Cluster:
    """Fills in each node's node.conf, and leaves nats.conf as it is."""

    def __init__(self, folder):
        self.ports, self.clients, self.processes = [free_port() for _ in range(3)], [], []
        self._folders = [folder / f"node{node}" for node in range(3)]
        peers = [f"127.0.0.1:{free_port()}" for _ in range(3)]
        for home, port, peer in zip(self._folders, self.ports, peers, strict=True):
            shutil.copytree(DEPLOY / "nats", home)
            own = {"NAME": home.name, "STORE": str(home), "MQTT_LISTEN": f"127.0.0.1:{port}", "CLUSTER_LISTEN": peer}
            own |= {"NATS_LISTEN": f"127.0.0.1:{free_port()}", "ROUTES": [f"nats://node:{PASSWORD}@{p}" for p in peers]}
            own |= {f"{user}_PASSWORD": PASSWORD for user in ("NODE", "SENSORS", "GATEWAY")}
            shipped = (home / "node.conf").read_text()
            assert all(f"{key}: " in shipped for key in own)
            (home / "node.conf").write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in own.items()))

    def __enter__(self):
        for home in self._folders:
            with (home / "log").open("w") as log:
                self.processes.append(subprocess.Popen([NATS, "-c", home / "nats.conf"], stdout=log, stderr=log))
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        for client in self.clients:
            client.close()

    def logs(self):
        return "".join((home / "log").read_text() for home in self._folders)

    def until_ready(self):
        until(lambda: "new metadata leader" in self.logs(), explain=self.logs)

    def url(self, first):
        return "mqtt://" + ",".join(f"127.0.0.1:{port}" for port in self.ports[first:] + self.ports[:first])

    def client(self, node, username, *filters):
        self.clients.append(Client(self.ports[node], filters, username, PASSWORD, paho.MQTTv311))
        return self.clients[-1]
