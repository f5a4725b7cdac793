"""Fixtures for every test."""

import os

# Before numpy loads: the test workers share a few cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from gateway.offline.synthetic import SensorArray
from tests.support.data import fitted

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture
def array():
    """The synthetic array that `model` was fitted on, past its training rows."""
    sensors = SensorArray(seed=0)
    sensors.sample(2000)
    return sensors


@pytest.fixture(scope="session")
def model():
    return fitted(SensorArray(seed=0).sample(2000))
