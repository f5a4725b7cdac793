"""The programs under test, each started on a broker with the shipped configuration and measured through /proc."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from bench.live.load import Source
from gateway.store.registry import Registry
from tests.support.mqtt import Mosquitto, until
from tests.support.service import Service

ROOT = Path(__file__).parents[2]
PEERS = Path(__file__).with_name("peers")


@contextmanager
def stage(*lines, training=None):
    """A folder with a model, and a broker whose queue is long enough for a slow subject to lose nothing."""
    shipped = (ROOT / "deploy/mosquitto/mosquitto.conf").read_text().splitlines()
    own = ["max_queued_messages 3000000", "max_queued_bytes 0", "autosave_interval 0", *lines]
    kept = [line for line in shipped if line[:1].isalpha() and line.split()[0] not in {each.split()[0] for each in own}]
    with tempfile.TemporaryDirectory() as name, Mosquitto(folder := Path(name), *kept, *own) as broker:
        Registry(folder / "models").add((training or Source(1, seed=0)).model())
        yield folder, broker


@contextmanager
def gateway(folder, broker, *flags, env=None):
    with Service(folder, "--broker", broker.url, *flags, env=env) as service:
        # A scrape costs as much as a thousand readings, so progress is followed by the page's own count.
        service.count = lambda: json.loads(service.get("/live.json?find=none")[1])["gateway"]["scored"]
        yield service


class Peer:
    def __init__(self, process, listener):
        self.process, self._listener = process, listener

    def count(self):
        return int(self._listener.heard[-1].payload)


@contextmanager
def peer(name, folder, broker, root):
    """It reads and publishes under the topic `root`."""
    model = folder / "models/pump/v1.json"
    command = {
        "Node-RED": lambda: _node_red(folder, broker, root, model),
        "Node.js script": lambda: ["node", PEERS / "script.js", broker.port, root, model],
        "paho and numpy": lambda: [sys.executable, PEERS / "plain.py", broker.port, root, model],
        "counter": lambda: [sys.executable, PEERS / "counter.py", broker.port, root],
    }[name]()
    listener = broker.client(f"{root}/count")
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=environment) as process:
        try:
            until(lambda: len(listener.heard) > 2)
            yield Peer(process, listener)
        finally:
            process.kill()


def install_peers():
    if not (PEERS / "node_modules").exists():
        subprocess.run([shutil.which("npm"), "install", "--silent", "--no-package-lock"], cwd=PEERS, check=True)


def _node_red(folder, broker, root, model):
    """MQTT in, one function that projects and batches, MQTT out."""
    stored = json.loads(model.read_text())
    start = f"""
        const project = global.get("project")({json.dumps(stored["parameters"])});
        const state = {{ project, channels: {json.dumps(stored["parameters"]["channels"])}, batch: [], count: 0 }};
        context.set("state", state);
        setInterval(() => {{
            state.count += state.batch.length;
            const payload = JSON.stringify(state.batch);
            if (state.batch.length) node.send({{ topic: "{root}/scores", qos: 1, payload }});
            node.send({{ topic: "{root}/count", qos: 0, payload: String(state.count) }});
            state.batch = [];
        }}, 250);"""
    each = """
        const state = context.get("state");
        const values = msg.payload.values ?? state.channels.map((name) => msg.payload[name]);
        const { scores, q } = state.project(values);
        state.batch.push([msg.topic.split("/")[1], msg.payload.ts, scores, q]);"""
    linked = {"z": "tab", "broker": "broker"}
    flow = [
        {"id": "tab", "type": "tab"},
        {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": broker.port, "protocolVersion": 4},
        {"id": "in", "type": "mqtt in", "topic": f"{root}/+/readings", "qos": "1", "datatype": "json", "wires": [["f"]]}
        | linked,
        {
            "id": "f",
            "type": "function",
            "z": "tab",
            "initialize": start,
            "func": each,
            "outputs": 1,
            "wires": [["out"]],
        },
        {"id": "out", "type": "mqtt out", "topic": "", "qos": "", "wires": []} | linked,
    ]
    (folder / "flows.json").write_text(json.dumps(flow))
    project = json.dumps(str(PEERS / "project.js"))
    (folder / "settings.js").write_text(
        f'module.exports = {{ httpAdminRoot: false, httpNodeRoot: false, uiHost: "127.0.0.1", flowFile: "flows.json", '
        f"telemetry: {{ enabled: false }}, functionGlobalContext: {{ project: require({project}) }} }};"
    )
    return ["node", PEERS / "node_modules/node-red/red.js", "--userDir", folder]
