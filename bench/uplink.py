"""Bytes, error and cost of score frames, beside general compressors.

Run: python -m bench.uplink [--data DIR] [sizes] [wire] [defaults] [rivals] [costs]
`rivals` needs `pip install pysz pcodec`. DIR holds the recordings that docs/performance.md names. It exits with 1 if a
target is missed.
"""

import argparse
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from bench.detection import recordings as tables
from bench.markdown import row, section, table, timings
from gateway.fitting import Training, fit_model
from gateway.offline.pump import CHANNELS, SENSORS, Pumps, pump_history
from gateway.offline.synthetic import SensorArray, device_names
from gateway.records import SECOND, Readings, numbered_channels
from gateway.wire.frames.codec import FrameEncoder, decode
from gateway.wire.frames.rests import Rests
from tests.support.data import START, fitted, readings_of

SEEDS = range(20)
STREAM, FIRST = 0xC0FFEE42, 30_000_000  # as after a year at 1 Hz: the index takes its full four bytes
LONGEST_WAIT = 300  # seconds, with --flush unset
# Rows to train on. The targets are for the first five, with the pump and appliances.
MACHINES = {"wind_R80711": 4000, "gas_turbine": 7411, "met_mast": 4000, "air_handler": 2880, "waterworks": 12_000}
OTHER_MACHINES = {"wind_R80721": 4000, "batadal": 8761}
missed = []


def target(what, met):
    print(f"\n{'Met' if met else 'MISSED'}: {what}")
    if not met:
        missed.append(what)


def chunks(readings, size):
    return [readings.take(slice(start, start + size)) for start in range(0, len(readings), size)]


def frames_of(model, readings, size, **options):
    encoder, rests = FrameEncoder(model, "packed", **options), Rests()
    parts = chunks(readings, min(size, encoder.max_readings))
    return [encoder.encode(part, model.pca.project(part.values).scores, STREAM, FIRST, rests) for part in parts]


def errors_of(model, readings, frames):
    decoded = [decode(frame, model).readings for frame in frames]
    values = np.concatenate([part.values for part in decoded])
    assert np.array_equal(np.concatenate([part.time for part in decoded]), readings.time)
    assert np.array_equal(np.isnan(values), np.isnan(readings.values))
    return np.nan_to_num(values - readings.values)


def size_of(frames, readings):
    return sum(map(len, frames)) / len(readings)


def rms(errors):
    return float(np.sqrt(np.mean(errors**2)))


@cache
def array_model(seed):
    return fitted(SensorArray(seed).sample(2000))


def synthetic(seed, rows, devices, jitter=0, unit=1, period=1):
    """A model, and healthy readings. With jitter, each device has its own phase and wavers by that sd."""
    model, readings = array_model(seed), readings_of(SensorArray(seed).sample(2000 + rows)[2000:], devices)
    readings.time[:] = START + (readings.time - START) * period
    if jitter:
        random = np.random.default_rng(seed)
        offset = random.integers(0, SECOND, devices)[readings.device] + random.normal(0, jitter, rows)
        times = readings.time + np.rint(offset / unit).astype(np.int64) * unit
        readings = Readings(readings.names, readings.device, times, readings.values).take(np.argsort(times))
    return model, readings


CLOCKS = {"regular": (0, 1), "2 ms jitter, in ms": (2000, 1000), "2 ms jitter, in µs": (2000, 1)}


@section("array-bytes")
def sizes(_):
    table(
        "Synthetic array, 20 seeds: payload against 64 bytes a reading",
        *(
            "devices",
            "readings in a frame",
            "times",
            "bytes a reading",
            "smaller",
            "worst seed",
            "more RMSE, worst seed",
        ),
    )
    cases = [(10, size, clock) for size in (1000, 10_000) for clock in CLOCKS]
    held = True
    for devices, size, clock in [*cases, (10, 100, "regular"), (1000, 10_000, "regular"), (10_000, 10_000, "regular")]:
        spent, added = [], []
        for seed in SEEDS:
            model, readings = synthetic(seed, 20_000, devices, *CLOCKS[clock])
            frames = frames_of(model, readings, size)
            exact = model.pca.reconstruct(model.pca.project(readings.values).scores) - readings.values
            spent.append(size_of(frames, readings))
            added.append(rms(errors_of(model, readings, frames)) / rms(exact) - 1)
        mean = float(np.mean(spent))
        row(devices, size, clock, mean, f"{64 / mean:.1f}x", f"{64 / max(spent):.1f}x", f"{max(added):.2%}")
        if (devices, clock) == (10, "regular") and size >= 1000:
            held &= 64 / max(spent) >= 20 and max(added) <= 0.01
    target("20x at 1% more RMSE, for 10 devices in frames of 1,000 or more", held)


