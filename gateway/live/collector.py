"""Adds what the runtimes have done to the next commit: a journal entry, frames, and the receipt's counts."""

import logging
from collections.abc import Callable, Mapping

from gateway.clock import wall_time
from gateway.engine.framing import Framer
from gateway.engine.replay import entry_of
from gateway.engine.runtime import Runtime, Stage
from gateway.live.plan import encoder_for
from gateway.records import nest
from gateway.settings import Settings
from gateway.store.journal import entry_key
from gateway.store.outbox import Lane
from gateway.store.state import StateFolder
from gateway.web.stats import Stats
from gateway.wire import topics
from gateway.wire.frames.codec import FrameEncoder

log = logging.getLogger(__name__)


class Collector:
    def __init__(
        self, runtimes: Mapping[str, Runtime], settings_of: Callable[[str], Settings], state: StateFolder, stats: Stats
    ) -> None:
        self._runtimes, self._settings_of, self._state, self._stats = runtimes, settings_of, state, stats
        self._encoders: dict[str, FrameEncoder] = {}
        self._errors_logged = False

    def settle(self) -> None:
        """The readings since the last time go into one journal entry, and to the framers and the page."""
        entries = {}
        for runtime in self._runtimes.values():
            runtime.end_rounds()
            settled = runtime.settle(wall_time())
            entries[entry_key(runtime.key)], scored = entry_of(runtime, settled), settled.scored
            self._stats.count_scored(runtime.model if runtime.stage is Stage.SCORING else None, scored)
            self._stats.board.follow(runtime, scored)
            self._state.notes.losses.learning_full += runtime.backlog.dropped
            runtime.backlog.dropped = 0
            if runtime.errors:
                self._set_aside(len(runtime.errors), "could not be judged", runtime.errors[0])
                runtime.errors = []
        if entry := nest(**entries):
            self._state.journal.add(entry)

    def frame(self, everything: bool) -> None:
        """The settled readings that fill whole frames go into the outbox, or else all of them."""
        for name, runtime in self._runtimes.items():
            if runtime.stage is not Stage.LISTENING:
                if name not in self._encoders or self._encoders[name].model is not runtime.model:
                    self._encoders[name] = encoder_for(runtime.model, self._settings_of(name))
                for payload, count in self._frames(runtime, self._encoders[name], everything):
                    self._state.outbox.add(Lane.FRAMES, topics.SCORES, payload, count)
                self._state.notes.framed[runtime.key] = runtime.framer.framed

    def note_receipt(self) -> None:
        receipt, runtimes = self._state.receipt, self._runtimes.values()
        receipt.readings = sum(each.taken for each in runtimes)
        receipt.unsent = receipt.readings - sum(each.framer.framed for each in runtimes) + self._state.outbox.readings

    def _frames(self, runtime: Runtime, encoder: FrameEncoder, everything: bool) -> list[tuple[bytes, int]]:
        framer, waiting = runtime.framer, runtime.framer.waiting
        try:
            return framer.take(encoder, len(runtime.devices.names), everything)
        except Exception as error:  # a fault of the encoder's; the journal would bring its cause again at each start
            self._set_aside(waiting, "could not be put into a frame, and are lost", error)
            runtime.framer = Framer(framer.stream)
            runtime.framer.scored = runtime.framer.framed = framer.scored
            return []

    def _set_aside(self, readings: int, why: str, error: Exception) -> None:
        losses = self._state.notes.losses
        before, losses.set_aside = losses.set_aside, losses.set_aside + readings
        if not self._errors_logged or losses.set_aside.bit_length() > before.bit_length():  # ever more seldom
            self._errors_logged = True
            log.error("%d readings %s. This is a fault of pca-gateway; report it.", readings, why, exc_info=error)
