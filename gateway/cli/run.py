"""`pca-gateway run`: the service."""

import gc

from gateway.cli.options import EVERY, with_settings
from gateway.cli.signals import stop_on_signals
from gateway.live.serve import Gateway
from gateway.memory import reuse_blocks_up_to, share_one_heap
from gateway.settings import Settings


@with_settings(*EVERY)
def command(settings: Settings) -> None:
    """Score live readings; publish scores, alarms and metrics.

    Each flag is also a PCA_GATEWAY_* variable and a key in the --config file, in that order of priority.
    Passwords come from PCA_GATEWAY_PASSWORD and PCA_GATEWAY_UPSTREAM_PASSWORD, or from files.
    """
    stop = stop_on_signals()
    # A batch holds thousands of short-lived objects with no cycles, which would set off collections for nothing.
    gc.set_threshold(20_000)
    share_one_heap()
    reuse_blocks_up_to(2_000_000)
    Gateway(settings).serve(stop)
