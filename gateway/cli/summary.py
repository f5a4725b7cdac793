"""What `fit` and `models show` print: a model's quality, and a few of the rows that it was fitted on."""

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table

from gateway.detect.adaptive.calibration import smallest_faults
from gateway.engine.generations import baseline_of
from gateway.fitting import Training
from gateway.model import Model
from gateway.names import listed, printable
from gateway.pca.projection import POORLY_EXPLAINED
from gateway.records import SECOND, rfc3339

_FEW_ROWS = 1000
_FIRST_ROWS, _CHANNELS_SHOWN = 3, 6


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
    for heading in ("mean", "sd", "explained", "reconstruction\nerror", "smallest fault"):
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


def print_rows(training: Training) -> None:
    """The first rows and the last as they were understood, so that a misreading is seen at once."""
    readings = training.readings
    devices = [printable(readings.names[at]) for at in np.unique(readings.device)]
    print(f"\nRead as {len(devices):,} device{'s' * (len(devices) > 1)} ({listed(devices, 5)}), in rows like these:")
    more = ["..."] * (len(training.channels) > _CHANNELS_SHOWN)
    lines = [["time" if training.timed else "row", "device", *map(printable, training.channels[:_CHANNELS_SHOWN])]]
    for row in (*range(_FIRST_ROWS), len(readings) - 1):
        when = rfc3339(int(readings.time[row])) if training.timed else str(readings.time[row] // SECOND + 1)
        values = ("missing" if np.isnan(each) else f"{each:.6g}" for each in readings.values[row, :_CHANNELS_SHOWN])
        lines.append([when, printable(readings.names[readings.device[row]]), *values])
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (set_cell_size(cell, width) for cell, width in zip(line, widths, strict=True))
        print("  ".join(["", *cells, *more]).rstrip())
    if not training.timed:
        print("No column of times was found, so rows count as a second apart. If there is one, set --time-column.")
    print()
