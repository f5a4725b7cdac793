"""A model as it is stored and published: a PCA, its channels, and where it came from."""

import hashlib
import json
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from gateway.errors import UserError, explain
from gateway.pca.fit import Scale
from gateway.pca.projection import Pca
from gateway.records import MAX_CHANNELS, MAX_NAME

FORMAT_VERSION = 1
# A name is also a folder and a topic level.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class FittedOn(_Frozen):
    source: str  # the file's name
    sha256: str  # of the training values
    rows: int
    rows_set_aside: int
    devices: int
    start: str | None  # RFC 3339; None if the rows had no times
    end: str | None
    scale: Scale
    running: str | None = None  # the condition that the rows met; it also applies to what is scored
    settle: NotNegative | None = None
    created: str


class Parameters(_Frozen):
    """The fields of `Pca`, and the channels that they refer to."""

    channels: Annotated[
        list[Annotated[str, Field(min_length=1, max_length=MAX_NAME)]],
        Field(min_length=2, max_length=MAX_CHANNELS),
    ]
    mean: list[float]
    scale: list[Positive]
    components: list[list[float]]
    variances: list[NotNegative]
    sd: list[NotNegative]
    residual_sd: list[Positive]
    q_limit: Positive
    t2_limit: Positive

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        width, k = len(self.channels), len(self.components)
        if len(set(self.channels)) != width:
            raise ValueError("two channels have the same name")
        per_channel = [self.mean, self.scale, self.sd, self.residual_sd, *self.components]
        if any(len(row) != width for row in per_channel) or not 0 < k <= len(self.variances) <= width:
            raise ValueError(f"the arrays do not fit {width} channels and {k} components")
        axes = np.array(self.components)
        if np.abs(axes).max() > 1.001 or not np.allclose(axes @ axes.T, np.eye(k), atol=1e-6):
            raise ValueError("the components are not orthonormal")
        return self


class Model(_Frozen):
    format_version: Literal[1]
    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    version: Annotated[int, Field(ge=1)]
    hash: str  # of `parameters` and `baseline_hash`, so equal fits have equal hashes
    fitted_on: FittedOn
    parameters: Parameters
    baseline_hash: str
    # Where detection starts for a new device. The published copy leaves it out: it is large, and the
    # receiving end has no use for it.
    baseline: dict[str, JsonValue] | None = None

    @classmethod
    def build(
        cls,
        name: str,
        version: int,
        channels: list[str],
        pca: Pca,
        baseline: dict[str, Any],
        origin: FittedOn,
    ) -> Self:
        numbers = {key: np.asarray(getattr(pca, key)).tolist() for key in Pca.__dataclass_fields__}
        content = {"parameters": {"channels": channels, **numbers}, "baseline_hash": _digest(baseline)}
        header = {"format_version": FORMAT_VERSION, "name": name, "version": version, "fitted_on": origin}
        try:
            return cls.model_validate({**header, **content, "hash": _digest(content), "baseline": baseline})
        except ValidationError as error:
            raise UserError(f"Cannot make the model: {explain(error)}.") from None

    @classmethod
    def parse(cls, document: bytes, place: str) -> Self:
        """Reads a model's JSON. `place` says where it came from, for the error."""
        try:
            return cls.model_validate_json(document)
        except ValidationError as error:
            if any(item["loc"] == ("format_version",) and item["type"] != "missing" for item in error.errors()):
                raise UserError(f"{place} has a newer format than {FORMAT_VERSION}. Upgrade pca-gateway.") from None
            raise UserError(f"{place} is not a valid model ({explain(error)}). Restore it or fit again.") from None

    @model_validator(mode="after")
    def _check_hashes(self) -> Self:
        content = self.model_dump(include={"parameters", "baseline_hash"})
        baseline = self.model_dump(include={"baseline"})["baseline"]
        if _digest(content) != self.hash or (baseline is not None and _digest(baseline) != self.baseline_hash):
            raise ValueError("its content does not match its hash")
        return self

    @property
    def ref(self) -> str:
        return f"{self.name}@v{self.version}"

    @property
    def channels(self) -> list[str]:
        return self.parameters.channels

    @cached_property
    def pca(self) -> Pca:
        fields = self.parameters.model_dump(exclude={"channels"})
        return Pca(**{key: np.array(x) if isinstance(x, list) else x for key, x in fields.items()})  # type: ignore[arg-type]

    def stored(self) -> bytes:
        return self.model_dump_json().encode() + b"\n"

    def published(self) -> bytes:
        return self.model_dump_json(exclude={"baseline"}).encode()


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
