"""From the broker's messages into the inbox, telling the user of gaps and of what cannot be used."""

import logging
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache

from gateway.errors import BadMessageError, UserError
from gateway.model import Model
from gateway.receive.events import EventQueue, read_event
from gateway.receive.inbox import Inbox, model_key
from gateway.receive.instances import Instances
from gateway.receive.recent import Recent
from gateway.receive.sequence import Sequences
from gateway.records import MAX_NAME, rfc3339
from gateway.store.registry import Registry
from gateway.wire import topics
from gateway.wire.frames.codec import parse
from gateway.wire.frames.frame import MAX_BYTES, oversized
from gateway.wire.identity import Identity
from gateway.wire.messages import OVERSIZED, Messages

log = logging.getLogger(__name__)

_LINES_A_MINUTE = 10  # on each subject


class Arrivals:
    """With a `gateway`, or a `model` (NAME or NAME@vN), the frames of every other are passed over."""

    def __init__(
        self, inbox: Inbox, events: EventQueue, registry: Registry, gateway: str | None, model: str | None
    ) -> None:
        self._inbox, self._registry, self._gateway, self._model = inbox, registry, gateway, model
        self._events = events
        self.sequences = Sequences(inbox.database)
        self.instances = Instances(inbox.database)
        self.recent = Recent()
        self.kept = self.repeats = self.passed_over = self.rejected = self.dropped = self.events_dropped = 0
        self._lines: Counter[str] = Counter()
        self._minute = 0.0
        self._look_for = lru_cache(1000)(self._look_in_registry)
        for key in inbox.waiting():
            self._look_for(key)

    def keep(self, messages: Messages) -> None:
        """Once this returns, the messages can be acknowledged."""
        alarms = False
        for topic, payload, flags in zip(messages.topics, messages.payloads, messages.flags, strict=True):
            gateway, subject = topics.origin(name := topic.decode(errors="replace"))
            try:
                if flags & OVERSIZED:
                    raise oversized(f"the limit is {MAX_BYTES:,} bytes")
                if not payload:  # someone cleared a retained topic
                    continue
                if not 0 < len(gateway) <= 3 * MAX_NAME:  # --escape can make three characters of one
                    raise UserError("its gateway's id is empty or too long")
                if subject == topics.SCORES:
                    self._keep_frame(gateway, payload)
                elif subject == topics.STATUS:
                    self._hear_status(gateway, payload)
                elif topics.is_of_device(subject):
                    self._keep_event(gateway, payload)
                    alarms = True
                else:
                    self._inbox.keep_model(Model.parse(payload, "it"))
            except (BadMessageError, UserError) as error:
                self.rejected += 1
                self.warn("rejected", f"Rejected a message on {name[:200]!r}: {str(error).rstrip('.')}.")
        if lost := self._inbox.make_room():
            self.dropped += lost
            self.warn("full", f"The state folder is at its limit, so the {lost:,} oldest unwritten readings are lost.")
        if alarms and (lost := self._events.make_room()):
            self.events_dropped += lost
            self.warn("events", f"Too many alarm events wait to be written, so the {lost:,} oldest are lost.")
        self._inbox.commit()

    def warn(self, subject: str, text: str, level: int = logging.WARNING) -> None:
        if (minute := time.monotonic() // 60) != self._minute:
            self._minute, self._lines = minute, Counter()
        self._lines[subject] += 1
        if self._lines[subject] <= _LINES_A_MINUTE:
            log.log(level, "%s%s", text, " No more of these this minute." * (self._lines[subject] == _LINES_A_MINUTE))

    def _keep_frame(self, gateway: str, frame: bytes) -> None:
        parsed = parse(frame)
        header, times = parsed.header, parsed.labels.time
        arrival = self.sequences.add(gateway, header)
        if arrival.opens and header.first:
            # No warning: nothing in a frame tells a receiver that joined late from one that lost the first frames.
            self.warn(
                "joined",
                f"The readings of {header.model_name} from {gateway!r} start at {rfc3339(int(times[0]))}, without "
                f"the first {header.first:,}. Those are missing, unless this receiver was started after that gateway, "
                "or the gateway's state was restored.",
                logging.INFO,
            )
        if arrival.gap:
            start, stop = arrival.gap
            place = f"before {rfc3339(int(times[0]))}" if stop == header.first else f"after {rfc3339(int(times[-1]))}"
            self.warn("gap", f"Gap: {stop - start:,} readings from {gateway!r} are missing, {place}.")
        if arrival.late:
            self.warn("late", f"{arrival.late:,} of the readings missing from {gateway!r} have now arrived.")
        if self._gateway not in (None, gateway) or self._model not in (None, header.model_name, header.model_ref):
            if not self.passed_over:
                log.info(
                    "Passing over frames, such as %s from %r, for --model or --gateway.", header.model_ref, gateway
                )
            self.passed_over += sum(stop - start for start, stop in arrival.fresh)
            return
        unseen = self.sequences.unseen_before_upgrade(gateway, header, times)
        count = sum(stop - start for start, stop in unseen)
        self.kept += count
        self.repeats += header.count - count
        if unseen:
            self._inbox.keep_frame(gateway, header, unseen, frame)
            self.recent.add(frame, parsed)
            self._look_for(model_key(header))

    def _keep_event(self, gateway: str, payload: bytes) -> None:
        ref = (event := read_event(gateway, payload)).fields.model or ""
        wanted = self._gateway in (None, gateway) and self._model in (None, ref, ref.partition("@")[0])
        if wanted and self._events.destinations:  # the session may still hold a subscription of the last run
            self._events.keep(event)

    def _hear_status(self, gateway: str, status: bytes) -> None:
        for label in self.instances.hear(gateway, Identity.of(status)):
            self.warn(
                "namesakes",
                f"Two gateways have the id {gateway!r}. The readings of one now go under the gateway {label!r}, but "
                "their alarms cannot be told apart. Give each its own --id.",
            )

    def _look_in_registry(self, key: str) -> None:
        """A broker can lose its retained messages; a copy of the gateway's folder of models then does as well."""
        if not self._inbox.has_model(key):
            with suppress(UserError, OSError):
                if model_key(model := self._registry.load(key.split()[0])) == key:
                    self._inbox.keep_model(model)
