"""SenML in JSON (RFC 8428). Base fields carry forward: name = bn + n, time = bt + t, value = bv + v."""

import re
from typing import Any

from gateway.errors import BadMessageError
from gateway.wire.payloads.documents import load_json
from gateway.wire.payloads.parts import Part, in_time_order

_ABSOLUTE = 1 << 28  # seconds; an earlier time is relative to now
_END = 1e11
_LAST_SEGMENT = re.compile(r"(?:(.*)[:/])?(.*)", re.DOTALL)


def parse_senml(payload: bytes, device_in_topic: bool) -> list[Part]:
    """The base name is the device, unless the topic gives that. A relative time comes back as a negative one."""
    pack = load_json(payload)
    groups: dict[tuple[str, float], dict[str, Any]] = {}
    base_name, base_time, base_value = "", 0, 0
    try:
        for record in pack:
            base_name = record.get("bn", base_name)
            base_time, base_value = record.get("bt", base_time), record.get("bv", base_value)
            if "v" in record:
                value = None if record["v"] is None else base_value + record["v"]
            elif (value := record.get("vb", record.get("vs"))) is None:
                continue
            if not (owner := base_name) or not (name := record.get("n")):
                segments = _LAST_SEGMENT.fullmatch(base_name or record["n"])
                assert segments
                owner, name = segments.groups("")
            groups.setdefault((owner, base_time + record.get("t", 0)), {})["" + name] = value
        several = len({owner for owner, _ in groups}) > 1
        parts: list[Part] = []
        for (owner, seconds), fields in groups.items():
            if device_in_topic and several:
                fields = {f"{owner.rstrip(':/')}.{name}".lstrip("."): value for name, value in fields.items()}
            parts.append((None if device_in_topic else owner.rstrip(":/") or None, _time(seconds), fields))
    except (AttributeError, KeyError, TypeError, OverflowError):
        raise BadMessageError(
            "shape", f'expected SenML, as in [{{"n": "flow", "v": 41.5}}]; got {pack!r:.60}'
        ) from None
    return in_time_order(parts)


def _time(seconds: float) -> int | None:
    if not -_ABSOLUTE < seconds < _END:
        raise BadMessageError("time", f"cannot read the time {seconds!r:.60}; expected epoch seconds")
    return round(seconds * 1e6) if seconds >= _ABSOLUTE or seconds < -1e-6 else None
