"""`pca-gateway forget`: stop expecting a device."""

from gateway.cli.operator import Device, request
from gateway.cli.options import with_settings
from gateway.settings import Settings


@with_settings("state")
def command(settings: Settings, device: Device) -> None:
    """Clear a removed device's alarms and state. If it reports again, it learns a new baseline."""
    print(request(settings, action="forget", device=device).text)
