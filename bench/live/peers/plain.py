"""A plain paho and numpy client: python plain.py PORT ROOT MODEL.json"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from paho.mqtt import client as paho

port, root, model = sys.argv[1:]
parameters = json.loads(Path(model).read_text())["parameters"]
mean, scale, components = (np.array(parameters[name]) for name in ("mean", "scale", "components"))
batch, count, flush_at = [], 0, time.monotonic() + 0.5
client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.on_message = lambda _, __, message: batch.append((message.topic.split("/")[1], json.loads(message.payload)))
client.connect("127.0.0.1", int(port))
client.subscribe(f"{root}/+/readings", 1)
while client.loop(0.05) == paho.MQTT_ERR_SUCCESS:
    if time.monotonic() >= flush_at:
        if batch:
            centred = (np.array([reading["values"] for _, reading in batch]) - mean) / scale
            scores = centred @ components.T
            q = ((centred - scores @ components) ** 2).sum(axis=1)
            rows = zip(batch, scores.tolist(), q.tolist(), strict=True)
            output = [[name, each["ts"], *rest] for (name, each), *rest in rows]
            client.publish(f"{root}/scores", json.dumps(output), 1)
        count, flush_at = count + len(batch), time.monotonic() + 0.25
        client.publish(f"{root}/count", count)
        batch.clear()
