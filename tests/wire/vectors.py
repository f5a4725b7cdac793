"""Makes the test vectors of the frame format. The vectors of released formats are kept as they are.

Run: python -m tests.wire.vectors
"""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from gateway.model import Model
from gateway.offline.synthetic import SensorArray
from gateway.records import Readings
from gateway.wire.frames.codec import FrameEncoder, decode
from gateway.wire.frames.frame import FIRST_TIME, LAST_TIME
from tests.support.data import readings_of

VECTORS = Path(__file__).parents[2] / "docs/frame-vectors.json"
NEWEST = "packed, format 2"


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
    yield "one reading", readings_of(array.sample(1))
    fleet = readings_of(array.sample(30), devices=3)
    fleet = replace(fleet, time=fleet.time + 250_000 * fleet.device**2)
    yield "scores alone, times in device order", fleet
    scored = array.sample(30)
    scored[24::3, 1], scored[7, 0], scored[9, 3] = scored[24::3, 1] + 4, np.nan, 1e20
    yield "scores with corrections, a missing value and exact ones", replace(fleet, values=scored)
    yield "scores, and a channel of its own", fleet
    random = np.random.default_rng(0)
    walk = random.normal(size=(280, 2)).cumsum(axis=0)
    state = np.arange(280) // 30 * 3 % 7 + np.arange(280) // 100
    related = np.column_stack([walk[:, 0], state, walk @ [2, -1], walk[:, 1], random.normal(40, 1, 280)]).round(2)
    related[100:110, 0], related[150:160, 2] = 37.31, 1 / 3
    yield "no scores: terms, a centre, sparse blocks and values at rest", readings_of(related)
    yield "no scores: several devices", readings_of(related[:40], devices=9)
    yield (
        "no scores: levels and deflated codes",
        readings_of(np.tile([[0.0, 1, 2, 3, 4], [1, 1, -9999, 3, 4]], (100, 1))),
    )
    odd = array.sample(5)
    odd[0, 1], odd[1], odd[2, 3], odd[4, 0] = np.nan, np.nan, 1e30, -1e15
    times = np.array([LAST_TIME, FIRST_TIME, -1, 0, 1_773_129_600_000_001])
    readings = Readings(["Kühler 1", "a/b", "泵"], np.array([0, 0, 1, 2, 1]), times, odd)
    yield "missing and huge values, extreme times", readings


def main():
    document = json.loads(VECTORS.read_text())
    model = Model.parse(json.dumps(document["model"]).encode(), "the vectors")
    good = [vector for vector in document["frames"] if not vector["about"].startswith(NEWEST)]
    array = SensorArray(channels=5)
    # With an empty baseline the default bounds are wide, as a provisional model's are, so that scores are used.
    wide = model.model_copy(update={"baseline": {}})
    for about, readings in examples(array):
        bounds = {"ch05": 0.02} if about.endswith("its own") else {}
        encoder = FrameEncoder(wide if about.startswith("scores") else model, "packed", bounds)
        frame = encoder.encode(readings, model.pca.project(readings.values).scores, 7, 300)
        good.append({"about": f"{NEWEST}: {about}", "hex": frame.hex(), "readings": described(decode(frame, model))})
    bad = {}
    for version in (1, 2):
        content = unsealed(next(bytes.fromhex(each["hex"]) for each in good if each["hex"][0] == str(version)))
        bad |= {
            f"format {version}: wrong checksum": content + bytes(4),
            f"format {version}: another model's hash": resealed(content[:7] + bytes(8) + content[15:]),
            f"format {version}: a byte short": resealed(content[:-1]),
            f"format {version}: a byte too many": resealed(content + b"\0"),
        }
    bad["format 3"] = resealed(b"\x31" + content[1:])
    refused = [{"about": about, "hex": frame.hex()} for about, frame in bad.items()]
    frames, refusals = (",\n".join(map(json.dumps, items)) for items in (good, refused))
    published = model.published().decode()
    VECTORS.write_text(f'{{"model": {published},\n"frames": [\n{frames}\n],\n"refused": [\n{refusals}\n]}}\n')


if __name__ == "__main__":
    main()
