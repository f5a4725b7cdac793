"""A model's quality, as `fit` and `models show` print it."""

from rich.console import Console
from rich.table import Table

from gateway.detect.adaptive.calibration import smallest_faults
from gateway.engine.generations import baseline_of
from gateway.model import Model
from gateway.pca.projection import POORLY_EXPLAINED

_FEW_ROWS = 1000


def print_summary(model: Model) -> None:
    # Channel names are users' text, never markup.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    pca, origin = model.pca, model.fitted_on
    console.print(f"{model.ref}: {len(model.channels)} channels, {pca.k} components, hash {model.hash[:12]}")
    console.print(f"Fitted on {origin.rows:,} rows of {origin.source} with --scale {origin.scale}.")
    shares = " + ".join(f"{share:.1%}" for share in pca.explained[: min(pca.k, 8)]) + (" + ..." if pca.k > 8 else "")
    console.print(f"Variance explained: {pca.explained[: pca.k].sum():.1%} ({shares}). Q limit: {pca.q_limit:.4g}.\n")

    varies, kept = pca.sd > 0, pca.channel_explained
    table = Table(box=None, pad_edge=False)
    table.add_column("channel", overflow="fold")
    for heading in ("mean", "sd", "explained", "reconstruction error", "smallest fault"):
        table.add_column(heading, justify="right", overflow="fold")
    bias = smallest_faults(baseline_of(model))
    for at, channel in enumerate(model.channels):
        explained = f"{kept[at]:.1%}" if varies[at] else "constant"
        numbers = (f"{column[at]:.3g}" for column in (pca.residual_sd, bias))
        table.add_row(channel, f"{pca.mean[at]:.5g}", f"{pca.sd[at]:.3g}", explained, *numbers)
    console.print(table, soft_wrap=False)
    console.print(
        "\nErrors (root mean square) and faults are in each channel's own units. The smallest fault is the least "
        "lasting bias that raises an alarm; one so small can take a while."
    )

    if (typical := kept[varies].mean()) < POORLY_EXPLAINED:
        console.print(
            f"Warning: {pca.k} components describe this data poorly: on average they explain {typical:.0%} of a "
            "channel's variance. Try --components auto, or leave out unrelated columns with --channels."
        )
    if origin.rows < _FEW_ROWS:
        console.print(f"Note: limits from {origin.rows} rows are rough. {_FEW_ROWS:,} rows or more work best.")
