"""Makes the test vectors of the frame format. Only a new format version calls for new ones.

Run: python -m tests.wire.vectors
"""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from gateway.offline.synthetic import SensorArray
from gateway.records import Readings
from gateway.wire.frames.codec import FrameEncoder, decode
from gateway.wire.frames.frame import FIRST_TIME, LAST_TIME
from tests.support.data import fitted, readings_of

VECTORS = Path(__file__).parents[2] / "docs/frame-vectors.json"


def described(decoded):
    readings = decoded.readings
    return {
        "stream": decoded.header.stream,
        "first": decoded.header.first,
        "devices": [readings.names[index] for index in readings.device],
        "times": readings.time.tolist(),
        "values": np.where(np.isnan(readings.values), None, readings.values).tolist(),
    }


def resealed(content):
    """A frame's content with a right checksum after it."""
    if content.startswith(b"{"):
        return content + b',"crc32":"%08x"}' % zlib.crc32(content)
    return content + zlib.crc32(content).to_bytes(4, "little")


def unsealed(frame):
    return frame[:-20] if frame.startswith(b"{") else frame[:-4]


def examples(array):
    yield "one reading", "packed", readings_of(array.sample(1))
    fleet = readings_of(array.sample(30), devices=3)
    fleet = replace(fleet, time=fleet.time + 250_000 * fleet.device**2)
    yield "scores alone, times in device order", "packed", fleet
    faulty = fleet.values.copy()
    faulty[24::3, 1] += 4
    faulty[4, 2], faulty[7, 0], faulty[9, 3] = 900, np.nan, 1e20
    yield "scores with corrections, a missing value and exact ones", "packed", replace(fleet, values=faulty)
    yield "no scores", "packed", readings_of(array.sample(1) + 9 + np.arange(40)[:, None] * [0.1, 0, -0.3, 0, 0])
    odd = array.sample(5)
    odd[0, 1], odd[1], odd[2, 3], odd[4, 0] = np.nan, np.nan, 1e30, -1e15
    times = np.array([LAST_TIME, FIRST_TIME, -1, 0, 1_773_129_600_000_001])
    for encoding in ("packed", "float32", "json"):
        readings = Readings(["Kühler 1", "a/b", "泵"], np.array([0, 0, 1, 2, 1]), times, odd)
        yield "missing and huge values, extreme times", encoding, readings


def main():
    array = SensorArray(channels=5)
    model = fitted(array.sample(500))
    good = []
    for about, encoding, readings in examples(array):
        frame = FrameEncoder(model, encoding).encode(readings, model.pca.project(readings.values).scores, 7, 300)
        good.append({"about": f"{encoding}: {about}", "hex": frame.hex(), "readings": described(decode(frame, model))})
    content = unsealed(bytes.fromhex(good[0]["hex"]))
    bad = {
        "wrong checksum": content + bytes(4),
        "format version 2": resealed(b"\x21" + content[1:]),
        "another model's hash": resealed(content[:7] + bytes(8) + content[15:]),
        "a byte short": resealed(content[:-1]),
        "a byte too many": resealed(content + b"\0"),
    }
    refused = [{"about": about, "hex": frame.hex()} for about, frame in bad.items()]
    frames, refusals = (",\n".join(map(json.dumps, items)) for items in (good, refused))
    published = model.published().decode()
    VECTORS.write_text(f'{{"model": {published},\n"frames": [\n{frames}\n],\n"refused": [\n{refusals}\n]}}\n')


if __name__ == "__main__":
    main()
