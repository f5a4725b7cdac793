"""What the receiving end asks of a database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl

from gateway.model import Model
from gateway.names import printable
from gateway.receive.events import ReceivedEvent


class NotWrittenError(Exception):
    """The database may or may not have the rows, and the write is to be tried again. The text holds no secret."""

    def __init__(self, text: str, secrets: Iterable[str] = (), mistake: bool = False) -> None:
        super().__init__(censored(text, secrets))
        self.mistake = mistake  # the database answers, and a setting is wrong


@dataclass(frozen=True, slots=True)
class Refusal:
    """Rows that the database will never take, so that trying again would only block those behind them."""

    count: int
    why: str


@dataclass(frozen=True, slots=True)
class DatabaseWrite:
    send: Callable[[], list[Refusal]]  # runs on another thread; running it again adds no row twice
    note_done: Callable[[], None] = lambda: None  # changes to the inbox, which are committed as the batch leaves it


class Database(ABC):
    name: str  # for messages, so without credentials

    @abstractmethod
    def check(self) -> None:
        """Raises NotWrittenError if a write would fail."""

    @abstractmethod
    def readings(self, rows: pl.DataFrame, model: Model, token: str) -> DatabaseWrite:
        """`rows` are `time, device, model`, the channels and `gateway`. Every earlier write is done."""

    @abstractmethod
    def events(self, events: list[ReceivedEvent]) -> DatabaseWrite: ...


def censored(text: str, secrets: Iterable[str]) -> str:
    """A server's words as one short line for the log. It may have repeated a password."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return printable(" ".join(text.split())[:300].rstrip("."))
