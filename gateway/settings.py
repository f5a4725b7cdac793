"""Every setting, with its default and meaning. A flag beats the environment, which beats the file."""

import os
import tomllib
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from gateway.detect.settings import MOST_RULES, DetectionSettings, Rule
from gateway.durations import DAY, parse_duration
from gateway.errors import UserError, explain
from gateway.model import NAME_PATTERN
from gateway.names import split_list
from gateway.notify_settings import NotifySettings
from gateway.table_settings import TableSettings
from gateway.wire.frames.codec import Encoding
from gateway.wire.payloads.settings import PayloadSettings

ENV_PREFIX = "PCA_GATEWAY_"
_LONGEST_WAIT = 300.0  # seconds; a frame's header would outweigh the few readings of a slow device
MqttVersion = Literal["5", "3.1.1"]

# What a route may set. The routes of one model must agree on the first group.
MODEL_KEYS = ["model", "learn", "channels", "unit", "bound", "bound_sd", "max_age", "interval"]
MODEL_KEYS += DetectionSettings.model_fields
ROUTE_KEYS = [*MODEL_KEYS, "topic", "format", "byte_order", "mapping", "timezone", "missing", "rebirth"]


class Settings(NotifySettings, DetectionSettings, TableSettings, PayloadSettings):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)

    broker: str = Field(
        "mqtt://localhost:1883",
        description="The broker's URL: mqtt, mqtts, ws or wss. A cluster's hosts go between commas.",
        repr=False,
    )
    mqtt_version: MqttVersion = Field("5", description="The protocol spoken to the broker.")
    username: str | None = Field(None, description="User name at the broker.")
    password: SecretStr | None = Field(None, description="Password at the broker.")
    password_file: Path | None = Field(None, description="A file that holds that password.")
    ca_file: Path | None = Field(None, description="Authorities to trust for TLS, in place of the system's.")
    cert_file: Path | None = Field(None, description="A client certificate (PEM).")
    key_file: Path | None = Field(None, description="Its private key, if not in the same file.")
    alpn: str | None = Field(None, pattern=r"^[!-~]{1,255}$", description="A protocol name to offer in TLS (ALPN).")
    proxy: str | None = Field(None, description="An HTTP proxy to the broker, as http://host:3128.", repr=False)

    upstream: str | None = Field(None, description="A second broker's URL, for scores and models.", repr=False)
    upstream_mqtt_version: MqttVersion = Field("5", description="The protocol spoken upstream.")
    upstream_username: str | None = Field(None, description="User name upstream.")
    upstream_password: SecretStr | None = Field(None, description="Password upstream.")
    upstream_password_file: Path | None = Field(None, description="A file that holds that password.")
    upstream_ca_file: Path | None = Field(None, description="Authorities to trust upstream.")
    upstream_cert_file: Path | None = Field(None, description="A client certificate for upstream.")
    upstream_key_file: Path | None = Field(None, description="Its private key, if not in the same file.")
    upstream_alpn: str | None = Field(None, pattern=r"^[!-~]{1,255}$", description="The ALPN name for upstream.")
    upstream_proxy: str | None = Field(None, description="An HTTP proxy to upstream.", repr=False)

    keepalive: int = Field(60, ge=1, le=65535, description="Seconds between pings; a dead link shows after two.")
    reorder: float = Field(
        0, ge=0, le=600, description="Seconds to hold and sort readings after a break, if the broker mixes them up."
    )
    escape: str = Field(
        "", pattern=r"^[ !\"$&-.:-@]*$", description="Punctuation that the broker refuses in topics; it is sent as %XX."
    )

    models: Path = Field(Path("models"), description="The folder of models.")
    model: str | None = Field(None, description="NAME or NAME@vN. Needed if the folder has several names.")
    learn: int | str | None = Field(
        None, description="With no model yet, learn one for this long, such as 7d, or from this many readings."
    )
    channels: list[str] = Field([], description="The channels to fit, as a,b,c; otherwise every numeric one.")
    unit: dict[str, Annotated[str, Field(max_length=16)]] = Field(
        {}, description="CHANNEL=UNIT: its unit in alarms. A name such as `flow [l/s]` supplies its own."
    )
    rule: list[Rule] = Field([], max_length=MOST_RULES, description="Tables that each set a plain limit.")
    route: list[dict[str, Any]] = Field([], description="Tables that each give a topic its own model and settings.")

    id: str = Field("gateway", pattern=NAME_PATTERN, description="This gateway's level in output topics.")
    state: Path = Field(Path("state"), description="The folder for what survives a restart.")
    http: str = Field("127.0.0.1:9883", description="HOST:PORT for the live page, /metrics, /healthz and /readyz.")
    http_hosts: str = Field("", description="Domain names by which browsers may open the live page, as a,b,c.")
    operator_password: SecretStr | None = Field(None, description="Lets the live page acknowledge and shelve alarms.")
    operator_password_file: Path | None = Field(None, description="A file that holds that password.")
    charts_mb: float = Field(256, ge=1, le=1e6, description="Megabytes of history for the live page's charts.")
    metrics_devices: int = Field(250, ge=0, description="Devices with metrics of their own; the worst are kept.")

    encoding: Encoding = Field("packed", description="The form of score frames. Only packed holds a bound.")
    bound: dict[str, NonNegativeFloat] = Field(
        {}, description="CHANNEL=ERROR: the most that its reconstructed value may be off, in its own units."
    )
    bound_sd: float | None = Field(
        None,
        ge=0,
        le=1e6,
        description="The other channels' bound, in residual standard deviations. Unset, it follows their noise.",
    )
    flush: float | None = Field(
        None,
        ge=0,
        le=86_400,
        description="The most seconds that a score waits for its frame. Unset: 300, or until an alarm.",
    )
    outbox_mb: float = Field(256, gt=0, le=1e9, description="Megabytes of unsent scores to keep; then the oldest go.")
    history_mb: float = Field(128, ge=0, le=1e9, description="Megabytes of past readings to keep for fitting.")
    backlog_rate: float = Field(100, ge=1, description="Frames a second at which a backlog is sent.")

    @field_validator("bound", "unit", mode="before")
    @classmethod
    def _read_channel_flags(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, list):
            return given
        if not all(isinstance(flag, str) and "=" in flag for flag in given):
            key, (value, example) = (
                info.field_name,
                ("ERROR", "0.5") if info.field_name == "bound" else ("UNIT", '"°C"'),
            )
            raise ValueError(
                f"write --{key} CHANNEL={value}, or in the file a table [{key}] with lines like T1 = {example}"
            )
        return dict(flag.rsplit("=", 1) for flag in given)

    @field_validator("learn")
    @classmethod
    def _check_learn(cls, given: int | str | None) -> int | str | None:
        if isinstance(given, str) and not given.strip().isdecimal():
            if not 1 <= parse_duration(given) <= 366 * DAY:
                raise ValueError("give a duration from 1s to 366d")
            return given
        if given is not None and not 50 <= int(given) <= 100_000:
            raise ValueError("give 50 to 100000 readings, or a duration such as 7d")
        return given and int(given)

    @field_validator("channels", mode="before")
    @classmethod
    def _split_channels(cls, given: object) -> object:
        return split_list(given) if isinstance(given, str) else given

    @cached_property
    def routes(self) -> list["Settings"]:
        """The settings of each [[route]], with these for what it leaves out; or these alone."""
        routes = []
        for number, own in enumerate(self.route, 1):
            _refuse_unknown(list(own), ROUTE_KEYS, f"route {number}")
            try:
                routes.append(Settings(**{**dict(self), **own, "route": []}))
            except ValidationError as error:
                raise UserError(f"Bad setting in route {number}: {explain(error)}.") from None
        return routes or [self]

    def of_model(self, name: str) -> "Settings":
        """Those of the model's first route, if it has one."""
        return next((route for route in self.routes if (route.model or "").partition("@")[0] == name), self)

    @property
    def longest_wait(self) -> float:
        """Of a score for its frame, in seconds."""
        return _LONGEST_WAIT if self.flush is None else self.flush

    @property
    def detection(self) -> DetectionSettings:
        return DetectionSettings(**{name: getattr(self, name) for name in DetectionSettings.model_fields})


