"""Works out the mapping of JSON payloads from examples: where the readings are, and what names them."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from gateway.layout import roles, shapes
from gateway.layout.clocks import date_rows, is_named_time
from gateway.layout.roles import FlatRow, is_numeric
from gateway.layout.shapes import commonest, is_single_value, leaves, scalars
from gateway.names import split_tags
from gateway.wire.payloads import opcua
from gateway.wire.payloads.paths import DEVICE_STEP, finder, readings_at

_DEEPEST = 3  # lists and objects of devices, one inside the other
_OUTER = "^."  # before the path of a field around a reading, if the reading has one of the same name

Documents = Sequence[tuple[Hashable, Any]]  # each with its topic


class Layout:
    """`split` is the verdict wherever one device is as plausible as several. `single` says each holds one value."""

    def __init__(self, documents: Documents, arrival: int, single: bool, split: bool) -> None:
        self._documents, self._arrival, self._split = documents, arrival, split
        self.mapping: dict[str, Any] = {}
        self._steps: list[list[str]] = []  # the path to the readings, in stages
        for _ in range(0 if single else _DEEPEST):
            if not (stage := self._keyed_devices() or self._list_of_readings()):
                break
            self._steps.append(stage)
        self.rows, self._readings = self._rows(self._steps)
        self.mapping |= date_rows(self.rows, arrival, split, {path for each in self._readings for path in leaves(each)})
        path = None if single else commonest(shapes.first_path(each, shapes.are_records) for each in self._readings)
        if path is not None:
            self._read_records(path)
        else:
            self._read_readings(single)
        if self._steps:
            self.mapping = {"readings": ".".join(step for stage in self._steps for step in stage)} | self.mapping

    def _rows(self, stages: list[list[str]]) -> tuple[list[FlatRow], list[Any]]:
        """A row for each reading, with the fields of the objects around it too; and the readings themselves."""
        steps, rows, readings = [step for stage in stages for step in stage], [], []
        for message, (topic, document) in enumerate(self._documents):
            around: dict[int, dict[str, Any]] = {}
            for key, nodes in readings_at(steps, document):
                fields: dict[str, Any] = {}
                for node in reversed(nodes[1:]):
                    if id(node) not in around:
                        around[id(node)] = leaves(node) if key is None else scalars(node)
                    fields |= around[id(node)]
                own = leaves(nodes[0])
                hidden = {_OUTER + path: fields[path] for path in own if path in fields}
                rows.append(FlatRow((topic, key), message, own | hidden | fields | own))
                readings.append(nodes[0])
        return rows, readings

    def _keyed_devices(self) -> list[str]:
        """The path to an object whose keys name devices, as in {"pump1": {...}, "pump2": {...}}."""
        rows, readings = self._rows(self._steps)
        path = commonest(shapes.first_path(each, shapes.holds_several) for each in readings)
        if path is None or DEVICE_STEP in (step for stage in self._steps for step in stage):
            return []
        found = ((row.source, finder(path)(each)) for row, each in zip(rows, readings, strict=True))
        several = _are_devices([(source, node) for source, node in found if type(node) is dict])
        if several is None and any(type(x) is float and not is_named_time(k) for k, x in scalars(readings[0]).items()):
            several = False  # a measurement beside them belongs to the one device that they are parts of
        if several is None and not self._split:
            self.mapping["device"] = ""
        return [*filter(None, [path]), DEVICE_STEP] if several or (several is None and self._split) else []

    def _list_of_readings(self) -> list[str]:
        """The path to a list that holds most of the numbers, if its items differ in time or in name."""
        path = commonest(map(shapes.main_list, self._rows(self._steps)[1]))
        if not path:
            return []
        rows, items = self._rows([*self._steps, path.split(".")])
        date_rows(rows, self._arrival, day_first=True)
        own = [shapes.channel_paths(each) for each in items]
        alike = sum(map(len, own)) >= 0.6 * len(own) * len(set().union(*own))
        if any(map(shapes.holder_path, items)) or len({(row.source, row.instant) for row in rows}) > 0.8 * len(rows):
            return path.split(".")
        is_named = any(map(is_single_value, items)) or roles.identifying(rows, roles.columns(rows), True)
        return path.split(".") if alike and is_named else []

    def _read_records(self, path: str) -> None:
        """An object with a record under each tag's name."""
        records = []
        for row, reading in zip(self.rows, self._readings, strict=True):
            for tag, record in (holder if type(holder := finder(path)(reading)) is dict else {}).items():
                if type(record) is dict:
                    records.append(FlatRow((row.source, tag), row.message, leaves(record)))
        holders = [each for reading in self._readings if type(each := finder(path)(reading)) is dict]
        value = commonest(map(shapes.record_value, holders)) or "value"
        own_time = date_rows(records, self._arrival, self._split)
        if not any(row.time for row in self.rows) and any(row.time for row in records):
            self.mapping = {key: x for key, x in self.mapping.items() if key != "time"} | own_time
        self.mapping |= ({"values": path} if path else {}) | {"value": value} | _quality(records, [value])
        if names := _own_names(holders):
            self.mapping["tag"] = names[0]
        self._name_devices(self._identifying(self._split))

    def _read_readings(self, single: bool) -> None:
        """Readings whose fields are channels; or each is one record, of a tag that one of its fields names."""
        holder = None if single else commonest(map(shapes.holder_path, self._readings))
        own = roles.columns(FlatRow(None, 0, leaves(each)) for each in self._readings)
        present = roles.columns(self.rows)
        numbers = [path for path, values in own.items() if path in present and any(map(is_numeric, values))]
        numbers = [path for path in numbers if not holder or path.startswith(f"{holder}.")]
        value = commonest(shapes.value_key(each) if is_single_value(each) else None for each in self._readings)
        labels = self._identifying(self._split or bool(value), value)
        measured = [path for path in numbers if path not in labels]
        if not value and len(measured) == 1 and not any(map(shapes.has_list, self._readings)):
            value = measured[0]
        tags = [path for path in labels if roles.naming(path) < 2 and path in own]
        if value and not tags and not single:  # too few were heard to see what tells the records apart
            tags = [path for path in own if roles.naming(path) == 1 and path != value][:1]
        # Channels differ in size more than devices do. With None, it is the topic that names the channel.
        by_topic = [None] if single and len({row.source for row in self.rows}) > 1 else []
        if value and (tag := max([*tags, *by_topic], key=lambda path: roles.explained(self.rows, path), default=None)):
            self._place_records(value, tag, [path for path in labels if path != tag])
            return
        if single:
            self.mapping |= ({"value": value} if value not in (None, "value") else {}) | _quality(self.rows, [value])
        else:
            self.mapping |= {"values": holder} if holder not in (None, "values") else {}
            holders = [finder(holder or "")(each) for each in self._readings]
            self.mapping |= {"name_by": names} if (names := _own_names(holders)) else {}
            self.mapping |= _quality_beside(self.rows, measured) or _quality(self.rows, measured)
        self._name_devices(labels)

    def _place_records(self, value: str, tag: str, devices: list[str]) -> None:
        if self._steps and DEVICE_STEP not in self._steps[-1]:
            self.mapping["values"] = ".".join(self._steps.pop())
        marks = [FlatRow(None, 0, {path: x for path, x in row.fields.items() if path != tag}) for row in self.rows]
        self.mapping |= {"tag": tag, "value": value} | _quality(marks, [value])
        self._name_devices(devices)
        tags = sorted({str(row.fields[tag]) for row in self.rows if tag in row.fields})
        if "device" not in self.mapping and (parts := split_tags(tags)):
            first, (device, _) = next(iter(parts.items()))
            separator, owners = first[len(device)], {device for device, _ in parts.values()}
            last_names = {device.rpartition(separator)[2] for device in owners if separator in device}
            levels = ["*"] * (len(last_names) == len(owners)) + ["{device}", "{channel}"]
            self.mapping["tag_pattern"] = separator.join(levels)

    def _identifying(self, in_doubt: bool, value: str | None = None) -> list[str]:
        """Leaves `device` empty if a field was passed over that might have named devices."""
        present = roles.columns(self.rows)
        cousins = Counter(map(_cousins, present))
        paths = [path for path in present if path != value and cousins[_cousins(path)] == 1]
        labels = roles.identifying(self.rows, paths, in_doubt)
        if not in_doubt and not labels and roles.identifying(self.rows, paths, True):
            self.mapping["device"] = ""
        return labels

    def _name_devices(self, labels: list[str]) -> None:
        """The topic is the better name, unless it leaves devices mixed or names none."""
        topics = {topic for topic, _ in self._documents}
        if not labels and len(topics) == 1 and not any(DEVICE_STEP in stage for stage in self._steps):
            levels = str(*topics).split("/")
            named = {
                path: values[0] for path, values in roles.columns(self.rows).items() if type(values[0]) in (str, int)
            }
            paths = [path for path in named if roles.naming(path) == 2 or (path == "id" and self._is_constant(path))]
            labels = [path for path in paths[:1] if str(named[path]) not in levels and path != self.mapping.get("tag")]
        if labels := [path.removeprefix(_OUTER) for path in labels]:
            self.mapping["device"] = labels[0] if len(labels) == 1 else labels

    def _is_constant(self, path: str) -> bool:
        values = [row.fields.get(path) for row in self.rows]
        return len(values) > 1 and len(set(values)) == 1 and type(values[0]) is str


