"""The HTTP port's limits and guards."""

import json
import resource
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from gateway.errors import UserError
from gateway.settings import Settings
from gateway.web import listener
from gateway.web.guard import Guard, RefusedError
from gateway.web.server import WebServer
from tests.support.board import FedStats
from tests.support.data import readings_of
from tests.support.mqtt import until
from tests.support.service import messages_of

PASSWORD = "correct horse"
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def web(model, tmp_path_factory):
    """No service is behind it, so an action that passes every guard gets a 409."""
    fed = FedStats(model, 1, tmp_path_factory.mktemp("state"))
    fed.save_log()
    settings = Settings(
        http="127.0.0.1:0", state=fed.folder, http_hosts="pumps.example.com", operator_password=PASSWORD
    )
    with WebServer(settings, fed.stats, fed.health) as web:
        yield web


def status(web, path, headers=None, body=None):
    with closing(HTTPConnection(*web.server_address, timeout=30)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection.getresponse().status


def action(**fields):
    return json.dumps({"action": "shelve", "device": "sim01", "seconds": 60, "password": PASSWORD} | fields)


def test_a_thousand_slow_clients_stop_neither_scoring_nor_a_health_check(broker, start_service, array):
    service, sensors = start_service("--broker", broker.url), broker.client()
    resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with ExitStack() as clients:
        for _ in range(1020):
            client = clients.enter_context(socket.create_connection(("127.0.0.1", urlsplit(service.url).port)))
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost: local")
        sensors.publish_all(messages_of(readings_of(array.sample(200))))
        service.reaches("readings_scored_total", 200)
        assert service.get("/healthz")[0] == 200
        assert service.metric("process_open_fds") < listener.MOST_CONNECTIONS + 40
    assert "Traceback" not in service.log


def test_a_client_that_trickles_is_cut_off_at_the_deadline(web, monkeypatch):
    monkeypatch.setattr(listener, "ASKING", 0.1)
    with socket.create_connection(web.server_address) as client:

        def cut_off():
            with suppress(OSError):
                client.send(b"x")
                return False
            return True

        until(cut_off)


def test_costly_requests_get_no_more_than_their_share_of_the_cpu(web, monkeypatch):
    waits, spent = [], iter([0, 3, 0, 0])
    monkeypatch.setattr(web, "_paid_at", 0)
    monkeypatch.setattr(listener, "time", type("Clock", (), {"monotonic": lambda: 100, "sleep": waits.append}))
    listener.time.thread_time = lambda: next(spent)
    for _ in range(2):
        with web.in_turn(web.turns["/metrics"]):
            pass
    assert waits == [4]  # a second beyond the burst, at a quarter of a core


def test_a_health_check_is_answered_while_costly_requests_fill_their_queue(web):
    with ExitStack() as clients, web.turns["/metrics"]:
        for _ in range(listener.MOST_CONNECTIONS):
            clients.enter_context(socket.create_connection(web.server_address)).sendall(
                b"GET /metrics HTTP/1.0\r\n\r\n"
            )
        until(lambda: status(web, "/live.json") == 503)
        assert status(web, "/healthz") == 200
    until(lambda: status(web, "/live.json") == 200)


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        *(
            (own, 200)
            for own in ("localhost:1", "10.0.0.7", "[::1]:80", "gateway:9883", "pi.local", "Pumps.example.com.")
        ),
        *((foreign, 403) for foreign in ("other.example", "localhost.other.example", "other.", "[", "")),
    ],
)
def test_the_page_answers_only_to_its_own_names_and_scrapers_to_any(web, host, expected):
    for path in ("/", "/live.json", "/past.json", "/chart.json", "/alarms.csv"):
        assert status(web, path, {"Host": host}) == expected
    for path in ("/metrics", "/healthz", "/readyz"):
        assert status(web, path, {"Host": host}) == 200
        assert status(web, path, {"Host": host, "Accept-Language": "en"}) == expected


@pytest.mark.parametrize(
    ("headers", "body", "expected"),
    [
        (JSON, action(), 409),
        (JSON | {"Origin": "https://pumps.example.com", "Sec-Fetch-Site": "same-origin"}, action(), 409),
        (JSON | {"Origin": "http://other.example"}, action(), 403),
        (JSON | {"Origin": "http://127.0.0.1:1"}, action(), 403),
        (JSON | {"Origin": "null"}, action(), 403),
        (JSON | {"Sec-Fetch-Site": "same-site"}, action(), 403),
        (JSON | {"Host": "other.example", "Origin": "http://other.example"}, action(), 403),
        ({"Content-Type": "text/plain"}, action(), 415),
        (JSON, action(password=""), 403),
        (JSON, action(device="*"), 404),
        (JSON, action(action="forget"), 400),
        (JSON, action(seconds=1e99), 400),
        (JSON, "[" * 5000, 400),
        (JSON | {"Content-Length": "999999"}, "", 413),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_an_action_must_be_sound_and_come_from_the_page_with_the_password(web, headers, body, expected):
    assert status(web, "/action", headers, body) == expected


def test_a_bad_address_or_long_headers_are_refused(web):
    for query in ("begin=nan&end=1", "last=-1", "begin=1e300&end=1e301", "rows=1000000"):
        assert status(web, f"/chart.json?device=sim01&{query}") == 400
    assert status(web, "/", {"A": "a" * 33_000, "B": "b" * 32_000}) == 431


def test_guessing_is_stopped_for_a_while_from_one_address_and_from_many():
    now = 0
    guard = Guard(Settings(operator_password=PASSWORD), lambda: now)

    def attempt(password, address):
        try:
            guard.check_password(password, address)
        except RefusedError as error:
            return error.status
        return 200

    assert [attempt("guess", "a") for _ in range(6)] == [403] * 5 + [429]
    assert (attempt(PASSWORD, "a"), attempt(PASSWORD, "b")) == (429, 200)
    assert [attempt("guess", str(each)) for each in range(46)] == [403] * 45 + [429]
    now = 301
    assert attempt(PASSWORD, "a") == 200


def test_no_password_means_no_action_and_a_weak_one_stops_the_start(tmp_path):
    with pytest.raises(RefusedError, match="read-only"):
        Guard(Settings()).check_password("", "a")
    for text in ("", "short\n", "two lines\nof text"):
        (tmp_path / "password").write_text(text)
        with pytest.raises(UserError, match="at least 8 characters"):
            Guard(Settings(operator_password_file=tmp_path / "password"))
    (tmp_path / "password").write_bytes(b"\xef\xbb\xbf" + PASSWORD.encode() + b"\r\n")
    Guard(Settings(operator_password_file=tmp_path / "password")).check_password(PASSWORD, "a")