@dataclass(frozen=True)
class SettingsSource:
    """Where a command's settings come from, besides the environment."""

    config: Path | None
    flags: dict[str, Any]

    def load(self) -> Settings:
        return load_settings(self.config, self.flags)


def load_settings(config: Path | None, flags: dict[str, Any]) -> Settings:
    known = list(Settings.model_fields)
    variables = [name for name in os.environ if name.upper().startswith(ENV_PREFIX)]
    _refuse_unknown(
        [name.upper() for name in variables], [ENV_PREFIX + key.upper() for key in known], "the environment"
    )
    from_file = _read_toml(config) if config else {}
    _refuse_unknown(list(from_file), known, str(config))
    try:
        return Settings(**(from_file | _read_environment() | flags))
    except ValidationError as error:
        raise UserError(
            f"Bad setting: {explain(error)}. Check the flags, {ENV_PREFIX}* and the --config file."
        ) from None


class _Variables(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, defer_build=True)
    channels: Annotated[list[str], NoDecode] = []


def _read_environment() -> dict[str, Any]:
    try:
        return EnvSettingsSource(_Variables)()
    except SettingsError as error:
        raise UserError(f"Bad {ENV_PREFIX}* variable: {error}. Write lists and tables as JSON.") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(
            f'{path} is not valid TOML in UTF-8: {error}. Lines look like: topic = "a/{{device}}"'
        ) from None


def _refuse_unknown(keys: list[str], known: list[str], place: str) -> None:
    for key in keys:
        if key not in known:
            close = get_close_matches(key, known, 1, 0.8)
            advice = f"Did you mean {close[0]}?" if close else "Remove it; `pca-gateway run --help` lists the settings."
            raise UserError(f"Unknown setting {key} in {place}. {advice}")
