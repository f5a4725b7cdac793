"""Debian's PostgreSQL and InfluxDB, on free loopback ports."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import urllib.request
import uuid
from pathlib import Path
from urllib.parse import urlencode

import psycopg

from tests.support.mqtt import free_port, until

PASSWORD = "s3cret/p@ss word"


class Server:
    """A subclass gives `command`, `_answers` and the signal that stops it at once."""

    def __init__(self, user=None):
        # Not under pytest's folders, which no other user may enter.
        self.folder, self.port, self._user = Path(tempfile.mkdtemp()), free_port(), user
        if user:
            shutil.chown(self.folder, user)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd=self.folder, user=self._user)
        until(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, (self.folder / "log").read_text()

    def cpu(self):
        """Seconds, with those of its children that have ended."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")

    def crash(self):
        self.process.send_signal(self.abrupt)
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)


class PostgresServer(Server):
    abrupt = signal.SIGQUIT  # ends its children too, and leaves the data to be recovered as after a crash

    def __init__(self, *settings):
        super().__init__("nobody" if os.geteuid() == 0 else None)  # it refuses to run as root
        debian = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default="initdb")
        programs, data = Path(shutil.which("initdb") or debian).resolve().parent, self.folder / "data"
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        flags = ["--username=pca", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-locale"]
        initdb = [programs / "initdb", *flags, "--no-sync", data]
        subprocess.run(initdb, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
        settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]
        self.command = [programs / "postgres", "-D", data, *(f"--{each}" for each in settings)]

    def url(self, database, port=None):
        return f"postgresql://pca@127.0.0.1:{port or self.port}/{database}"

    def create(self):
        self.query("postgres", f"CREATE DATABASE {(name := 'd' + uuid.uuid4().hex)}")
        return name

    def query(self, database, statement):
        with psycopg.connect(self.url(database), password=PASSWORD, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def count(self, database):
        return self.query(database, "SELECT count(*) FROM pca_readings")[0][0]

    def _answers(self):
        return psycopg.pq.PGconn.ping(self.url("postgres").encode()) == psycopg.pq.Ping.OK


class InfluxServer(Server):
    abrupt = signal.SIGKILL

    def __init__(self, max_body=25_000_000):
        super().__init__()
        (self.folder / "conf").write_text(
            f'reporting-enabled = false\nreporting-disabled = true\nbind-address = "127.0.0.1:{free_port()}"\n'
            '[meta]\ndir = "meta"\n[data]\ndir = "data"\nwal-dir = "wal"\n[monitor]\nstore-enabled = false\n'
            f'[http]\nbind-address = "127.0.0.1:{self.port}"\nauth-enabled = true\nmax-body-size = {max_body}\n'
        )
        self.command = ["influxd", "run", "-config", "conf"]

    def __enter__(self):
        self.start()
        self.query("", f"CREATE USER pca WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES")
        return self

    def url(self, database, port=None):
        return f"http://pca@127.0.0.1:{port or self.port}/write?db={database}"

    def create(self, options=""):
        self.query("", f"CREATE DATABASE {(name := 'd' + uuid.uuid4().hex)} {options}")
        return name

    def query(self, database, statement):
        """Rows as dictionaries, with times in nanoseconds."""
        form = urlencode({"db": database, "q": statement, "u": "pca", "p": PASSWORD, "epoch": "ns"})
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/query?{form}", b"") as response:
            (result,) = json.load(response)["results"]
        assert "error" not in result, result
        series = result.get("series", [])
        return [dict(zip(each["columns"], row, strict=True)) for each in series for row in each["values"]]

    def count(self, database):
        return sum(row["count"] for row in self.query(database, "SELECT count(ch01) FROM pca_readings"))

    def _answers(self):
        try:
            urllib.request.urlopen(f"http://127.0.0.1:{self.port}/ping").close()
        except OSError:
            return False
        return True
