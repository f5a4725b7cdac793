"""`pca-gateway forget`: stop expecting a device."""

from gateway.cli.operator import Device, Note, order
from gateway.cli.options import with_settings
from gateway.settings import Settings


@with_settings("state")
def command(settings: Settings, device: Device, note: Note = "") -> None:
    """Clear a removed device's alarms and state. If it reports again, it learns a new baseline."""
    order(settings, action="forget", device=device, note=note)