def _are_devices(holders: list[tuple[Hashable, dict[str, Any]]]) -> bool | None:
    """Whether the keys of these objects, each with its source, name devices or parts of one. None if both may be."""
    channels: dict[str, set[str]] = defaultdict(set)  # by key
    key_sets: dict[Hashable, set[frozenset[str]]] = defaultdict(set)  # by source
    have_own_times = True
    for source, node in holders:
        children = {key: child for key, child in node.items() if len(shapes.channel_paths(child)) > 1}
        key_sets[source].add(frozenset(children))
        for key, child in children.items():
            channels[key] |= shapes.channel_paths(child)
            have_own_times &= any(map(is_named_time, leaves(child[0] if type(child) is list else child)))
    stems = {re.sub(r"[\W_]*\d+$", "", key) for key in channels}
    are_numbered = len(stems) == 1 and not stems & channels.keys()
    are_alike = sum(map(len, channels.values())) >= 0.8 * len(channels) * len(set().union(*channels.values()))
    if len(channels) < 2:
        return have_own_times and are_numbered
    if have_own_times or not are_alike:
        return have_own_times
    if any(len(each) > 1 for each in key_sets.values()):  # they come and go
        return True
    if are_numbered:
        return len(stems.pop()) not in (1, 2)  # L1 and L2 are phases
    return None if len(key_sets) == 1 else False  # where topics differ, those name the devices


