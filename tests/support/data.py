"""Readings and models from plain arrays."""

import numpy as np

from gateway.fitting import Training, fit_model
from gateway.offline.synthetic import device_names
from gateway.records import SECOND, Readings, numbered_channels

START = 1_773_129_600 * SECOND


def readings_of(values, devices=1):
    """The rows dealt out to the devices in turn, each device reporting once a second."""
    rows = np.arange(len(values))
    return Readings(device_names(devices), rows % devices, START + rows // devices * SECOND, values)


def fitted(values, name="pump", version=1, channels=None, devices=1, **options):
    training = Training(
        readings_of(values, devices), channels or numbered_channels(values.shape[1]), "test", timed=True
    )
    return fit_model(training, name, version, START, **options).model
