"""Posting line protocol over HTTP, to InfluxDB or to anything else that takes it."""

import base64
import re
import sqlite3
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

import polars as pl

from gateway.errors import UserError
from gateway.model import Model
from gateway.receive.databases.base import Database, DatabaseWrite, NotWrittenError, Refusal, censored
from gateway.receive.databases.lines import LATEST, event_line, reading_lines
from gateway.receive.databases.ties import distinct_times, save_clocks
from gateway.receive.events import ReceivedEvent

_CELLS_AT_ONCE = 100_000  # 5,000 lines of 16 channels, which is the size of request that InfluxDB advises
_TIMEOUT = 30  # seconds
_PUBLIC = ("db", "rp", "org", "orgID", "bucket", "precision", "consistency", "u")  # any other parameter may be secret
_OUT_OF_RANGE = "their time is outside the years 1678 to 2261"


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with the token and without the lines, and report a success."""

    def redirect_request(self, *_: object) -> None:
        return None


class Influx(Database):
    def __init__(self, url: str, secret: str | None, inbox: sqlite3.Connection) -> None:
        """With a user in the URL, `secret` is its password. Otherwise it is a token."""
        try:
            parts = urlsplit(url)
            usable = parts.hostname and parts.hostname.encode("idna") and parts.port != 0 and parts.path.strip("/")
        except ValueError:
            usable = None
        if not usable:
            raise UserError(
                "--out must be the whole URL for writes, like http://HOST:8086/write?db=NAME or "
                "http://HOST:8086/api/v2/write?org=NAME&bucket=NAME."
            )
        query = parse_qsl(parts.query)
        if dict(query).get("precision", "ns") not in ("n", "ns", "nanosecond"):
            raise UserError("Times are sent in nanoseconds. Take `precision` out of the URL in --out.")
        host = parts.netloc.rpartition("@")[2]
        self.name, self._url = f"{parts.scheme}://{host}", parts._replace(netloc=host).geturl()
        self._inbox, self._opener = inbox, build_opener(_NoRedirects)
        self._headers = {"Content-Type": "text/plain; charset=utf-8"}
        secret = secret or unquote(parts.password or "")
        self._secrets = [secret, *(form(x) for key, x in query if key not in _PUBLIC for form in (str, quote_plus))]
        if parts.username is not None:
            self._secrets.append(base64.b64encode(f"{unquote(parts.username)}:{secret}".encode()).decode())
            self._headers["Authorization"] = f"Basic {self._secrets[-1]}"
        elif secret:
            if not (secret.isascii() and secret.isprintable()):
                raise UserError("--out-password-file must hold the token alone, on one line.")
            self._headers["Authorization"] = f"Token {secret}"

    def check(self) -> None:
        self._post([])

    def readings(self, rows: pl.DataFrame, model: Model, token: str) -> DatabaseWrite:
        datable = rows.filter(pl.col("time").dt.epoch("us").abs() < LATEST)
        times, clocks = distinct_times(datable, self._inbox)
        return DatabaseWrite(
            partial(self._post_readings, datable, times, len(rows) - len(datable)),
            partial(save_clocks, clocks, self._inbox),
        )

    def events(self, events: list[ReceivedEvent]) -> DatabaseWrite:
        lines = [line for event in events if (line := event_line(event))]
        return DatabaseWrite(lambda: [Refusal(len(events) - len(lines), _OUT_OF_RANGE), *self._post(lines)])

    def _post_readings(self, rows: pl.DataFrame, times: pl.Series, undatable: int) -> list[Refusal]:
        refusals, size = [Refusal(undatable, _OUT_OF_RANGE)], _CELLS_AT_ONCE // rows.width
        for at in range(0, len(rows), size):
            refusals += self._post(reading_lines(rows[at : at + size], times[at : at + size]))
        return refusals

    def _post(self, lines: list[str]) -> list[Refusal]:
        status, answer = self._request("".join(f"{line}\n" for line in lines).encode())
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return []
        why, bad = censored(answer, self._secrets), status == HTTPStatus.BAD_REQUEST
        # It has stored the rest. The usual cause is a reading older than the database keeps.
        if status == HTTPStatus.UNPROCESSABLE_ENTITY or (bad and "partial write" in answer):
            if dropped := re.search(r"dropped=([1-9]\d{0,8})", answer):
                return [Refusal(min(int(dropped[1]), len(lines)), why)]
            return [Refusal(len(lines), f"{why}. It may have stored some of them")]
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and lines:
            if len(lines) == 1:
                return [Refusal(1, "one line is over its limit on a request")]
            return self._post(lines[: len(lines) // 2]) + self._post(lines[len(lines) // 2 :])
        if bad and not lines and "points" in answer:
            return []  # some servers object to a check, for having no points
        mistake = status < HTTPStatus.INTERNAL_SERVER_ERROR and status not in (408, 429)  # those two say "later"
        raise NotWrittenError(f"HTTP status {status} {answer}", self._secrets, mistake)

    def _request(self, body: bytes) -> tuple[int, str]:
        try:
            try:
                response = self._opener.open(Request(self._url, body, self._headers), timeout=_TIMEOUT)
            except HTTPError as error:
                response = error
            with response:
                if response.status == HTTPStatus.OK and response.headers.get_content_type() == "text/html":
                    raise NotWrittenError("it answers with a web page, so that is not its URL for writes", mistake=True)
                return response.status, response.read(1 << 16).decode(errors="replace")
        except (OSError, HTTPException) as error:
            raise NotWrittenError(str(getattr(error, "reason", error)), self._secrets) from None
