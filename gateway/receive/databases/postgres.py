"""Readings and alarms into PostgreSQL. Names only ever travel as values, never in the text of a statement."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import polars as pl
import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.json import Jsonb

from gateway.errors import UserError
from gateway.model import Model
from gateway.receive.databases.base import Database, DatabaseWrite, NotWrittenError, Refusal
from gateway.receive.databases.copy import END, START, copy_rows, text_cells
from gateway.receive.events import ReceivedEvent
from gateway.wire.frames.frame import HASH_DIGITS

FORMAT_VERSION = 1

_RELATIONS = ["pca_format", "pca_receivers", "pca_models", "pca_readings", "pca_values", "pca_alarms"]
# pca_readings has no unique key, since a device may well give two readings one time. TimescaleDB can therefore
# partition it as it is.
_SCHEMA = f"""
SELECT pg_advisory_xact_lock(hashtext('pca-gateway'));  -- two receivers may start together
CREATE TABLE IF NOT EXISTS pca_format AS SELECT {FORMAT_VERSION} AS version;
CREATE TABLE IF NOT EXISTS pca_receivers (receiver text PRIMARY KEY, last_batch text NOT NULL);
CREATE TABLE IF NOT EXISTS pca_models (model_hash text PRIMARY KEY, channels text[] NOT NULL);
CREATE TABLE IF NOT EXISTS pca_readings (
    time timestamptz NOT NULL,
    gateway text COLLATE "C" NOT NULL, device text COLLATE "C" NOT NULL,  -- a language's order would slow the index
    model text NOT NULL, model_hash text NOT NULL, channel_values double precision[] NOT NULL
);
CREATE INDEX IF NOT EXISTS pca_readings_by_device ON pca_readings (gateway, device, time);
CREATE OR REPLACE VIEW pca_values AS
    SELECT time, gateway, device, model, channel, channel_values[place] AS value
    FROM pca_readings JOIN pca_models USING (model_hash), unnest(channels) WITH ORDINALITY AS listed (channel, place);
