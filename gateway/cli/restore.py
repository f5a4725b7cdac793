"""`pca-gateway restore`: put a backup in place."""

from pathlib import Path
from typing import Annotated

import typer

from gateway.cli.options import with_settings
from gateway.settings import Settings, SettingsSource
from gateway.store.backup import CONFIG, restore_backup
from gateway.store.files import PRIVATE, replacing
from gateway.store.state import locked


@with_settings("state", "models")
def command(
    settings: Settings, source: SettingsSource, file: Annotated[Path, typer.Argument(metavar="FILE", help="A backup.")]
) -> None:
    """Put a backup's state and models in place. Run it as the gateway's user."""
    with locked(settings.state):
        config = restore_backup(file, settings.state, settings.models)
    print(f"Restored the state to {settings.state} and the models to {settings.models}.")
    if config is not None and not source.config and not Path(CONFIG).exists():
        with replacing(Path(CONFIG), PRIVATE) as written:
            written.write(config)
        print(f"Its settings are in {CONFIG}. Check that `state` and `models` there are these folders.")