def mqtt_bytes(topic, payload):
    """A QoS 1 PUBLISH of MQTT 5 without properties, and its PUBACK."""
    rest = 2 + len(topic) + 2 + 1 + payload
    return 1 + (rest.bit_length() + 6) // 7 + rest + 4


@section("one-device")
def wire(_):
    table(
        "One device of 16 channels, default settings, worst of 20 seeds",
        *("seconds between readings", "times", "bytes a frame", "smaller", "with MQTT"),
    )
    raw, held = mqtt_bytes("sensors/sim01/readings", 64), True
    for period, clock in [*((5, clock) for clock in CLOCKS), *((each, "regular") for each in (1, 10, 60, 300))]:
        count = LONGEST_WAIT // period
        runs = (frames_of(*synthetic(seed, 10 * count, 1, *CLOCKS[clock], period), count) for seed in SEEDS)
        size = round(max(np.mean(list(map(len, frames))) for frames in runs))
        on_the_wire = count * raw / mqtt_bytes("pca/gateway/scores", size)
        row(period, clock, size, f"{64 * count / size:.1f}x", f"{on_the_wire:.1f}x")
        held &= period != 5 or min(64 * count / size, on_the_wire) >= 5.33
    target("5.33x at 5 s", held)


@timings("packing")
def costs(_):
    table("CPU for each reading, µs, least of 15 runs", "data", "devices", "readings in a frame", "encode", "decode")
    arrays = [("healthy", 100, 2500), ("one device faulty", 100, 2500), ("all drifted", 100, 2500)]
    arrays += [("healthy", 10_000, 10_000), ("healthy", 1, 60)]
    for data, devices, size in [*arrays, ("pumps", 100, 2500), ("pumps", 1, 300)]:
        model, readings = synthetic(0, 8 * size, devices)
        if data == "one device faulty":
            readings.values[readings.device == 0, 4] += 3
        elif data == "all drifted":
            readings.values[:] += np.random.default_rng(0).normal(0, 2, (devices, 16))[readings.device]
        elif data == "pumps":
            model = fitted(Pumps(1, 60, 1).sample(10_000))
            readings = readings_of(Pumps(devices, 1, 2).sample(8 * size), devices)
        encoder, runs = FrameEncoder(model, "packed"), []
        parts = [(part, model.pca.project(part.values).scores) for part in chunks(readings, size)]
        for _ in range(15):
            began = time.process_time()
            frames = [encoder.encode(*part, STREAM, FIRST) for part in parts]
            encoded = time.process_time()
            for frame in frames:
                decode(frame, model)
            runs.append((encoded - began, time.process_time() - encoded))
        row(data, devices, size, *(np.min(runs, axis=0) / len(readings) * 1e6).tolist())


def recordings(folder):
    """Each one's name, whether the targets are for it, its times and values, and its rows to train on."""

    def machines(rows, counts):
        for name, cut in rows.items():
            frame = pl.read_csv(folder / f"machines/{name}.csv.gz", infer_schema=False).drop("label", strict=False)
            times = frame["time"].str.to_datetime(time_unit="us").cast(pl.Int64).to_numpy()
            yield name, counts, times, frame.drop("time").cast(pl.Float64).to_numpy(order="c"), cut

    yield "pump", True, *pump_history(1, days=30), 14 * 1440
    yield from machines(MACHINES, True)
    yield "appliances", True, *tables.load(folder, "appliances"), 2000
    yield from machines(OTHER_MACHINES, False)
    yield "ETTh1", False, *tables.load(folder, "ETTh1"), 2000
    rig = pl.concat(pl.read_csv(path, separator=";", infer_schema=False) for path in folder.glob("skab/valve1/*"))
    rig = rig.sort("datetime")
    times = rig["datetime"].str.to_datetime(time_unit="us").cast(pl.Int64).to_numpy()
    yield "SKAB, valve 1", False, times, rig[:, 1:9].cast(pl.Float64).to_numpy(order="c"), 4000
    plant = np.concatenate([np.loadtxt(folder / f"tep/d{fault:02}_te.dat") for fault in (0, 1, 4, 11)])
    yield "Tennessee Eastman", False, START + np.arange(len(plant)) * 180 * SECOND, plant, 960


def trials(folder):
    """Name, whether the targets are for it, a model, the later readings, and the ranges in training and overall."""
    for name, counts, times, values, cut in recordings(folder):
        readings = Readings(device_names(1), np.zeros(len(values), np.int64), times, values)
        training = Training(readings.take(slice(cut)), numbered_channels(values.shape[1]), name, timed=True)
        ranges = [np.nanmax(some, axis=0) - np.nanmin(some, axis=0) for some in (values[:cut], values)]
        yield name, counts, fit_model(training, "pump", 1, START).model, readings.take(slice(cut, None)), ranges


