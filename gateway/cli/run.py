"""`pca-gateway run`: the service."""

from gateway.cli.options import EVERY, with_settings
from gateway.cli.signals import stop_on_signals
from gateway.live.serve import Gateway
from gateway.memory import reuse_blocks_up_to
from gateway.settings import Settings


@with_settings(*EVERY)
def command(settings: Settings) -> None:
    """Score live readings; publish scores, alarms and metrics.

    Each flag is also a PCA_GATEWAY_* variable and a key in the --config file, in that order of priority.
    Passwords come from PCA_GATEWAY_PASSWORD, PCA_GATEWAY_UPSTREAM_PASSWORD and PCA_GATEWAY_OPERATOR_PASSWORD, or
    from files.
    """
    stop = stop_on_signals()
    reuse_blocks_up_to(2_000_000)  # saves about a seventh of the CPU time under load
    Gateway(settings).serve(stop)
