"""Progress of long work, on standard error: a bar on a terminal, a line now and then in a log."""

import sys
from time import monotonic
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

_QUIET = 1.0  # seconds; shorter work shows nothing
_BETWEEN_LINES = 10.0


class Progress:
    def __init__(self, label: str) -> None:
        self._label, self._last = label, monotonic()
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def show(self, share: float) -> None:
        waited = monotonic() - self._last
        if sys.stderr.isatty():
            if waited > _QUIET:
                self._bar = self._bar or _started_bar(self._label)
                self._bar.update(self._bar.task_ids[0], completed=share)
        elif waited > _BETWEEN_LINES:
            self._last = monotonic()
            print(f"{self._label}: {min(share, 1):.0%}", file=sys.stderr)


def _started_bar(label: str) -> "rich.progress.Progress":
    import rich.console  # slow to load
    import rich.progress

    bar = rich.progress.Progress(console=rich.console.Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(label, total=1)
    bar.start()
    return bar