CREATE TABLE IF NOT EXISTS pca_alarms (
    time timestamptz NOT NULL, gateway text NOT NULL, device text NOT NULL, id text NOT NULL, state text NOT NULL,
    kind text NOT NULL, severity text NOT NULL, message text NOT NULL, event jsonb NOT NULL,
    PRIMARY KEY (gateway, id, state, time)
);
"""
# The row stays locked until the commit, so a second try waits to learn how the first one ended.
_CLAIM = """
INSERT INTO pca_receivers VALUES (%s, %s) ON CONFLICT (receiver) DO UPDATE SET last_batch = excluded.last_batch
WHERE pca_receivers.last_batch <> excluded.last_batch
"""
_COPY = "COPY pca_readings (time, gateway, device, model, model_hash, channel_values) FROM STDIN (FORMAT binary)"
_ADD_ALARM = """
INSERT INTO pca_alarms (time, gateway, device, id, state, kind, severity, message, event)
VALUES (%s, %s, %s, %s, %s, %s, %s, %s, %s) ON CONFLICT DO NOTHING
"""
# Each side must notice within minutes that the other has vanished. The URL can override those of the client.
_CLIENT_TIMEOUTS = {
    "connect_timeout": 10,
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "tcp_user_timeout": 120_000,
}
_SERVER_TIMEOUTS = "SET LOCAL tcp_keepalives_idle = 30; SET LOCAL tcp_keepalives_interval = 10"

_NUL = "\N{SYMBOL FOR NULL}"  # PostgreSQL's text cannot hold the character itself
_ROWS_AT_ONCE, _CELLS_AT_ONCE = 20_000, 400_000  # the server reads one piece while the next is made


class Postgres(Database):
    def __init__(self, url: str, password: str | None, receiver: str) -> None:
        try:
            given = conninfo_to_dict(url) | ({"password": password} if password else {})
        except (psycopg.Error, UnicodeError):
            raise UserError(
                "--out must be a URL like postgresql://USER@HOST:5432/DATABASE. Write a % in it as %25."
            ) from None
        options: dict[str, Any] = {**_CLIENT_TIMEOUTS, "application_name": "pca-gateway", **given}
        self._conninfo = make_conninfo(**options | {"client_encoding": "UTF8"})
        self._secrets = [str(given.get(key) or "") for key in ("password", "sslpassword")]
        self._receiver = receiver
        self._connection: psycopg.Connection | None = None
        self.name = f"PostgreSQL at {given.get('host', 'its default host')}"

    def check(self) -> None:
        # Asked first, so that a server that is still starting does not pass for one that refuses.
        answers = pq.PGconn.ping(self._conninfo.encode()) in (pq.Ping.OK, pq.Ping.NO_ATTEMPT)
        try:
            with self._transaction():
                pass
        except NotWrittenError as error:
            error.mistake = answers
            raise

    def readings(self, rows: pl.DataFrame, model: Model, token: str) -> DatabaseWrite:
        return DatabaseWrite(partial(self._copy, rows, model, token))

    def events(self, events: list[ReceivedEvent]) -> DatabaseWrite:
        return DatabaseWrite(partial(self._add_alarms, events))

    def _copy(self, rows: pl.DataFrame, model: Model, token: str) -> list[Refusal]:
        digest = model.hash[:HASH_DIGITS]
        with self._transaction() as cursor:
            if cursor.execute(_CLAIM, [self._receiver, token]).rowcount:
                channels = _storable(model.channels)
                cursor.execute("INSERT INTO pca_models VALUES (%s, %s) ON CONFLICT DO NOTHING", [digest, channels])
                with cursor.copy(_COPY) as copy:
                    for piece in _pieces(rows, model.ref, digest):
                        copy.write(piece)
        return []

    def _add_alarms(self, events: list[ReceivedEvent]) -> list[Refusal]:
        rows = []
        for event in events:
            own = event.fields
            texts = [event.gateway, own.device, own.id, own.state, own.kind, own.severity, own.message]
            rows.append([own.time, *_storable(texts), Jsonb(_storable(json.loads(event.payload)))])
        with self._transaction() as cursor:
            cursor.executemany(_ADD_ALARM, rows)
        return []

    @contextmanager
    def _transaction(self) -> Iterator[psycopg.Cursor]:
        try:
            if not self._connection:
                # Nothing is prepared, so that a connection pooler may stand in between.
                self._connection = psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None)
                self._set_up(self._connection)
            with self._connection.transaction(), self._connection.cursor() as cursor:
                cursor.execute(_SERVER_TIMEOUTS)
                yield cursor
        except psycopg.Error as error:
            if self._connection:
                self._connection.close()
            self._connection = None
            raise NotWrittenError(error.diag.message_primary or str(error), self._secrets) from None

    def _set_up(self, connection: psycopg.Connection) -> None:
        """Once the tables are there, the user needs no right to create any."""
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise UserError(f"{self.name} stores text as {encoding}, which lacks some names. Use a UTF8 database.")
        with connection.transaction():
            absent = "SELECT FROM unnest(%s::text[]) AS name WHERE to_regclass(name) IS NULL"
            if connection.execute(absent, [_RELATIONS]).rowcount:
                connection.execute(_SCHEMA)
            if connection.execute("SELECT FROM pca_format WHERE version > %s", [FORMAT_VERSION]).rowcount:
                raise UserError(f"The tables of {self.name} were made by a newer pca-gateway. Upgrade this one.")


def _pieces(rows: pl.DataFrame, model: str, digest: str) -> Iterator[bytes]:
    yield START
    for piece in rows.iter_slices(min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // rows.width)):
        time, device, _, *channels, gateway = piece.get_columns()
        named = pl.DataFrame([gateway, device])
        sources = named.unique().with_row_index()
        labels = [text_cells(*_storable(names), model, digest) for _, *names in sources.rows()]
        label = named.join(sources, named.columns, maintain_order="left")["index"]
        yield copy_rows(time, labels, label, pl.DataFrame(channels))
    yield END


def _storable(value: Any) -> Any:
    """Texts, or JSON with texts in it, without the one character that PostgreSQL refuses."""
    if isinstance(value, dict):
        return {_storable(key): _storable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_storable(each) for each in value]
    return value.replace("\0", _NUL) if isinstance(value, str) else value
