"""The system's Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager, nullcontext

from playwright.sync_api import expect, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-sync"]  # Playwright turns off the other background traffic

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "The tests need Chromium on the PATH."
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_QUIET) as browser:
        yield browser


@contextmanager
def browser_page(browser=None, **options):
    """A page whose `errors` are those of its scripts and its console, and whose `requests` are URLs."""
    with nullcontext(browser) if browser else chromium() as running, running.new_page(**options) as page:
        page.errors, page.requests = [], []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("request", lambda request: page.requests.append(request.url))
        yield page
