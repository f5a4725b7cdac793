"""Fixtures for every test."""

import os
from contextlib import ExitStack

# Before numpy loads: the test workers share a few cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from hypothesis import settings

from gateway.offline.synthetic import SensorArray
from gateway.store.registry import Registry
from tests.support.data import fitted
from tests.support.mqtt import Mosquitto
from tests.support.service import Service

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


@pytest.fixture
def start_broker(tmp_path):
    with ExitStack() as running:
        yield lambda *lines: running.enter_context(Mosquitto(tmp_path, *lines))


@pytest.fixture
def broker(start_broker):
    return start_broker()


@pytest.fixture
def start_service(tmp_path, model):
    """Starts `run` in `tmp_path`. Unless the test has put a model in `models` there, it gets `model`."""

    def start(*flags, ready=True, **options):
        if not (tmp_path / "models").exists():
            Registry(tmp_path / "models").add(model)
        service = running.enter_context(Service(tmp_path, *flags, ready=False, **options))
        if ready:
            service.until_ready()
        return service

    with ExitStack() as running:
        yield start