def _cousins(path: str) -> tuple[str, ...]:
    """What a field shares with its like in neighbouring objects, as the ids of a board's probes do."""
    *stem, parent, key = ["", *path.split(".")]
    return (*stem, key) if parent else (key,)


def _quality(rows: Sequence[FlatRow], measured: Sequence[str | None]) -> dict[str, Any]:
    """OPC UA's status needs no mapping."""
    found = roles.quality(rows, [path for path in measured if path])
    is_status = found.get("quality", "").startswith(opcua.STATUS_KEYS) and type(found.get("good", [0])[0]) is int
    return {} if is_status and measured[0] in opcua.VALUE_PATHS else found


def _quality_beside(rows: Sequence[FlatRow], measured: list[str]) -> dict[str, Any]:
    """Each channel may have its quality in a field of its own, as temp has in temp_quality."""
    present = list(roles.columns(rows))[:200]
    endings = Counter(other[len(path) :] for path in measured[:50] for other in present if other.startswith(path))
    for ending, _ in endings.most_common(4):
        mark = ending.lstrip("_.- ")
        pairs = [
            FlatRow(None, 0, {"": row.fields[path], mark: row.fields[path + ending]})
            for row in rows
            for path in measured
            if path in row.fields and path + ending in row.fields
        ]
        if mark and (found := roles.quality(pairs, [""])):
            return found | {"quality": "{channel}" + ending}
    return {}


def _own_names(holders: Iterable[Any]) -> list[str]:
    """The key by which neighbouring objects name themselves, if their own places are no better than numbers.

    It must be called like a name, or its values must be seen to change places.
    """
    places: dict[str, dict[Any, set[Any]]] = defaultdict(lambda: defaultdict(set))  # by key and name
    repeated = set()
    for node in (node for holder in holders for _, node in shapes.containers(holder)):
        named = defaultdict(list)
        for place, child in node.items() if type(node) is dict else enumerate(node) if type(node) is list else ():
            if str(place)[-1:].isdigit() and shapes.channel_paths(child):
                for key, name in scalars(child).items():
                    if type(name) is str or (type(node) is list and type(name) is int and roles.naming(key)):
                        named[key].append((name, place))
        for key, pairs in named.items():
            if len(dict(pairs)) < len(pairs):
                repeated.add(key)
            for name, place in pairs if len(pairs) > 1 else ():
                places[key][name].add(place)

    def move(names: dict[Any, set[Any]]) -> bool:
        return not all(map(is_numeric, names)) and any(len(each) > 1 for each in names.values())

    return [key for key, names in places.items() if key not in repeated and (roles.naming(key) or move(names))][:1]