@section("default-bounds")
def defaults(folder):
    table(
        "Default bounds: the worst error as a share of the channel's range, and bytes a reading",
        *("data", "bytes as float32", "error, median channel", "worst channel", "in frames of 1,000", "of 60", "of 5"),
    )
    for name, _, model, readings, (_, ranges) in trials(folder):
        frames = frames_of(model, readings, 1000)
        errors = np.abs(errors_of(model, readings, frames))
        assert (errors <= FrameEncoder(model, "packed").bounds).all()
        shares = errors.max(axis=0)[ranges > 0] / ranges[ranges > 0]
        some = readings.take(slice(3000))
        short = [size_of(frames_of(model, some, size), some) for size in (60, 5)]
        row(name, 4 * len(ranges), f"{np.median(shares):.2%}", f"{shares.max():.2%}", size_of(frames, readings), *short)
        if name == "pump":
            stopped = (readings.values == 0) & [SENSORS[channel].zero_at_rest for channel in CHANNELS]
            met = np.median(shares) <= 0.025 and shares.max() <= 0.08 and not errors[stopped].any()
    target("on the pump, 2.5% of range for the median channel, 8% for any, and exact at rest", met)


def sz3_bytes(steps):
    """With its default predictor, then with the better of two. Channels go as columns, as rows or end to end."""
    from pysz import sz, szAlgorithm, szConfig, szErrorBoundMode

    def size(layout, algorithm):
        config = szConfig()
        config.errorBoundMode, config.absErrorBound, config.cmprAlgo = szErrorBoundMode.ABS, 0.5, algorithm
        return len(sz.compress(np.ascontiguousarray(layout, np.float32), config)[0])

    usual, other = (
        min(size(layout, algorithm) for layout in (steps, steps.T, steps.T.ravel()))
        for algorithm in (szAlgorithm.INTERP_LORENZO, szAlgorithm.LORENZO_REG)
    )
    return usual, min(usual, other)


def pcodec_bytes(steps):
    """With a chunk for each channel, then at its highest level and also end to end. It is lossless, so we round."""
    from pcodec import ChunkConfig, standalone

    def size(chunks, **options):
        return sum(len(standalone.simple_compress(chunk, ChunkConfig(**options))) for chunk in chunks)

    whole = np.ascontiguousarray(np.rint(steps.T), np.int32)
    return size(whole), min(size(chunks, compression_level=12) for chunks in (whole, [whole.ravel()]))


@section("compressors")
def rivals(folder):
    table(
        "Bytes a reading at a bound of 0.5% of each channel's range in training, in frames of 1,000",
        *("data", "packed", "SZ3", "Pcodec", "gain", "SZ3, tuned", "Pcodec, tuned", "gain"),
    )
    gains = {True: [], False: []}
    for name, counts, model, readings, (ranges, _) in trials(folder):
        bounds = 0.005 * np.where(ranges > 0, ranges, 1)
        frames = frames_of(model, readings, 1000, bounds=dict(zip(model.channels, bounds, strict=True)))
        assert (np.abs(errors_of(model, readings, frames)) <= bounds).all()
        # The others get no times, names or missing values, and each channel in units of twice its bound.
        filled = pl.DataFrame(readings.values).fill_nan(None).fill_null(strategy="forward").fill_null(0).to_numpy()
        parts = np.split(filled / (2 * bounds), range(1000, len(filled), 1000))
        totals = np.sum([[sz3_bytes(part), pcodec_bytes(part)] for part in parts], axis=0)
        ours, (usual, tuned) = size_of(frames, readings), (totals.T / len(readings)).tolist()
        gains[counts].append(gain := (min(usual) / ours, min(tuned) / ours))
        row(name, ours, *usual, f"{gain[0]:.2f}x", *tuned, f"{gain[1]:.2f}x")
    for counts, each in gains.items():
        usual, tuned = (f"{mean:.2f}x" for mean in np.exp(np.log(each).mean(axis=0)))
        row(f"**Geometric mean of the {'first' if counts else 'last'} {len(each)}**", "", "", "", usual, "", "", tuned)
    for counts, each in gains.items():
        for how, found in zip(("as they come", "tuned"), np.transpose(each), strict=False):
            words = f"{np.exp(np.log(found).mean()):.2f}x on average and {found.min():.2f}x at least, {how}"
            if counts:
                target(f"1.3x, and behind on none: {words}", np.log(found).mean() >= np.log(1.3) and found.min() > 1)
            else:
                print(f"\nOn the other recordings: {words}")


def main():
    parts = {part.__name__: part for part in (sizes, wire, defaults, rivals, costs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    if not arguments.data and {"defaults", "rivals"} & set(arguments.parts):
        parser.error("`defaults` and `rivals` need the recordings. Give --data, or name other parts.")
    for name in arguments.parts:
        parts[name](arguments.data)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
