"""Streams through the engine, and the alarms that come of them."""

from functools import cache

import numpy as np

from gateway.detect.settings import DetectionSettings
from gateway.durations import DAY
from gateway.engine.runtime import Runtime
from gateway.fitting import Training, fit_model
from gateway.offline.pump import CHANNELS, UNITS, Pumps
from gateway.offline.synthetic import SensorArray, SensorFault, device_names
from gateway.records import SECOND, Readings, numbered_channels
from tests.support.data import START


def spaced(values, period, devices=1):
    """The rows dealt out to the devices in turn, each device reporting every `period` seconds."""
    rows = np.arange(len(values))
    return Readings(device_names(devices), rows % devices, START + rows // devices * period * SECOND, values)


def model_of(readings, channels=None, running=None):
    channels = channels or numbered_channels(readings.values.shape[1])
    return fit_model(Training(readings, channels, "test", True, running), "pump", 1, START).model


def watch(model, values, devices=1, period=1, **settings):
    """The engine afterwards, and its changes."""
    engine = Runtime(model, DetectionSettings(**settings), UNITS)
    return engine, engine.process(spaced(values, period, devices)).changes


def story(changes, advisories=False):
    """Each change as words, such as "bias ch05" or "recovered ch05"."""
    events = [change.event for change in changes if advisories or change.event.severity != "advisory"]
    return [" ".join([event.reason or event.kind, *(each.name for each in event.channels[:1])]) for event in events]


def raises(changes):
    """Those that raise an alarm, advisories aside."""
    return [change for change in changes if change.event.state == "raised" and change.event.severity != "advisory"]


def in_alarm(changes, rows):
    """Whether an alarm is up at each of one device's rows."""
    steps = np.zeros(rows, int)
    for change in changes:
        if change.event.severity != "advisory":
            steps[change.row] += 1 if change.event.state == "raised" else -1
    return steps.cumsum() > 0


def pump_values(days, *faults, period=60, seed=0, devices=1):
    """From the first day of training on, so a fault's start counts from there."""
    return Pumps(devices, period, seed, faults).sample(round(days * DAY / period) * devices)


@cache
def pump_model(period=60, seed=0, devices=1, days=14):
    return model_of(spaced(pump_values(days, period=period, seed=seed, devices=devices), period, devices), CHANNELS)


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
