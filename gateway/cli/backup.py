"""`pca-gateway backup`: all that a gateway needs, in one file."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import with_settings
from gateway.settings import Settings, SettingsSource
from gateway.store.backup import CONFIG, write_backup


@with_settings("state", "models")
def command(
    settings: Settings,
    source: SettingsSource,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The zip file to write.")],
) -> None:
    """Back up the state, the models and the --config file. The gateway may be running."""
    names = write_backup(file, settings.state, settings.models, source.config)
    what = "state, models and settings" if CONFIG in names else "state and models"
    print(f"Wrote the {what} to {file} ({file.stat().st_size / 1e6:,.1f} MB). `pca-gateway restore` puts them back.")
