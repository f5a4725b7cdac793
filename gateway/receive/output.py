"""Writing one batch of rows to a file or a pipe while the next is being decoded."""

from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from gateway.errors import UserError
from gateway.receive.files import Files, undo_unfinished
from gateway.receive.inbox import Batch, Inbox
from gateway.receive.stream import StreamWriter
from gateway.tables.write import is_stream


class Output:
    """Frames wait in the inbox until their rows are written. Only the caller's thread touches the inbox."""

    def __init__(self, path: Path | None, inbox: Inbox) -> None:
        self._path, self._inbox = path, inbox
        self._table = Files(path, inbox) if path and not is_stream(path) else StreamWriter(path)
        self._writing: tuple[Future[None], Batch] | None = None

    def start(self, rows: pl.DataFrame, batch: Batch) -> None:
        self.finish()
        with self._explained():
            self._writing = self._table.write(rows), batch

    def finish(self) -> None:
        """Waits for the write that is under way, if one is."""
        if self._writing:
            (write, batch), self._writing = self._writing, None
            with self._explained():
                write.result()
            self._inbox.finish_writing(batch)

    def finish_if_done(self) -> None:
        if self._writing and self._writing[0].done():
            self.finish()

    def close(self) -> None:
        """After a failure elsewhere, a write must not outlast the lock on the inbox. The next start undoes it."""
        if self._writing:
            wait([self._writing[0]])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError):  # then the next start does it
                undo_unfinished(self._inbox)
            raise UserError(
                f"Cannot write to {self._path or 'standard output'}: {error.strerror or error}. Check its "
                "permissions and the free space, then start again; nothing is lost."
            ) from None
