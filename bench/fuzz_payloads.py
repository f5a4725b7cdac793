"""Coverage-guided fuzzing of the way in: MQTT packets, each payload format, the engine and the frames.

Any exception or numerical warning is a failure.
Run: pip install atheris && python -m bench.fuzz_payloads -max_total_time=120
"""

import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gateway.mqtt.packets", "gateway.wire", "gateway.engine"]):
    from gateway.detect.settings import DetectionSettings
    from gateway.engine.runtime import Runtime
    from gateway.mqtt.packets import MalformedStreamError, Splitter
    from gateway.offline.synthetic import SensorArray
    from gateway.wire.frames.codec import FrameEncoder, decode
    from gateway.wire.messages import Messages
    from gateway.wire.payloads.devices import DeviceRegistry
    from gateway.wire.payloads.settings import PayloadSettings

from tests.support.data import START, fitted
from tests.support.payloads import SAMPLES, sample_messages

MODEL = fitted(SensorArray(0, 4).sample(500), channels=["flow", "pressure", "temp", "vib"])
ENCODER = FrameEncoder(MODEL, "packed")
RECORDS = {"values": "values", "tag": "id", "value": "v", "time": "t", "tag_pattern": "*.{device}.{channel}"}
ROUTES = [
    *(PayloadSettings(topic="#", format=form) for form in ("json", "senml", "influx", "numbers", "float32")),
    PayloadSettings(topic="+/+/{device}/{channel}"),
    PayloadSettings(topic="#", mapping=RECORDS),
    PayloadSettings(format="sparkplug"),
]
APART = b"\xff\xfe"  # between topics and payloads in an input


def check(content):
    with suppress(MalformedStreamError):
        Splitter(True, 50).feed(content, Messages())
    runtime = Runtime(MODEL, DetectionSettings(), devices=DeviceRegistry(5))
    runtime.open([ROUTES[int.from_bytes(content[:1]) % len(ROUTES)]])
    parts = content[1:].split(APART)
    for topic, payload in 2 * list(zip(parts[::2], parts[1::2], strict=False)):  # a known topic takes the quick way
        runtime.receive([(0, Messages().append(topic, payload), START)])
    runtime.retire()
    runtime.end_rounds()
    runtime.settle(START)
    for alarm in runtime.monitor.log.news:
        (alarm.cleared or alarm.raised).published()
    for frame, _ in runtime.framer.take(ENCODER, 5, everything=True):
        decode(frame, MODEL)


def main():
    warnings.simplefilter("error", RuntimeWarning)
    with tempfile.TemporaryDirectory() as corpus:
        for name in SAMPLES:
            sample = APART.join(part for topic, payload in sample_messages(name) for part in (topic.encode(), payload))
            for route in range(len(ROUTES)):
                Path(corpus, f"{name}-{route}").write_bytes(bytes([route]) + sample)
        atheris.Setup([*sys.argv, corpus], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
