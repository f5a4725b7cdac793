"""Streams through the engine, and the alarms that come of them."""

import numpy as np

from gateway.detect.settings import DetectionSettings
from gateway.engine.runtime import Runtime
from gateway.offline.synthetic import SensorArray, SensorFault
from tests.support.data import readings_of


def watch(model, values, devices=1, **settings):
    """The engine afterwards, and its changes."""
    engine = Runtime(model, DetectionSettings(**settings))
    return engine, engine.process(readings_of(values, devices)).changes


def story(changes, advisories=False):
    """Each change as words, such as "bias ch05" or "recovered ch05"."""
    events = [change.event for change in changes if advisories or change.event.severity != "advisory"]
    return [f"{event.reason or event.kind} {event.channels[0].name}" for event in events]


def faulty(values, *faults: SensorFault, seed=0):
    rows = np.arange(len(values))
    for fault in faults:
        fault.apply(values, np.zeros_like(rows), rows, np.random.default_rng(seed))
    return values


def weather(rows, seed=0, channels=8):
    """Smooth channels that share three slow causes, and each wander a little on their own."""
    random = np.random.default_rng(seed)
    mixing = SensorArray(seed, channels).mixing
    shocks = random.standard_normal((rows + 500, 3 + channels))
    memory = 0.99 ** np.arange(500)
    slow = np.column_stack([np.convolve(column, memory, "valid")[:rows] for column in shocks.T]) / 7
    return slow[:, :3] @ mixing.T + 0.3 * slow[:, 3:] + 0.01 * random.standard_normal((rows, channels))
