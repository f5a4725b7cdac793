"""The Python API: PCA on arrays, stored models, and score frames. docs/python.md shows it in use."""

from os import PathLike
from pathlib import Path

from gateway.errors import BadMessageError, UserError
from gateway.model import Model
from gateway.pca.fit import fit
from gateway.pca.projection import Pca, Projection
from gateway.store.registry import Registry
from gateway.wire.frames.codec import Decoded, decode, read_header
from gateway.wire.frames.frame import Header

__all__ = [
    "BadMessageError",
    "Decoded",
    "Header",
    "Model",
    "Pca",
    "Projection",
    "UserError",
    "decode",
    "fit",
    "load_model",
    "parse_model",
    "read_header",
]


def load_model(name: str | None = None, models: str | PathLike[str] = "models") -> Model:
    """NAME@vN, the active version of NAME, or with None that of the only name in the folder."""
    return Registry(Path(models)).load(name)


def parse_model(document: bytes) -> Model:
    """A model from its file's content, or from the payload of its retained topic."""
    return Model.parse(document, "The document")
