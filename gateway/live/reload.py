"""SIGHUP: which settings a running gateway can change, and which wait for a restart."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace

from gateway.detect.settings import TUNABLE
from gateway.errors import UserError
from gateway.live.plan import Plan, plans_of
from gateway.names import listed
from gateway.notify_settings import NotifySettings
from gateway.settings import Settings

log = logging.getLogger(__name__)

_OF_A_MODEL = ("rule", *TUNABLE)
_RELOADED = (*_OF_A_MODEL, *NotifySettings.model_fields)


class Reloader:
    def __init__(self, started: Settings, load: Callable[[], Settings] | None = None) -> None:
        """`load` reads the settings again."""
        self._started, self._load = started, load
        self.asked = threading.Event()
        self.notice: str | None = None  # why the settings in use are not those of the file

    def step(self, apply: Callable[[Settings], None]) -> None:
        """If a reload has been asked for, gives `apply` the new settings. That may refuse them with a UserError."""
        if not (self.asked.is_set() and self._load):
            return
        self.asked.clear()
        try:
            settings = self._load()
            waiting = _needing_restart(self._started, settings)
            apply(settings)
        except (UserError, OSError) as error:
            self.notice = f"The settings were not reloaded, and the old ones stay in use. {error}"
            return
        log.info("Reloaded the rules (%d), the notifications and the sensitivity.", len(settings.rule))
        self.notice = f"These settings have changed, but need a restart: {listed(waiting)}." if waiting else None


def reloaded(plan: Plan, settings: Settings) -> Plan:
    """A route that `settings` no longer has goes on as it was, but with the new rules."""
    same = next((route for route in settings.routes if route.topic == plan.settings.topic), None)
    source = same or (plan.settings if settings.route else settings)
    update = {key: getattr(source, key) for key in TUNABLE} | {"rule": settings.rule}
    return replace(plan, routes=[route.model_copy(update=update) for route in plan.routes])


def _needing_restart(old: Settings, new: Settings) -> list[str]:
    def fixed(settings: Settings) -> dict[str, object]:
        routes = [{key: value for key, value in route.items() if key not in _RELOADED} for route in settings.route]
        return {key: getattr(settings, key) for key in Settings.model_fields if key not in _RELOADED} | {
            "route": routes
        }

    plans_of(new)  # refuses what the next start would
    return [key for key, value in fixed(new).items() if value != fixed(old)[key]]
