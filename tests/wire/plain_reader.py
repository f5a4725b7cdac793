"""A frame decoder that follows docs/frames.md, using nothing but the standard library."""

import io
import json
import struct
import zlib
from decimal import Decimal
from itertools import accumulate


def signed(number):
    return -(number + 1) // 2 if number % 2 else number // 2


class Reader(io.BytesIO):
    def uint(self):
        byte = self.read(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * self.uint()

    def sized(self):
        return self.read(self.uint())

    def planes(self, count, width):
        data = self.read(count * width)
        return [data[i::count] for i in range(count)]

    def dense(self, count):
        heads = self.read(count)
        escaped = heads.count(255)
        extra = iter(self.planes(escaped, self.uint()) if escaped else [])
        return [head + int.from_bytes(next(extra), "little") if head == 255 else head for head in heads]

    def list(self, count):
        if count == 0:
            return []
        head = self.uint()
        if head == 0:
            return self.dense(count)
        numbers = []
        for zeros, number in zip(self.dense(head - 1), self.dense(head - 1), strict=True):
            numbers += [0] * zeros + [number + 1]
        return numbers + [0] * (count - len(numbers))

    def table(self, count, order):
        """Each series as a mapping from a reading's place in order of arrival."""
        forms = self.list(count)
        numbers = map(signed, self.list(sum(map(bool, forms)) * len(order)))
        table = []
        for form in forms:
            series = [next(numbers) if form else 0 for _ in order]
            table.append(dict(zip(order, accumulate(series) if form == 2 else series, strict=True)))
        return table


def predicted(model, scores):
    if any(score is None or score != score for score in scores):
        return [None] * len(model["mean"])
    return [
        mean + scale * sum(score * row[j] for score, row in zip(scores, model["components"], strict=False))
        for j, (mean, scale) in enumerate(zip(model["mean"], model["scale"], strict=True))
    ]


def read_frame(frame, document):
    model, wanted = document["parameters"], (f"{document['name']}@v{document['version']}", document["hash"][:16])
    if frame[:1] == b"{":
        content = json.loads(frame, parse_float=Decimal)
        assert int(content["crc32"], 16) == zlib.crc32(frame[: frame.rindex(b',"crc32"')])
        assert (content["model"], content["model_hash"]) == wanted
        rows = content["readings"]
        return {
            "stream": content["stream"],
            "first": content["first"],
            "devices": [row["device"] for row in rows],
            "times": [int(row["ts"] * 10**6) for row in rows],
            "values": [predicted(model, [x if x is None else float(x) for x in row["scores"]]) for row in rows],
        }

    assert frame[0] >> 4 == 1
    assert zlib.crc32(frame[:-4]) == int.from_bytes(frame[-4:], "little")
    head = Reader(frame[1:-4])
    assert (f"{head.sized().decode()}@v{head.uint()}", head.read(8).hex()) == wanted
    stream, first, n = int.from_bytes(head.read(4), "little"), head.uint(), head.uint()
    body = Reader(zlib.decompress(head.read(), -15) if frame[0] & 8 else head.read())

    names = [name.decode() for name in body.sized().split(b"\xff")]
    turns = body.list(n - 1) if len(names) > 1 else [0] * (n - 1)
    device = list(accumulate(turns, lambda before, turn: (before + 1 + turn) % len(names), initial=0))
    order = sorted(range(n), key=device.__getitem__)
    times = [signed(body.uint())]
    if n > 1:
        (unit, grouped), usual = divmod(body.uint(), 2), signed(body.uint())
        times = list(accumulate(times + [(usual + signed(jitter)) * unit for jitter in body.list(n - 1)]))
        if grouped:
            times = [time for _, time in sorted(zip(order, times, strict=True))]

    if frame[0] & 7 == 0:
        k = body.uint()
        values = [predicted(model, struct.unpack(f"<{k}f", body.read(4 * k))) for _ in range(n)]
    else:
        values = read_packed(body, model, order)
    assert body.read() == b""
    return {"stream": stream, "first": first, "devices": [names[i] for i in device], "times": times, "values": values}


def read_packed(body, model, order):
    channels, k, score_step = body.uint(), body.uint(), 2 ** (signed(body.uint()) / 32)
    scores, states, corrections = (body.table(count, order) for count in (k, channels, channels))
    corrected = [j for j in range(channels) if any(corrections[j].values())]
    steps = {j: 2 ** (signed(code) / 32) for j, code in zip(corrected, body.list(len(corrected)), strict=True)}
    exact = iter(body.planes(sum(state == 2 for series in states for state in series.values()), 8))
    values = [predicted(model, [series[i] * score_step for series in scores]) for i in range(len(order))]
    for j in range(channels):
        for i, row in enumerate(values):
            if states[j][i] == 0:
                row[j] += corrections[j][i] * steps.get(j, 0) * model["residual_sd"][j]
            else:
                row[j] = None if states[j][i] == 1 else struct.unpack("<d", next(exact))[0]
    return values
