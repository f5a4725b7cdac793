"""SenML in JSON (RFC 8428). Base fields carry forward: name = bn + n, time = bt + t, value = bv + v."""

import re
from typing import Any

from gateway.errors import BadMessageError
from gateway.wire.payloads.parts import Part, in_time_order

_ABSOLUTE = 1 << 28  # seconds; an earlier time is relative to now
_END = 1e11
_LAST_SEGMENT = re.compile(r"(?:(.*)[:/])?(.*)", re.DOTALL)


def parse_senml(pack: Any, device_in_topic: bool) -> list[Part]:
    """The base name is the device, unless the topic gives that. A relative time comes back as a negative one."""
    groups: dict[tuple[str, float], dict[str, Any]] = {}
    base_name, base_time, base_value = "", 0, 0
    fields: dict[str, Any] | None = None  # those of the base name at the base time, while no base changes
    try:
        for record in pack:
            # A shortcut for a record with a name, a number and at most a unit; it saves a seventh of the CPU time.
            if (
                fields is not None
                and (type(value := record.get("v")) is float or (type(value) is int and record.get("n")))
                and "n" in record
                and (len(record) == 2 or (len(record) == 3 and "u" in record))
            ):
                fields["" + record["n"]] = base_value + value
                continue
            fields = None
            base_name = record.get("bn", base_name)
            base_time, base_value = record.get("bt", base_time), record.get("bv", base_value)
            if "v" in record:
                value = None if record["v"] is None else base_value + record["v"]
            elif (value := record.get("vb", record.get("vs"))) is None:
                continue
            owner, name = base_name, record.get("n")
            if not name:
                segments = _LAST_SEGMENT.fullmatch(base_name)
                assert segments
                owner, name = segments.groups("")
            group = groups.setdefault((owner, base_time + record.get("t", 0)), {})
            group["" + name] = value
            fields = group if owner == base_name and not record.get("t") else None
        several = len(groups) > 1 and len({owner for owner, _ in groups}) > 1
        parts: list[Part] = []
        for (owner, seconds), group in groups.items():
            if device_in_topic and several:
                group = {f"{owner.rstrip(':/')}.{name}".lstrip("."): value for name, value in group.items()}
            parts.append((None if device_in_topic else owner.rstrip(":/") or None, _time(seconds), group))
    except (AttributeError, KeyError, TypeError, OverflowError):
        raise BadMessageError(
            "shape", f'expected SenML, as in [{{"n": "flow", "v": 41.5}}]; got {pack!r:.60}'
        ) from None
    return in_time_order(parts)


def _time(seconds: float) -> int | None:
    if not -_ABSOLUTE < seconds < _END:
        raise BadMessageError("time", f"cannot read the time {seconds!r:.60}; expected epoch seconds")
    return round(seconds * 1e6) if seconds >= _ABSOLUTE or seconds < -1e-6 else None
