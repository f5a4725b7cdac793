"""CPU for each message in every payload format: reading it, and the whole service behind a real Mosquitto.

Run: python -m bench.formats
16 channels and 100 devices. Linux only, since the service's CPU time comes from /proc.
"""

import json
import signal
import statistics
import struct
import tempfile
import time
from pathlib import Path

from bench.markdown import row, table, timings
from bench.proc import main_thread_seconds
from gateway.engine.join import Join
from gateway.live.pacing import COMMIT_EVERY
from gateway.offline.synthetic import SensorArray
from gateway.records import SECOND, numbered_channels
from gateway.store.registry import Registry
from gateway.survey.outputs import as_toml
from gateway.wire.payloads.settings import PayloadSettings
from tests.support.data import START, fitted, readings_of
from tests.support.mqtt import Mosquitto
from tests.support.payloads import as_nested_json, as_sensor_topics, as_sparkplug, batch, decoder_for, rows_of
from tests.support.service import Service

CHANNELS = numbered_channels(16)
MESSAGES, BATCH, RUNS = 60_000, 500, 5


def one_message(encode):
    """For the forms with a message for each reading. `encode` takes milliseconds and the values by name."""
    return lambda readings, channels: (
        (f"sensors/{device}/readings", encode(time // 1000, dict(zip(channels, values, strict=True))))
        for device, time, values in rows_of(readings)
    )


def bare_numbers(readings, channels):
    for device, _, values in rows_of(readings):
        yield from ((f"plant/{device}/{name}", str(x)) for name, x in zip(channels, values, strict=True))


def records(ms, values):
    return json.dumps({"values": [{"id": name, "v": x, "q": True, "t": ms} for name, x in values.items()]})


def senml(ms, values):
    first, *rest = ({"n": name, "v": x} for name, x in values.items())
    return json.dumps([first | {"bt": ms / 1000}, *rest])


def influx(ms, values):
    return f"pump,site=north {','.join(f'{name}={x}' for name, x in values.items())} {ms}000000"


NESTED = {"device": "meta.deviceId", "time": "meta.time", "channels": {c: f"skid.{c}.reading" for c in CHANNELS}}
FORMS = {
    "plain JSON, a list": (one_message(lambda ms, x: json.dumps({"ts": ms / 1000, "values": [*x.values()]})), {}),
    "plain JSON, by name": (one_message(lambda ms, x: json.dumps({"ts": ms / 1000, **x})), {}),
    "float32": (one_message(lambda _, x: struct.pack("<16f", *x.values())), {"format": "float32"}),
    "numbers": (one_message(lambda _, x: ",".join(map(str, x.values()))), {"format": "numbers"}),
    "nested JSON": (as_nested_json, {"topic": "plant/uplink", "mapping": NESTED}),
    "tag records": (
        one_message(records),
        {"mapping": {"values": "values", "tag": "id", "value": "v", "quality": "q", "time": "t"}},
    ),
    "SenML": (one_message(senml), {"format": "senml"}),
    "line protocol": (one_message(influx), {"format": "influx"}),
    "Sparkplug B": (as_sparkplug, {"format": "sparkplug"}),
    "topic per sensor, bare": (bare_numbers, {"topic": "plant/{device}/{channel}"}),
    "topic per sensor, JSON": (
        as_sensor_topics,
        {"topic": "plant/{device}/{channel}", "mapping": {"time": "timestamp_ms"}},
    ),
}


def reading_cost(messages, settings):
    """Seconds to decode and join, and the number of readings made."""
    batches = [batch(messages[at : at + BATCH]) for at in range(0, len(messages), BATCH)]
    decoder, rule = decoder_for(CHANNELS, **settings), PayloadSettings(**settings).join
    join, count, started = rule and Join(len(CHANNELS), rule), 0, time.process_time()
    for at, each in enumerate(batches):
        decoded = decoder.decode(each, START + at * SECOND // 100)
        assert not decoded.rejections, decoded.rejections[0]
        if join:
            join.add(decoded.updates)
        count += len(join.take(decoded.readings.names) if join else decoded.readings)
    return time.process_time() - started, count


def service_cost(messages, settings, model):
    """The messages wait at the broker while the service is paused, so that it takes them as fast as it can.

    The scrapes that follow its progress are left out: they would add the same to every format, and flatter the ratios.
    """
    with tempfile.TemporaryDirectory() as name, Mosquitto(folder := Path(name)) as broker:
        Registry(folder / "models").add(model)
        (folder / "gateway.toml").write_text(as_toml(settings))
        client, step, costs = broker.client(), len(messages) // RUNS, []
        with Service(folder, "--broker", broker.url, "--config", "gateway.toml") as service:
            for at in range(0, len(messages), step):
                service.process.send_signal(signal.SIGSTOP)
                client.publish_all(messages[at : at + step])
                before = main_thread_seconds(service.process)
                service.process.send_signal(signal.SIGCONT)
                while service.metric("messages_received_total") < at + step:
                    time.sleep(0.2)
                time.sleep(COMMIT_EVERY)
                costs.append(main_thread_seconds(service.process) - before)
        return statistics.median(costs) * RUNS


@timings("formats")
def main():
    sensors = SensorArray(seed=0)
    model, readings = fitted(sensors.sample(2000)), readings_of(sensors.sample(MESSAGES).round(4), devices=100)
    table("CPU for each message", "format", "parsing, µs", "whole service, µs", "times plain JSON")
    plain = None
    for name, (form, settings) in FORMS.items():
        rows = MESSAGES // len(CHANNELS) if "{channel}" in settings.get("topic", "") else MESSAGES
        messages = list(form(readings.take(slice(rows)), CHANNELS))
        parsing, count = min(reading_cost(messages, settings) for _ in range(RUNS))
        assert count == rows
        whole = service_cost(messages, settings, model)
        plain = plain or whole
        row(name, *(f"{each:.1f}" for each in (1e6 * parsing / MESSAGES, 1e6 * whole / MESSAGES, whole / plain)))


if __name__ == "__main__":
    main()
