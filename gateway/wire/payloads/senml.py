"""SenML in JSON (RFC 8428). Base fields carry forward: name = bn + n, time = bt + t, value = bv + v, sum = bs + s."""

import re
from typing import Any

from gateway.errors import BadMessageError
from gateway.wire.payloads.parts import Part, in_time_order

_ABSOLUTE = 1 << 28  # seconds; an earlier time is relative to now
_END = 1e11
_VERSION = 10
_LAST_SEGMENT = re.compile(r"(?:(.*)[:/])?(.*)", re.DOTALL)
# A name that can only be a device's: one that waits for more, or a device URN (RFC 9039) with nothing after it.
_DEVICE = re.compile(r".*[:/]|urn:dev:(?:mac|ow|org|os|ops):[^:/_]+", re.DOTALL)


def parse_senml(pack: Any, device_in_topic: bool) -> list[Part]:
    """The base name is the device, unless the topic gives that. A relative time comes back as a negative one."""
    try:
        groups = _resolve(pack)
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


def _resolve(pack: Any) -> dict[tuple[str, float], dict[str, Any]]:
    """The values by name, for each device and time."""
    groups: dict[tuple[str, float], dict[str, Any]] = {}
    base_name, base_unit, base_time, base_value, base_sum = "", None, 0, 0, 0
    fields: dict[str, Any] | None = None  # those of the base name at the base time, while no base changes
    by_unit: bool | None = None
    for record in pack:
        # A shortcut for a record with a new name, a number and at most a unit; it saves a seventh of the CPU time.
        if (
            fields is not None
            and (type(value := record.get("v")) is float or type(value) is int)
            and (name := record.get("n"))
            and name not in fields
            and (len(record) == 2 or (len(record) == 3 and "u" in record))
        ):
            fields["" + name] = base_value + value
            continue
        _refuse_unknown(record)
        base_name, base_unit = record.get("bn", base_name), record.get("bu", base_unit)
        base_time, base_value = record.get("bt", base_time), record.get("bv", base_value)
        base_sum, unit, fields = record.get("bs", base_sum), record.get("u", base_unit), None
        if record.keys().isdisjoint(("v", "vb", "vs", "s")):
            continue
        owner, name = base_name, record.get("n")
        if not name or (not base_name and name.startswith("urn:")):
            by_unit = _told_apart_by_unit(pack) if by_unit is None else by_unit
            owner, name = _split(base_name + (name or ""), unit, by_unit)
        group = groups.setdefault((owner, base_time + record.get("t", 0)), {})
        if name in group and unit:
            name = f"{name}.{unit}"
        if "v" in record:
            group["" + name] = None if record["v"] is None else base_value + record["v"]
        elif "vb" in record or "vs" in record:
            group["" + name] = record.get("vb", record.get("vs"))
        if "s" in record:
            group[name + ".sum"] = base_sum + record["s"]
        fields = group if owner == base_name and not record.get("t") else None
    return groups


def _refuse_unknown(record: Any) -> None:
    """The RFC forbids using a pack of a later version, or one with an unknown label that ends in an underscore."""
    for label in record:
        if label[-1:] == "_":
            raise BadMessageError("senml", f"the label {label!r:.60} must be understood, and is not")
    if record.get("bver", _VERSION) > _VERSION:
        raise BadMessageError("senml", f"the pack is of version {record['bver']!r:.20}; {_VERSION} is the last known")


def _told_apart_by_unit(pack: Any) -> bool:
    """Whether records with no name of their own differ in unit under one base name."""
    name, unit, units = "", None, dict[str, Any]()
    for record in pack:
        name, unit = record.get("bn", name), record.get("bu", unit)
        own = record.get("u", unit)
        if "v" in record and not record.get("n") and units.setdefault(name, own) != own:
            return True
    return False


def _split(name: str, unit: str | None, by_unit: bool) -> tuple[str, str]:
    """A whole name as a device and a channel."""
    if _DEVICE.fullmatch(name) or by_unit:
        return name, unit or "value"
    segments = _LAST_SEGMENT.fullmatch(name)
    assert segments
    return segments[1] or "", segments[2]


def _time(seconds: float) -> int | None:
    if not -_ABSOLUTE < seconds < _END:
        raise BadMessageError("time", f"cannot read the time {seconds!r:.60}; expected epoch seconds")
    return round(seconds * 1e6) if seconds >= _ABSOLUTE or seconds < -1e-6 else None
