"""Sparkplug B 3.0: births declare names, types and aliases; data brings changes, in sequence; a death ends it all."""

import zlib
from dataclasses import replace

from google.protobuf.message import DecodeError

from gateway.errors import BadMessageError
from gateway.wire.messages import MAX_PAYLOAD
from gateway.wire.payloads.births import Birth, Births
from gateway.wire.payloads.metrics import declared, plain_data, values_of
from gateway.wire.payloads.parts import Part
from gateway.wire.payloads.settings import PayloadSettings
from gateway.wire.proto.sparkplug_pb2 import Payload, UnparsedPayload

_KINDS = {4: ("NBIRTH", "NDATA", "NDEATH"), 5: ("DBIRTH", "DDATA", "DDEATH")}  # by the topic's depth
_COMPRESSED = b"SPBV1.0_COMPRESSED"  # the uuid that Eclipse Tahu and Ignition give such a payload
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


class SparkplugParser:
    def __init__(self, settings: PayloadSettings, births: Births) -> None:
        self._pattern, self._births, self._most = settings.pattern, births, 2 * settings.max_devices
        self._may_ask = settings.rebirth
        self._checksums: dict[str, int] = {}  # by node, that of its last message

    def parse(self, topic: str, payload: bytes, resent: bool) -> list[Part]:
        """`resent` says that the broker has delivered the message before."""
        levels = topic.split("/")
        if len(levels) not in _KINDS or (kind := levels[2]) not in _KINDS[len(levels)]:
            return []  # commands, and the state of hosts
        node = f"{levels[1]}/{levels[3]}"
        key = node if len(levels) == 4 else f"{node}/{levels[4]}"
        try:
            payload, seq, count = _unpacked(payload)
            if kind not in ("NBIRTH", "NDEATH"):
                self._check_sequence(node, seq, zlib.crc32(payload), resent)
            if kind.endswith("DATA"):
                return self._data(key, node, payload, count)
            message = Payload.FromString(payload)
        except (DecodeError, zlib.error):
            raise BadMessageError("sparkplug", "the payload is not Sparkplug B's protobuf") from None
        session = next((each.long_value or each.int_value for each in message.metrics if each.name == b"bdSeq"), None)
        known = birth.session if (birth := self._births.living.get(key)) else None
        if kind == "NDEATH" and None not in (session, known) and session != known:
            return []  # the will of an earlier connection
        deaths = self._record_death(key, node)
        if kind.endswith("DEATH"):
            return deaths
        if len(self._births.living) >= self._most:
            raise BadMessageError("device_limit", f"there are {self._most} births already; raise --max-devices")
        self._births.record(key, birth := Birth(self._device(topic, key), *declared(message), session))
        if kind == "NBIRTH" or node not in self._births.seqs:
            self._births.count(node, seq)
        return deaths + values_of(birth, message, born=True)

    def _check_sequence(self, node: str, seq: int | None, checksum: int, resent: bool) -> None:
        """A node numbers all its messages, from its birth on and modulo 256."""
        births, last = self._births, self._births.seqs.get(node)
        if seq is None or last is None:
            births.count(node, seq)
            return
        gap = seq != (last + 1) % 256 and not (seq == last and (seq == 0 or checksum == self._checksums.get(node)))
        if gap and resent:
            return
        births.count(node, seq)
        if len(self._checksums) >= self._most:
            self._checksums.clear()
        self._checksums[node] = checksum
        if gap:
            self._ask(node)
            # What was missed may be a birth that gave the aliases other meanings. Where no new one can be asked
            # for, they are given up only if the count has started again.
            if self._may_ask or seq <= last:
                births.drop_aliases(node)

    def _data(self, key: str, node: str, payload: bytes, count: int) -> list[Part]:
        birth = self._births.living.get(key)
        try:
            if birth is None:
                raise LookupError
            parts = plain_data(birth, payload, count) or values_of(birth, Payload.FromString(payload), born=False)
        except LookupError:
            self._ask(node)
            why = "none was heard" if birth is None else "messages were missed" if birth.outdated else "a metric is new"
            remedy = "the gateway asks for one" if self._may_ask else "ask its edge node for one"
            raise BadMessageError("no_birth", f"waiting for a birth of {key}, since {why}; {remedy}") from None
        if birth.outdated:  # its data has names, and needs no aliases
            self._births.record(key, replace(birth, outdated=False))
        return parts

    def _ask(self, node: str) -> None:
        if self._may_ask:
            self._births.rebirths.want(node)

    def _record_death(self, key: str, node: str) -> list[Part]:
        """A node's death or new birth is also the death of its devices."""
        births = self._births
        keys = births.family(node) if key == node else [key] if key in births.living else []
        parts: list[Part] = [(device, None, None) for each in keys if (device := births.living[each].device)]
        for each in keys:
            births.record(each, None)
        if key == node:
            births.rebirths.answered(node)
        return parts

    def _device(self, topic: str, key: str) -> str | None:
        """A name that another node's living device has is not shared."""
        try:
            device, _ = self._pattern.names(topic)
        except BadMessageError:
            return None
        return device if self._pattern.has_device and device not in self._births.owners else key


def _unpacked(payload: bytes) -> tuple[bytes, int | None, int]:
    """The payload without its compression, its seq, and the number of its metrics."""
    outer = inner = UnparsedPayload.FromString(payload)
    if outer.uuid == _COMPRESSED:
        inflater = zlib.decompressobj(_ZLIB_OR_GZIP)
        payload = inflater.decompress(outer.body, MAX_PAYLOAD + 1)
        if len(payload) > MAX_PAYLOAD:
            raise BadMessageError("size", f"unpacked, the message is larger than {MAX_PAYLOAD:,} bytes")
        if not inflater.eof:
            raise zlib.error
        inner = UnparsedPayload.FromString(payload)
    seq = inner.seq % 256 if inner.HasField("seq") else outer.seq % 256 if outer.HasField("seq") else None
    return payload, seq, len(inner.metrics)
