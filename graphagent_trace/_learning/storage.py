"""A saved model is one JSON document: a format, a version and plain data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from .._files import replace_file

T = TypeVar("T")

VERSION = 2
FORMATS = {
    "graphagent-anomaly-model": "an anomaly model",
    "graphagent-outcome-model": "an outcome model",
}


class Document(msgspec.Struct):
    format: str
    version: int
    model: msgspec.Raw = msgspec.Raw(b"null")


def write_model(path: str | os.PathLike[str], format_name: str, model: object) -> None:
    """Leaves either the whole model at ``path`` or what was there before."""
    target = Path(path)
    if target.exists() and not target.is_file():
        raise ValueError(f"{path}: a model can replace only an ordinary file")
    document = Document(format_name, VERSION, msgspec.Raw(msgspec.json.encode(model)))
    replace_file(path, [msgspec.json.encode(document), b"\n"])


def read_model(path: str | os.PathLike[str], format_name: str, shapes: Mapping[int, type[T]]) -> T:
    """``shapes`` has the type of each version. Raises ValueError, naming the file and the cause."""
    try:
        document = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=Document)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not a graphagent model, or a damaged one: {error}") from None
    if document.format != format_name:
        found = FORMATS.get(document.format, "no graphagent model")
        raise ValueError(f"{path}: holds {found}, but {FORMATS[format_name]} is needed")
    if document.version not in shapes:
        raise ValueError(f"{path}: model version {document.version} is unknown; upgrade graphagent")
    try:
        return msgspec.json.decode(document.model, type=shapes[document.version])
    except ValueError as error:
        raise ValueError(f"{path}: the model is damaged: {error}") from None
