"""Bytes, error and cost of score frames, beside other ways to send the same readings.

Run: python -m bench.uplink [--data DIR]
DIR holds appliances/, ett/, skab/ and tep/; docs/uplink.md names their sources.
"""

import argparse
import time
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import zstandard

from bench.markdown import row, table
from gateway.offline.synthetic import SensorArray, device_names
from gateway.records import SECOND, Readings
from gateway.wire.frames.codec import FrameEncoder, decode
from tests.support.data import START, fitted, readings_of

SEEDS = range(20)
STREAM, FIRST = 0xC0FFEE42, 30_000_000  # as after a year at 1 Hz: the index takes its full four bytes
BOUNDS = (5, 1, 0.2)  # in residual standard deviations


def chunks(readings, size):
    return [readings.take(slice(start, start + size)) for start in range(0, len(readings), size)]


def frames_of(model, readings, size, encoding="packed", **options):
    encoder = FrameEncoder(model, encoding, **options)
    parts = chunks(readings, min(size, encoder.max_readings))
    return [encoder.encode(part, model.pca.project(part.values).scores, STREAM, FIRST) for part in parts]


def errors_of(model, readings, frames):
    decoded = [decode(frame, model).readings for frame in frames]
    assert np.array_equal(np.concatenate([part.time for part in decoded]), readings.time)
    return np.concatenate([part.values for part in decoded]) - readings.values


def rms(errors):
    return float(np.sqrt(np.mean(errors**2)))


def synthetic(seed, rows, devices, jitter=0, unit=1):
    """A model, and healthy readings at 1 Hz. With jitter, each device has its own phase and wavers by that sd."""
    array = SensorArray(seed)
    model = fitted(array.sample(2000))
    readings = readings_of(array.sample(rows), devices)
    if jitter:
        random = np.random.default_rng(seed)
        offset = random.integers(0, SECOND, devices)[readings.device] + random.normal(0, jitter, rows)
        times = readings.time + np.rint(offset / unit).astype(np.int64) * unit
        readings = Readings(readings.names, readings.device, times, readings.values).take(np.argsort(times))
    return model, readings


CLOCKS = {"regular": (0, 1), "2 ms jitter, in ms": (2000, 1000), "2 ms jitter, in µs": (2000, 1)}


def payload_sizes():
    table(
        "Synthetic array, 20 seeds: payload against 64 bytes a reading (target: 20x at 1% more RMSE)",
        *("devices", "frame", "times", "bytes a reading", "smaller, mean", "worst seed", "more RMSE, worst seed"),
    )
    cases = [(10, size, clock) for size in (1000, 10_000) for clock in CLOCKS]
    for devices, size, clock in [*cases, (10, 100, "regular"), (1000, 10_000, "regular"), (10_000, 10_000, "regular")]:
        sizes, added = [], []
        for seed in SEEDS:
            model, readings = synthetic(seed, 20_000, devices, *CLOCKS[clock])
            frames = frames_of(model, readings, size)
            exact = model.pca.reconstruct(model.pca.project(readings.values).scores) - readings.values
            sizes.append(sum(map(len, frames)) / len(readings))
            added.append(rms(errors_of(model, readings, frames)) / rms(exact) - 1)
        mean = float(np.mean(sizes))
        row(devices, size, clock, mean, f"{64 / mean:.1f}x", f"{64 / max(sizes):.1f}x", f"{max(added):.2%}")


def mqtt_bytes(topic, payload):
    """A QoS 1 PUBLISH of MQTT 5 without properties, and its PUBACK."""
    rest = 2 + len(topic) + 2 + 1 + payload
    return 1 + (rest.bit_length() + 6) // 7 + rest + 4


def wire_sizes():
    table(
        "One device at 1 Hz, default settings, worst of 20 seeds (target: 5.33x on the wire)",
        *("times", "frame, bytes", "MQTT against MQTT", "with TLS and TCP/IP", "MQTT against bare 64 bytes"),
    )
    # Each way: a TLS 1.3 record, and IPv4 and TCP headers with timestamps.
    below = 2 * (22 + 52)
    raw = mqtt_bytes("sensors/sim01/readings", 64)
    for clock in CLOCKS:
        runs = (frames_of(*synthetic(seed, 1000, 1, *CLOCKS[clock]), 10) for seed in SEEDS)
        worst = max(runs, key=lambda frames: sum(map(len, frames)))
        sent = np.mean([mqtt_bytes("pca/gateway/scores", len(frame)) for frame in worst])
        ratios = (10 * raw / sent, 10 * (raw + below) / (sent + below), 640 / sent)
        row(clock, f"{np.mean(list(map(len, worst))):.0f}", *(f"{ratio:.1f}x" for ratio in ratios))


