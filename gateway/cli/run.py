"""`pca-gateway run`: the service."""

import signal

from gateway.cli.options import EVERY, with_settings
from gateway.cli.signals import stop_on_signals
from gateway.live.reload import Reloader
from gateway.live.serve import Gateway
from gateway.memory import reuse_blocks_up_to
from gateway.settings import Settings, SettingsSource


@with_settings(*EVERY)
def command(settings: Settings, source: SettingsSource) -> None:
    """Score live readings; publish scores, alarms and metrics.

    Each flag is also a PCA_GATEWAY_* variable and a key in the --config file, in that order of priority.
    SIGHUP reloads the file's rules, notifications and sensitivity.
    Passwords come from PCA_GATEWAY_PASSWORD, PCA_GATEWAY_UPSTREAM_PASSWORD and PCA_GATEWAY_OPERATOR_PASSWORD, or
    from files.
    """
    stop, reloader = stop_on_signals(), Reloader(settings, source.load)
    signal.signal(signal.SIGHUP, lambda *_: reloader.asked.set())
    reuse_blocks_up_to(2_000_000)  # saves about a seventh of the CPU time under load
    Gateway(settings, reloader).serve(stop)
