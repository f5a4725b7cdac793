"""The folder of models: NAME/vN.json, never rewritten, and which version of each name is active."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from gateway.errors import UserError, explain
from gateway.model import NAME_PATTERN, Model
from gateway.names import listed
from gateway.provisional import SUFFIX, is_provisional, provisional_name
from gateway.store.files import replacing

_VERSION = re.compile(r"v([1-9][0-9]{0,8})")


class _Active(BaseModel):
    format_version: Literal[1] = 1
    promoted: list[PositiveInt] = Field(min_length=1)  # the last is active; a rollback removes it


class Registry:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def names(self) -> list[str]:
        """Without those of provisional models, which only serve to decode frames."""
        folders = {path.parent.name for path in self.folder.glob("*/v*.json") if not path.parent.name.endswith(SUFFIX)}
        return sorted(name for name in folders if re.fullmatch(NAME_PATTERN, name) and self.versions(name))

    def versions(self, name: str) -> list[int]:
        matches = (_VERSION.fullmatch(path.stem) for path in self._home(name).glob("v*.json"))
        return sorted(int(match[1]) for match in matches if match)

    def files(self, name: str) -> list[tuple[str, int, int]]:
        """Names, sizes and times: equal for as long as nothing about the model changes."""
        found = ((path.name, path.stat()) for path in self._home(name).glob("*.json"))
        return sorted((file, stat.st_size, stat.st_mtime_ns) for file, stat in found)

    def next_version(self, name: str) -> int:
        return max(self.versions(name), default=0) + 1

    def active(self, name: str) -> int:
        return self._promoted(name)[-1]

    def load(self, ref: str | None) -> Model:
        """Reads NAME@vN, the active version of NAME, or with None that of the only name."""
        name, pinned, label = (ref or self.only_name()).partition("@")
        version = parse_version(label) if pinned else self.active(name)
        known = self._existing(name)
        if version not in known:
            versions = ", ".join(f"v{number}" for number in known)
            raise UserError(f"There is no {name}@v{version} in {self.folder}. It has {versions}.")
        path = self._home(name) / f"v{version}.json"
        model = Model.parse(path.read_bytes(), str(path))
        if (model.name, model.version) != (name, version):
            raise UserError(f"{path} holds {model.ref}. Move it to {model.name}/v{model.version}.json.")
        return model

    def add(self, model: Model) -> Path:
        path = self._home(model.name) / f"v{model.version}.json"
        if model.name.endswith(SUFFIX) and not is_provisional(model):
            raise UserError(f"Names that end in {SUFFIX} are the gateway's own. Choose another.")
        if path.exists():
            raise UserError(f"{path} already exists, and a model is never rewritten. Fit again.")
        with replacing(path) as file:
            file.write(model.stored())
        return path

    def promote(self, name: str, version: int) -> None:
        self.load(f"{name}@v{version}")  # a damaged file must not become active
        promoted = self._promoted(name)
        if promoted[-1] != version:
            self._record(name, [*promoted, version])

    def rollback(self, name: str) -> int:
        """Returns to the version that was active before this one."""
        *earlier, current = self._promoted(name)
        if not earlier:
            raise UserError(f"{name}@v{current} is the first version to be active; there is none to go back to.")
        self.load(f"{name}@v{earlier[-1]}")
        self._record(name, earlier)
        return earlier[-1]

    def _home(self, name: str) -> Path:
        check_name(name, "a model")
        return self.folder / name

    def only_name(self) -> str:
        names = self.names()
        if not names:
            raise UserError(
                f"There is no model in {self.folder}. Make one: pca-gateway fit DATA --name NAME; or add --learn 7d."
            )
        if len(names) > 1:
            raise UserError(f"{self.folder} has several models ({', '.join(names)}). Choose one with --model.")
        return names[0]

    def _existing(self, name: str) -> list[int]:
        versions = self.versions(name)
        if not versions and self.versions(provisional_name(name)):
            raise UserError(
                f"The model {name} has not finished learning. Let `run --learn` go on, or fit it from what has come so "
                f"far: pca-gateway fit STATE_FOLDER --name {name}"
            )
        if not versions:
            raise UserError(
                f"There is no model named {name} in {self.folder} (it has: {listed(self.names())}). "
                f"Check --models, or make it: pca-gateway fit DATA --name {name}"
            )
        return versions

    def _promoted(self, name: str) -> list[int]:
        path = self._home(name) / "active.json"
        if not path.exists():
            return self._existing(name)[:1]
        try:
            return _Active.model_validate_json(path.read_bytes()).promoted
        except ValidationError as error:
            raise UserError(f"{path} is damaged ({explain(error)}). Delete it and promote again.") from None

    def _record(self, name: str, promoted: list[int]) -> None:
        with replacing(self._home(name) / "active.json") as file:
            file.write(_Active(promoted=promoted).model_dump_json().encode())


def check_name(name: str, what: str) -> None:
    if not re.fullmatch(NAME_PATTERN, name):
        raise UserError(f"{name!r} cannot name {what}. Use up to 64 letters, digits, '-', '_' and '.'.")


def parse_version(label: str) -> int:
    match = _VERSION.fullmatch(label)
    if not match:
        raise UserError(f"{label!r} is not a version. Write it like v2.")
    return int(match[1])
