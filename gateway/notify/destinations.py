"""The services that messages go to. This is the only user of Apprise, and of the URLs with their secrets."""

import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gateway.errors import UserError
from gateway.notify.messages import Letter
from gateway.notify_settings import Recipient

_READ_TIMEOUT = 30.0  # seconds. With Apprise's own 4, a slow service would take a message and be sent it again.
_VERBATIM = ("mailto", "json", "xml", "form")  # services that give no meaning to any text
_TYPES = {"critical": "failure", "warning": "warning", "advisory": "info", "cleared": "success", "test": "info"}
# Mentions, tags and links in the markup of Slack, Teams, Discord and their like. Apprise escapes only some of them.
_MARKUP = re.compile(r"<(?![ =\d])|@|\](?=\()|[*`]")
_LOOKALIKES = {"<": "\N{FULLWIDTH LESS-THAN SIGN}", "*": "\N{ASTERISK OPERATOR}", "`": "'"}


@dataclass(frozen=True)
class Delivery:
    delivered: bool  # to at least one of the URL's addressees
    problem: str | None = None  # it never holds any part of the URL


class Destination:
    """Apprise is imported only when one is made, since it takes much memory."""

    def __init__(self, recipient: Recipient, number: int) -> None:
        import apprise

        for library in ("apprise", "urllib3"):  # their warnings quote URLs
            logging.getLogger(library).propagate = False
        self.recipient = recipient
        # With no time limit of its own, Apprise sends on the caller's thread and not in a pool that all services share.
        asset = apprise.AppriseAsset(app_id="pca-gateway", app_desc="pca-gateway", async_mode=False, service_timeout=0)
        self._apprise = apprise.Apprise(asset=asset)
        if not self._apprise.add(recipient.url.get_secret_value()) or len(self._apprise) != 1:
            raise UserError(
                f"Entry {number} of `notify` is not one URL that Apprise can use. It is not shown, as it may hold a "
                "secret. Compare it with its service's form in docs/notifications.md or at https://appriseit.com."
            )
        service: Any = self._apprise[0]
        schemes = service.protocol or service.secure_protocol
        self.kind = schemes if isinstance(schemes, str) else str(schemes[0])
        self.room: int = service.body_maxlen
        if "rto=" not in recipient.url.get_secret_value():
            service.socket_read_timeout = _READ_TIMEOUT
        self._reached = 0  # addressees that have taken the message being sent
        if len(service) > 1:
            self._watch_addressees(service)

    def send(self, letter: Letter) -> Delivery:
        """It blocks. Call it from one thread at a time."""
        import apprise

        causes: list[str] = []
        self._reached = 0
        result = self._apprise.notify(
            letter.body if self.kind in _VERBATIM else _without_markup(letter.body),
            letter.title,
            _TYPES[letter.level],
            apprise.NotifyFormat.TEXT,
            log_callback=lambda entry, _: causes.append(_cause(entry.message, sys.exception())),
            log_level=logging.WARNING,
        )
        with result:
            if result:
                return Delivery(True)
        cause = next(filter(None, causes), "it refused the message")
        return Delivery(True, f"some addressees were not reached: {cause}") if self._reached else Delivery(False, cause)

    def _watch_addressees(self, service: Any) -> None:
        """One wrong address must not have the others sent the same message for ever.

        Apprise's own retries pass over those that have it. After them, the message counts as sent if anyone has it.
        """
        service.retry, mark = max(service.retry, 2), service.mark_delivered

        def mark_delivered(key: object, per_message: bool = False) -> None:
            self._reached += not per_message
            mark(key, per_message)

        service.mark_delivered = mark_delivered


def destinations_of(recipients: Sequence[Recipient]) -> dict[str, Destination]:
    """By name. One with no name of its own is called after its service: `mailto`, `mailto-2`.

    Waiting messages are kept under the name, so they outlive a correction of the URL.
    """
    named = [each.name for each in recipients if each.name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise UserError(f"Two entries of `notify` have the name {twice[0]}. Give each its own.")
    destinations: dict[str, Destination] = {}
    for number, recipient in enumerate(recipients, 1):
        destination = Destination(recipient, number)
        usual = [destination.kind, *(f"{destination.kind}-{count}" for count in range(2, len(recipients) + 2))]
        name = recipient.name or next(each for each in usual if each not in named and each not in destinations)
        destinations[name] = destination
    return destinations


def _without_markup(text: str) -> str:
    return _MARKUP.sub(lambda mark: _LOOKALIKES.get(mark[0], mark[0] + "\N{ZERO WIDTH SPACE}"), text)


def _cause(warning: str, error: BaseException | None) -> str:
    """Why Apprise failed, from its warning and the exception that it is handling. Their own words may quote the URL."""
    if status := re.search(r"error=([1-5]\d\d)\b", warning):
        return f"it answered with HTTP status {status[1]}"
    if isinstance(code := getattr(error, "smtp_code", None), int):
        return f"it answered with SMTP code {code} ({type(error).__name__})"
    if error:
        return f"the connection failed ({type(error).__name__})"
    return ""
