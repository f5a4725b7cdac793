"""The tutorial, followed from its own page. Only the addresses are changed, to servers on loopback."""

import re
import shlex
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import trustme
from playwright.sync_api import expect

from tests.support.browser import browser_page
from tests.support.command import COMMAND, Running, run_command
from tests.support.inboxes import Webhook
from tests.support.service import Service

PAGE = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
PAST_READINGS = 24 * 24 * 12


class Terminal(Running):
    """A command that is left running."""

    def __init__(self, arguments, folder):
        self._log = folder / "terminal.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*COMMAND, *arguments], cwd=folder, stdout=log, stderr=log)


@pytest.fixture
def phone(tmp_path, monkeypatch):
    """Stands in for the ntfy server, which takes a POST of JSON over TLS."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Webhook() as server:
        accept = server._server.socket.accept
        server._server.get_request = lambda: (tls.wrap_socket(accept()[0], server_side=True), ("127.0.0.1", 0))
        yield server


def steady(text):
    """Without what differs from run to run: ids, hashes, times, rates and measured values."""
    return re.sub(r"\b[0-9a-f]{12,16}\b|[\d-]{10} [\d:]{8}|[\d.]+ a second|[\d.]+ °C", "_", text)


class Reader:
    """Does what each block of the page says: types `sh`, adds `toml` to the file, and expects to see `text`."""

    def __init__(self, folder, phone, terminals):
        self.folder, self.phone, self.terminals = folder, phone, terminals
        self.gateway = self.pump = self.screen = None

    def sh(self, block):
        for line in block.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "pca-gateway"
            if not line.endswith("# leave it running"):
                self.screen = run_command(*arguments, cwd=self.folder).stdout
                if arguments[0] == "inspect":
                    self.pump.stop()
            elif arguments[0] == "run":
                self.gateway = self.terminals.enter_context(Service(self.folder, *arguments[1:]))
                self.gateway.logs("Waiting")
                self.screen = self.gateway.log
            else:
                self.pump = self.terminals.enter_context(Terminal(arguments, self.folder))
                self.pump.logs("Connected")
                if self.gateway:
                    self.gateway.until(lambda: self.gateway.metric("readings_scored_total") >= PAST_READINGS)
                    self.gateway.until(lambda: "too hot" in self.on_phone())
                    self.screen = self.on_phone()

    def toml(self, block):
        block = block.replace("//ntfy.sh/", f"//127.0.0.1:{self.phone.port}/")
        # Apprise sends to the public service if an ntfy URL lacks either a host or a topic.
        assert all(re.fullmatch(r'127\.0\.0\.1:\d+/[\w-]+"', rest) for rest in re.findall("://(.*)", block))
        with (self.folder / "gateway.toml").open("a") as config:
            config.write(block)

    def text(self, block):
        for line in steady(block).splitlines():
            assert line == "..." or line in steady(self.screen), self.screen

    def on_phone(self):
        return "\n".join(message["message"] for message in self.phone.messages)


def test_the_tutorial_leads_from_a_pumps_topics_to_a_phone_and_a_trend(tmp_path, broker, phone, monkeypatch):
    monkeypatch.setenv("PCA_GATEWAY_BROKER", broker.url)
    with ExitStack() as terminals:
        reader = Reader(tmp_path, phone, terminals)
        for language, block in re.findall(r"```(\w*)\n(.*?)```", PAGE, re.DOTALL):
            getattr(reader, language)(block)
        assert {message["topic"] for message in phone.messages} == {"YOUR-TOPIC"}
        assert "This is a test" in phone.messages[0]["message"]

        page = terminals.enter_context(browser_page())
        page.goto(reader.gateway.url)
        expect(page.locator("#detail")).to_contain_text("Fitter called")
        chart = page.get_by_role("img", name="inboard_bearing, measured minus expected")
        expect(chart.locator("canvas")).to_be_visible()
        trend = np.array(chart.evaluate("({chart}) => chart.data.at(-1)"), float)
        quarter = len(trend) // 4
        assert np.nanmax(np.abs(trend[:quarter])) < 1
        assert np.nanmax(trend[-quarter:]) > 10
