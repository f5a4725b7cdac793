"""Units in alarms."""

import pytest

from gateway.detect.findings import Size
from gateway.detect.settings import DetectionSettings
from gateway.detect.wording import sized
from gateway.engine.runtime import Runtime
from gateway.errors import UserError
from gateway.settings import load_settings
from gateway.units import units_of
from tests.support.data import readings_of


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("flow [m³/h]", "m³/h"),
        ("Pressure (bar)", "bar"),
        ("T(°C)", "°C"),
        ("Bearing (DE)", None),
        ("temp[2]", None),
        ("[kW]", None),
        ("speed", None),
    ],
)
def test_a_name_may_end_in_its_unit(name, unit):
    assert units_of([name], {}) == [unit]


def test_a_setting_beats_the_name_and_can_take_its_unit_away():
    settings = load_settings(None, {"unit": ["a [K]=°C", "b [x]=", "other=V"]})
    assert units_of(["a [K]", "b [x]"], settings.unit) == ["°C", None]
    with pytest.raises(UserError, match="--unit CHANNEL=UNIT"):
        load_settings(None, {"unit": ["°C"]})


def test_an_alarm_gives_its_values_in_the_channels_unit(model, array):
    readings = readings_of(array.sample(300))
    readings.values[200:, 2] += 5
    event = Runtime(model, DetectionSettings(), {"ch03": "°C"}).process(readings).changes[0].event
    assert event.channels[0].unit == "°C"
    assert " °C" in event.message


@pytest.mark.parametrize(
    ("size", "unit", "text"),
    [
        (Size(9.63, 0.801), "°C", "9.6 °C above expected, rising 0.8 a day"),
        (Size(-1234.0, -20.0), "rpm", "1,200 rpm below expected, falling 20 a day"),
        (Size(0.5, None), None, "0.5 above expected"),
    ],
)
def test_a_size_reads_as_a_sentence(size, unit, text):
    assert sized(size, unit) == text
