"""From the URL in `--out` to a database. No message repeats the URL, since it may hold a password."""

import re
from pathlib import Path

from gateway.errors import UserError
from gateway.receive.databases.base import Database
from gateway.receive.databases.influx import Influx
from gateway.receive.inbox import Inbox


def is_url(out: str) -> bool:
    return bool(re.match(r"\s*[A-Za-z][\w+.:-]*://", out))


def database_at(url: str, password_file: Path | None, inbox: Inbox) -> Database:
    # In user:12/34@host or user:a@b@host, a part of the password would pass for the host, and be logged.
    if not re.fullmatch(r"[^/]*//([^/?#@]*@)?[^@]*", url) or not re.fullmatch(r"[!-~]+", url):
        raise UserError(
            "The URL in --out cannot be read. Give the password with --out-password-file; in a URL, write "
            "@ / ? # and a space as %40 %2F %3F %23 and %20."
        )
    secret = password_file.read_text("utf-8-sig", "replace").rstrip("\r\n") if password_file else None
    scheme = url.partition(":")[0]
    if scheme in ("http", "https"):
        return Influx(url, secret, inbox.database)
    if scheme not in ("postgresql", "postgres"):
        raise UserError("A URL in --out must start with postgresql://, http:// or https://.")
    try:
        from gateway.receive.databases.postgres import Postgres
    except ImportError:
        raise UserError("PostgreSQL needs psycopg. Install it with: pip install 'pca-gateway[postgres]'") from None
    return Postgres(url, secret, inbox.client_id)
