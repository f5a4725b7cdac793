"""The real `reconstruct --broker` command as a process, and frames to send it."""

import os
import subprocess

from pydantic_core import to_json

from gateway.wire.frames.codec import FrameEncoder
from tests.support.command import COMMAND, Running


def model_message(model, gateway="gateway"):
    return f"pca/{gateway}/models/{model.name}/v{model.version}", model.published()


def frame_message(model, readings, start=0, stop=None, gateway="gateway", stream=7):
    """Readings `start` to `stop` of a stream, as the gateway would send them."""
    part = readings.take(slice(start, stop))
    scores = model.pca.project(part.values).scores
    return f"pca/{gateway}/scores", FrameEncoder(model, "packed").encode(part, scores, stream, start)


def event_message(gateway="gateway", **changes):
    event = {"id": "4f1c0a9be27d5c13", "state": "raised", "device": "p7", "kind": "bias", "severity": "warning"}
    event |= {"time": "2026-03-10T08:01:42Z", "model": "pump@v1", "q": 96.2, "message": f"p7 of {gateway}: 61.3 °C."}
    return f"pca/{gateway}/alarms/p7", to_json(event | changes)


def settle(receiver, client):
    """Returns once the receiver has kept everything published before."""
    marker = f"pca/{os.urandom(4).hex()}/scores"
    client.publish(marker, b"marker")
    receiver.logs(f"Rejected a message on '{marker}'")


class Reconstruct(Running):
    """Runs in `folder`, and keeps `state` there."""

    def __init__(self, folder, *flags):
        self.folder, self.flags = folder, flags
        self._log = folder / f"log-{os.urandom(4).hex()}"
        self.stdout = self._log.with_suffix(".out")

    def start(self, *more_flags):
        with self._log.open("w") as log, self.stdout.open("w") as stdout:
            command = [*COMMAND, "reconstruct", *map(str, [*self.flags, *more_flags])]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=stdout, stderr=log)
        self.logs("Listening")
        return self
