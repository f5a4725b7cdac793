"""Progress of long work, on standard error: a bar on a terminal, a line now and then in a log."""

import sys
from time import monotonic
from typing import Self

import rich.progress
from rich.console import Console

_QUIET = 1.0  # seconds; shorter work shows nothing
_BETWEEN_LINES = 10.0


class Progress:
    def __init__(self, label: str) -> None:
        self._label, self._last = label, monotonic()
        self._bar = rich.progress.Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._bar.add_task(label, total=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def show(self, share: float) -> None:
        self._bar.update(self._task, completed=share)
        waited = monotonic() - self._last
        if self._bar.console.is_terminal:
            if waited > _QUIET:
                self._bar.start()
        elif waited > _BETWEEN_LINES:
            self._last = monotonic()
            print(f"{self._label}: {min(share, 1):.0%}", file=sys.stderr)
