"""`pca-gateway run`: the service."""

import gc

from gateway.cli.options import EVERY, with_settings
from gateway.cli.signals import stop_on_signals
from gateway.live.serve import Gateway
from gateway.settings import Settings


@with_settings(*EVERY)
def command(settings: Settings) -> None:
    """Score live readings; publish scores, alarms and metrics.

    Each flag is also a PCA_GATEWAY_* variable and a key in the --config file, in that order of priority.
    Passwords come from PCA_GATEWAY_PASSWORD and PCA_GATEWAY_UPSTREAM_PASSWORD, or from files.
    """
    stop = stop_on_signals()
    _tune_memory()
    Gateway(settings).serve(stop)


def _tune_memory() -> None:
    # A batch holds thousands of short-lived objects with no cycles, which would set off collections for nothing.
    gc.freeze()
    gc.set_threshold(20_000)
    # Once glibc has freed a block this large, it keeps smaller ones for reuse instead of handing them back to the
    # kernel, so the arrays of each commit stop costing page faults (see M_MMAP_THRESHOLD in mallopt(3)).
    bytes(4 << 20)
