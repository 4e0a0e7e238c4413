"""Finds trace files, and hands each to the reader of its format."""

import os
from collections.abc import Iterator
from pathlib import Path

from .._run import Run
from .journal import JournalReader


def load(*paths: str | os.PathLike[str]) -> Iterator[Run]:
    """The runs in journal files and folders, each as soon as it is whole."""
    reader = JournalReader()
    for path in map(Path, paths):
        for file in sorted(path.glob("*.jsonl")) if path.is_dir() else [path]:
            with file.open("rb") as lines:
                yield from reader.read(str(file), lines)
    yield from reader.unfinished()
