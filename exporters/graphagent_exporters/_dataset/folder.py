"""Puts a dataset in place whole or not at all, and replaces nothing but a dataset."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graphagent_trace._files import GITIGNORE, make_folder

from .checksums import CHECKSUMS
from .manifest import CARD, MANIFEST, TABLES, read_manifest


@contextmanager
def replacing(directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yields a folder that becomes ``directory`` if the block succeeds, and one for scratch."""
    _check_replaceable(directory)
    target = directory.resolve()
    if target.is_mount() or Path.cwd().is_relative_to(target):
        what = "a mount point" if target.is_mount() else "the working directory"
        raise ValueError(f"{directory}: cannot replace {what}; name a folder inside it")
    # Renaming is atomic only within a file system, so the work is done close by.
    nearby = next(parent for parent in target.parents if parent.exists())
    scratch = nearby / f".dataset-{os.urandom(8).hex()}.tmp"
    new, old = scratch / "new", scratch / "old"
    try:
        scratch.mkdir(0o700)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(directory)) from None
    try:
        make_folder(new)
        for table in TABLES:
            (new / table).mkdir()
        yield new, scratch
        for path in new.rglob("*"):
            path.chmod(0o700 if path.is_dir() else 0o600)
        _check_replaceable(directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        # Under another name, it gets no more files from workers that are still busy.
        shutil.rmtree(scratch.rename(scratch.with_suffix(".old")), ignore_errors=True)


def _check_replaceable(directory: Path) -> None:
    if not directory.exists() or not any(directory.iterdir()):
        return
    if not (directory / MANIFEST).is_file():
        raise ValueError(f"{directory}: holds files and is not a dataset; name a new folder")
    manifest = read_manifest(directory)
    own = {directory / name for name in (MANIFEST, CARD, GITIGNORE, *TABLES)}
    for table in manifest.tables:
        own.add(directory / table / CHECKSUMS)
        for split in manifest.splits:
            own.update(manifest.parts(directory, table, split))
    for path in directory.rglob("*"):
        if path not in own and path.name != ".DS_Store":
            raise ValueError(f"{path}: is no part of the dataset; move it, or name a new folder")
