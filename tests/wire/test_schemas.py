"""msgspec's decoders change how long a payload takes, and nothing else."""

import json
import random
import subprocess
import sys

import pytest

from gateway.errors import BadMessageError
from gateway.wire.payloads.documents import JsonParser, load_json, quick_loader
from gateway.wire.payloads.settings import Mapping

ODD = [
    *("NaN", "-Infinity", "1e999", "1e-999", "-0", "-0.0", "1.0", "01", "true", "null", "[]", '{"v": 1, "v": 2}'),
    *(str(2**64 + 1), str(-(2**63) - 1), "9" * 400, "9" * 5000, "9" * 5000 + "e-4990"),
    *('"\\ud800"', '"\\u0061"', '"\udcff"'),
    *("[" * depth + "]" * depth for depth in (7, 9, 199, 202, 5000)),
]
RECORDS = {"values": "values", "tag": "id", "value": "v", "quality": "q", "time": "t"}


def outcome(read, *arguments):
    try:
        return repr(read(*arguments))
    except BadMessageError as error:
        return error.reason, str(error)


def encoded(text):
    return text.encode(errors="surrogateescape")


@pytest.mark.parametrize("form", ["%s", '{"a": [%s]}', "\ufeff[%s]\0"])
def test_the_quick_loader_reads_and_refuses_what_the_general_one_does(form):
    load = quick_loader()
    for payload in (encoded(form % odd) for odd in ODD):
        assert outcome(load, payload) == outcome(load_json, payload)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"values": None},
        {"values": None, "time": "0"},
        {"time": None},
        {"time": None, "value": "time"},
        {"time": "", "quality": None},
        {"quality": "v"},
        {"tag_pattern": "{device}.{channel}"},
        {"device": "values.0.id"},
    ],
    ids=str,
)
def test_records_read_alike_whether_msgspec_makes_them_or_not(change):
    mapping, choose = Mapping(**RECORDS | change), random.Random(0).choice
    quick, general = JsonParser(mapping, None, False), JsonParser(mapping, None, False)
    general._records.load = None
    cells = {"id": ["p.a", "p.b", "q.a", 7], mapping.value: [1.5, 2], "q": [True, 0], "t": [1773129600, 1773129601]}
    keys = [key for key in cells if key in (mapping.tag, mapping.value, mapping.quality, mapping.time)]
    for _ in range(300):
        rows = [{key: choose(cells[key]) for key in keys} for _ in range(3)]
        choose([*rows, {}, {}])[choose([*keys, "ts", "unit"])] = "odd"
        text = json.dumps({"values": rows} if mapping.values else rows)
        payload = encoded(text.replace('"odd"', choose(ODD)))
        assert outcome(quick.parse, "", payload) == outcome(general.parse, "", payload)


def test_plain_json_is_spared_the_memory_of_msgspec():
    script = (
        "import sys; from gateway.wire.payloads import named, settings; import gateway.cli.run;"
        "list(named.NamedReader(settings.PayloadSettings()).read(b'sensors/a/readings', b'[1, 2]', 0));"
        "assert 'msgspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