def costs():
    table("CPU for each reading, µs", "data", "devices", "frame", "encoding", "encode", "decode")
    cases = [("healthy", devices, size, "packed") for devices, size in ((1, 1000), (10, 1000), (100, 10_000))]
    cases += [("healthy", 10_000, 10_000, "packed"), ("healthy", 1, 10, "packed")]
    cases += [(data, 100, 10_000, "packed") for data in ("one device faulty", "all drifted")]
    cases += [("healthy", 100, 10_000, encoding) for encoding in ("float32", "json")]
    for data, devices, size, encoding in cases:
        model, readings = synthetic(0, 10 * size if size > 1000 else 100 * size, devices)
        if data == "one device faulty":
            readings.values[readings.device == 0, 4] += 3
        elif data == "all drifted":
            readings.values[:] += np.random.default_rng(0).normal(0, 2, (devices, 16))[readings.device]
        encoder = FrameEncoder(model, encoding)
        parts = [(part, model.pca.project(part.values).scores) for part in chunks(readings, size)]
        runs = []
        for _ in range(5):
            began = time.process_time()
            frames = [encoder.encode(*part, STREAM, FIRST) for part in parts]
            encoded = time.process_time()
            for frame in frames:
                decode(frame, model)
            runs.append((encoded - began, time.process_time() - encoded))
        row(data, devices, size, encoding, *(np.median(runs, axis=0) / len(readings) * 1e6).tolist())


def recordings(folder):
    """Each recording's name, values and times. The targets are for the first two."""

    def timed(frame, column, channels):
        values = frame.select(pl.col(channels).str.strip_chars().cast(pl.Float64)).to_numpy(order="c")
        return values, frame[column].str.to_datetime(time_unit="us").cast(pl.Int64).to_numpy()

    house = pl.read_csv(folder / "appliances/energydata_complete.csv", infer_schema=False)
    yield "appliances", *timed(house, "date", [f"{x}{n}" for n in (1, 2, 3, 4, 5, 7, 8, 9) for x in ("T", "RH_")])
    transformer = pl.read_csv(folder / "ett/ETTh1.csv", infer_schema=False)
    yield "ETTh1", *timed(transformer, "date", transformer.columns[1:])
    pump = pl.concat(pl.read_csv(path, separator=";", infer_schema=False) for path in folder.glob("skab/valve1/*"))
    yield "SKAB valve1", *timed(pump.sort("datetime"), "datetime", pump.columns[1:9])
    plant = np.concatenate([np.loadtxt(folder / f"tep/d{fault:02}_te.dat") for fault in (0, 1, 4, 11)])
    yield "Tennessee Eastman", plant, START + np.arange(len(plant)) * 180 * SECOND


def deadband(readings, bounds, size):
    """Report by exception: its bytes plain, its bytes batched under zstd, and its errors.

    Plain, a report is an 8-byte time, then a channel byte and a float32 for each value that moved past its bound.
    Batched, it is a bit for each value, the float32s by channel, and the times' differences. Neither pays for
    headers or names, and unlike a frame both may lean on what was sent before.
    """
    last, sent, errors = np.full(len(bounds), np.inf), [], []
    for values in readings.values:
        sent.append(np.abs(values - last) > bounds)
        last = np.where(sent[-1], values, last)
        errors.append(last - values)
    sent, batched = np.array(sent), 0
    for start in range(0, len(readings), size):
        part, moved = readings.take(slice(start, start + size)), sent[start : start + size].T
        content = np.packbits(moved).tobytes() + part.values.T[moved].astype("<f4").tobytes() + time_bytes(part)
        batched += len(zstandard.compress(content))
    return 8 * sent.any(axis=1).sum() + 5 * sent.sum(), batched, np.array(errors)


def time_bytes(part):
    return np.diff(part.time, prepend=0).tobytes()


def zstd_floats(part):
    return len(zstandard.compress(part.values.T.astype("<f4").tobytes() + time_bytes(part)))


def quantised_deltas(part, bounds):
    """Each channel rounded to twice its bound, differenced, and deflated in byte planes at the highest level."""
    moves = np.diff(np.rint(part.values / (2 * bounds)).astype(np.int64), axis=0, prepend=0).T.ravel()
    planes = ((moves << 1) ^ (moves >> 63)).astype("<u4").view(np.uint8).reshape(-1, 4).T
    return len(zlib.compress(planes.tobytes() + time_bytes(part), 9))


def real_data(folder, size):
    table(
        f"Recordings, fitted on the first quarter, bytes a reading in frames of {size:,} (target: half of deadband)",
        *("data", "bound, sd", "packed", "deadband", "share", "deadband, zstd", "share", "quantised deltas"),
        *("zstd floats", "RMS error, sd", "of deadband"),
    )
    for name, values, times in recordings(folder):
        cut = len(values) // 4
        model = fitted(values[:cut])
        readings = Readings(device_names(1), np.zeros(len(values) - cut, np.int64), times[cut:], values[cut:])
        parts, sd = chunks(readings, size), model.pca.residual_sd
        for bound in BOUNDS:
            frames = frames_of(model, readings, size, bound_sd=bound)
            errors = errors_of(model, readings, frames)
            assert (np.abs(errors) <= bound * sd).all()
            plain, batched, held = deadband(readings, bound * sd, size)
            deltas = sum(quantised_deltas(part, bound * sd) for part in parts)
            totals = (sum(map(len, frames)), plain, batched, deltas, sum(map(zstd_floats, parts)))
            ours, plain, batched, deltas, floats = (float(total / len(readings)) for total in totals)
            shares = (plain, f"{ours / plain:.0%}", batched, f"{ours / batched:.0%}")
            row(name, bound, ours, *shares, deltas, floats, rms(errors / sd), rms(held / sd))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR")
    folder = parser.parse_args().data
    payload_sizes()
    wire_sizes()
    costs()
    if folder:
        real_data(folder, 1000)
        real_data(folder, 100)


if __name__ == "__main__":
    main()
