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


class Codes:
    def __init__(self, source):
        self.unary = bits(source.sized())
        self.low = bits(source.read())

    def code(self, shift):
        zeros = 0
        while not next(self.unary):
            zeros += 1
        more = max(zeros - 3, 0)
        high = zeros if more == 0 else 2**more + 2
        return (high << shift) + sum(next(self.low) << place for place in range(shift + more))

    def list(self, count):
        shift = self.code(1) if count else 0
        return [self.code(shift) for _ in range(count)]

    def places(self, count, length, signs):
        """Pairs of a place and a sign."""
        shift = max((2 * length - count) // (2 * count + 1), 1).bit_length() - 1
        place, found = -1, []
        for _ in range(count):
            gap, negative = divmod(self.code(shift + 1), 2) if signs else (self.code(shift), 0)
            found.append((place := place + gap + 1, -1 if negative else 1))
        return found

    def blocks(self, lengths):
        modes = list(accumulate(signed(self.code(0)) for _ in lengths))
        blocks = [
            [signed(self.code(mode - 1)) if mode else 0 for _ in range(length)]
            for mode, length in zip(modes, lengths, strict=True)
        ]
        sparse = [(block, self.code(3)) for block, mode in zip(blocks, modes, strict=True) if mode == 0]
        listed = [(block, self.places(count, len(block), True)) for block, count in sparse if count]
        counts = [self.code(0) for _ in listed]
        larger = [self.places(count, len(found), False) for count, (_, found) in zip(counts, listed, strict=True)]
        shifts = [self.code(0) if count else 0 for count in counts]
        for (block, found), large, shift in zip(listed, larger, shifts, strict=True):
            for place, sign in found:
                block[place] = sign
            for which, _ in large:
                block[found[which][0]] *= self.code(shift) + 2
        return iter([number for block in blocks for number in block])


def bits(data):
    return (byte >> place & 1 for byte in data for place in range(8))


def cuts(rows, length):
    if length < 8:
        rows, length = 1, rows * length
    whole = max(length // 128 - 1, 0)
    return ([128] * whole + [length - 128 * whole]) * rows if length else []


def decimal(count, mantissa, exponent):
    return count * (mantissa * 10.0**exponent) if exponent >= 0 else count * float(mantissa) / 10.0**-exponent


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

    version = frame[0] >> 4
    assert version in (1, 2)
    assert zlib.crc32(frame[:-4]) == int.from_bytes(frame[-4:], "little")
    head = Reader(frame[1:-4])
    assert (f"{head.sized().decode()}@v{head.uint()}", head.read(8).hex()) == wanted
    stream, first, n = int.from_bytes(head.read(4), "little"), head.uint(), head.uint()
    stored = head.read() if version == 1 else head.sized()
    body = Reader(zlib.decompress(stored, -15) if frame[0] & 8 else stored)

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

    if frame[0] & 3 == 0:
        k = body.uint()
        values = [predicted(model, struct.unpack(f"<{k}f", body.read(4 * k))) for _ in range(n)]
    elif version == 1:
        values = read_packed_1(body, model, order)
    else:
        coded = Reader(zlib.decompress(head.read(), -15)) if frame[0] & 4 else head
        values = read_packed_2(body, Codes(coded), model, order, device)
    assert body.read() == b""
    return {"stream": stream, "first": first, "devices": [names[i] for i in device], "times": times, "values": values}


def read_packed_2(body, codes, model, order, device):
    channels, k = body.uint(), body.uint()
    doubles = (struct.unpack("<d", double)[0] for double in body.planes(body.uint(), 8))
    roles = [codes.code(0) if k else 2 for _ in range(channels)]
    own = [j for j in range(channels) if roles[j]]
    mantissas, exponents = codes.list(len(own) + bool(k)), codes.list(len(own) + bool(k))
    steps = [(mantissa + 1, signed(exponent)) for mantissa, exponent in zip(mantissas, exponents, strict=True)]
    steps = steps[:1] * max(k - 1, 0) + steps
    is_first = [at == 0 or device[i] != device[order[at - 1]] for at, i in enumerate(order)]
    series = read_series(codes, len(steps), is_first)

    values = [None] * len(order)
    for at, i in enumerate(order):
        sent = [decimal(numbers[at], *step) for numbers, step in zip(series, steps, strict=True)]
        values[i] = predicted(model, sent[:k])
        for j, amount in zip(own, sent[k:], strict=True):
            values[i][j] = amount if roles[j] == 2 else values[i][j] + amount

    runs, cell = codes.code(0), 0
    fields = codes.blocks(cuts(4, runs))
    skips, lengths, forms, digits = ([next(fields) for _ in range(runs)] for _ in range(4))
    for skip, length, form, number in zip(skips, lengths, forms, accumulate(digits), strict=True):
        value = next(doubles) if form == -1 else None if form == 0 else decimal(number, 1, 1 - form)
        for place in range(cell + skip, cell := cell + skip + length + 1):
            j, at = divmod(place, len(order))
            if j < channels:
                values[order[at]][j] = value
            else:
                values[order[at]] = [None] * channels
    assert not any(codes.unary)
    assert len(list(codes.low)) < 8
    return values


def read_series(codes, count, is_first):
    levels = {}
    for _ in range(codes.code(0)):
        s, more, lowest = codes.code(2), codes.code(2), signed(codes.code(2))
        levels[s] = list(accumulate([lowest] + [gap + 1 for gap in codes.list(more)]))
    sizes, centred = zip(*(divmod(codes.code(0), 2) for _ in range(count)), strict=True)
    centres = map(signed, codes.list(sum(centred)))
    distances, weights = iter(codes.list(sum(sizes))), map(signed, codes.list(sum(sizes)))
    devices = sum(is_first)
    numbers = codes.blocks(cuts(count, devices) + cuts(count, len(is_first) - devices))
    firsts = [iter([next(numbers) for _ in range(devices)]) for _ in range(count)]
    moves, series = [], []
    for s in range(count):
        terms = [(moves[s - 1 - next(distances)], next(weights)) for _ in range(sizes[s])]
        rest = [next(firsts[s] if first else numbers) for first in is_first]
        moves.append([r + (128 + sum(w * source[at] for source, w in terms)) // 256 for at, r in enumerate(rest)])
        if centred[s]:
            centre = next(centres)
            series.append([centre + move for move in moves[s]])
            continue
        start, sums = 0, []
        for first, move in zip(is_first, moves[s], strict=True):
            start += move if first else 0
            sums.append(start if first else sums[-1] + move)
        series.append(sums)
    return [[levels[s][rank] for rank in each] if s in levels else each for s, each in enumerate(series)]


def read_packed_1(body, model, order):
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
