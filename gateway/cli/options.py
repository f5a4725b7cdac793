"""Command-line flags made from the fields of `Settings`, so that each setting is described once."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic import SecretStr
from pydantic.fields import FieldInfo

from gateway.detect.settings import DetectionSettings
from gateway.settings import Settings, SettingsSource
from gateway.table_settings import TableSettings
from gateway.wire.payloads.settings import ReadingSettings

Command = Callable[..., None]

BROKER = (
    "broker",
    "mqtt_version",
    "username",
    "password_file",
    "ca_file",
    "cert_file",
    "key_file",
    "alpn",
    "proxy",
    "keepalive",
    "escape",
)
DETECTION = tuple(DetectionSettings.model_fields)
TABLES = (*ReadingSettings.model_fields, *TableSettings.model_fields, "max_devices")
# Other users of a machine can read a command line, so a password is never a flag.
_SECRET = tuple(name for name, field in Settings.model_fields.items() if SecretStr in get_args(field.annotation))
EVERY = tuple(
    name
    for name in Settings.model_fields
    if name not in (*_SECRET, *TableSettings.model_fields, "mapping", "route", "rule", "notify")
)

_Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML file of settings.")]


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Gives a command `--config` and a flag for each named setting. It receives them as `settings`.

    If it has a parameter `source`, it also learns where they came from.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(config: Path | None, **arguments: Any) -> None:
            flags = {name: value for name in names if (value := arguments.pop(name)) is not None}
            source = SettingsSource(config, flags)
            command(settings=source.load(), **arguments, **({"source": source} if "source" in parameters else {}))

        parameters = inspect.signature(command).parameters
        own = [each for each in parameters.values() if each.name not in ("settings", "source")]
        added = [_parameter("config", _Config), *(_parameter(name, _flag(name)) for name in names)]
        wrapper.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {each.name: each.annotation for each in [*own, *added]}
        return wrapper

    return decorate


def default_of(field: FieldInfo) -> str:
    return str(field.default) if isinstance(field.default, str | int | float | Path) else ""


def choices_of(field: FieldInfo) -> list[str]:
    kinds = (field.annotation, *get_args(field.annotation))
    return [choice for kind in kinds for choice in get_args(kind) if isinstance(choice, str)]


def _flag(name: str) -> Any:
    """Flags stay text, and default to None, so that pydantic alone converts them and supplies defaults."""
    field = Settings.model_fields[name]
    kinds = (field.annotation, *get_args(field.annotation))
    paths, default = Path in kinds, default_of(field)
    option = typer.Option(
        "--" + name.replace("_", "-"),
        metavar="|".join(["DURATION", "NUMBER"] if name == "learn" else choices_of(field))
        or ("PATH" if paths else "NUMBER" if int in kinds or float in kinds else "TEXT"),
        help=f"{field.description}  [default: {default}]" if default else field.description,
        show_default=False,
    )
    repeats = get_origin(field.annotation) in (list, dict) and name != "channels"
    return Annotated[list[str] | None if repeats else str | None, option]


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
