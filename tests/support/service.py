"""The real `run` command as a process, and what to send it."""

import os
import re
import subprocess
import urllib.error
import urllib.request

from prometheus_client.parser import text_string_to_metric_families
from pydantic_core import to_json

from gateway.records import SECOND
from tests.support.command import COMMAND, Running


def messages_of(readings):
    """Each reading as a default JSON message."""
    return [
        (
            f"sensors/{readings.names[device]}/readings",
            to_json({"ts": time / SECOND, "values": values}, inf_nan_mode="null"),
        )
        for device, time, values in zip(readings.device, readings.time.tolist(), readings.values.tolist(), strict=True)
    ]


class Service(Running):
    """Runs in `folder`, so it finds `models` and keeps `state` there."""

    def __init__(self, folder, *flags, env=None, ready=True):
        self.folder, self.flags, self.env = folder, flags, env or {}
        self._log = folder / f"log-{os.urandom(4).hex()}"
        self.start(ready=ready)

    def start(self, *more_flags, ready=True):
        with self._log.open("a") as log:
            self._since = log.tell()
            self.process = subprocess.Popen(
                [*COMMAND, "run", "--http", "127.0.0.1:0", *map(str, [*self.flags, *more_flags])],
                cwd=self.folder,
                env=os.environ | self.env,
                stdout=log,
                stderr=log,
            )
        if ready:
            self.until_ready()

    def until_ready(self):
        self.until(lambda: self.get("/readyz")[0] == 200)

    @property
    def url(self):
        return self.until(lambda: re.search(r"(http://127.0.0.1:\d+)/", self.log))[1]

    def get(self, path):
        try:
            with urllib.request.urlopen(self.url + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, name, **labels):
        """The sum of the matching series. The prefix may be left out."""
        samples = [
            each for family in text_string_to_metric_families(self.get("/metrics")[1]) for each in family.samples
        ]
        names = (name, f"pca_gateway_{name}")
        return sum(each.value for each in samples if each.name in names and labels.items() <= each.labels.items())

    def reaches(self, name, value, **labels):
        self.until(lambda: self.metric(name, **labels) >= value)
        assert self.metric(name, **labels) == value
