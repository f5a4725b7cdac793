"""From a batch of stored frames to their new readings."""

from itertools import chain, groupby
from operator import itemgetter

from gateway.errors import BadMessageError
from gateway.model import Model
from gateway.receive.arrivals import Arrivals
from gateway.receive.inbox import Batch, Inbox, StoredFrame
from gateway.receive.repeats import without_repeats
from gateway.records import Readings

_MOST_DEVICES = 100_000  # to watch for coming from two gateways

Part = tuple[str, Readings]  # a frame's gateway, and its readings


class BatchDecoder:
    def __init__(self, inbox: Inbox, arrivals: Arrivals) -> None:
        self._inbox, self._arrivals = inbox, arrivals
        self._sources: dict[str, str] = {}  # each device's gateway

    def parts(self, batch: Batch, model: Model) -> list[Part]:
        return [part for each in batch.frames if (part := self._decode(each, model))]

    def check_names(self, parts: list[Part]) -> None:
        """For an output that does not name each row's gateway."""
        if len(self._sources) > _MOST_DEVICES:
            self._sources.clear()
        for gateway, own in groupby(parts, itemgetter(0)):
            for device in dict.fromkeys(chain.from_iterable(readings.names for _, readings in own)):
                if (other := self._sources.setdefault(device, gateway)) != gateway:
                    self._sources[device] = gateway
                    self._arrivals.warn(
                        "names",
                        f"The device {device!r} comes from both {other!r} and {gateway!r}. If those are different "
                        "machines, add --gateway-column to tell their rows apart.",
                    )

    def _decode(self, kept: StoredFrame, model: Model) -> Part | None:
        arrivals = self._arrivals
        try:
            parsed = arrivals.recent.take(kept.frame)
            header, readings = parsed.header, parsed.readings(model)
        except BadMessageError as error:
            arrivals.rejected += 1
            arrivals.warn("rejected", f"Rejected a frame from {kept.gateway!r}: {error}.")
            return None
        new, reused = without_repeats(kept, header, readings, self._inbox.earlier(kept, header), model)
        arrivals.repeats += sum(stop - start for start, stop in kept.fresh) - len(new)
        if reused:
            arrivals.warn(
                "reused",
                f"{kept.gateway!r} numbers new readings from {header.first} again; they are kept. Its state folder was "
                "restored or copied. If it was copied, give each gateway its own --id.",
            )
        return (arrivals.instances.label(kept.gateway, header.stream), new) if len(new) else None
