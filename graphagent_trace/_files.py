"""Makes files and folders. Runs hold users' words, so all are for their owner alone."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

GITIGNORE = ".gitignore"


def owner_only(path: str, flags: int) -> int:
    """An ``opener`` for `open`: a file that it makes can be read by its owner alone."""
    return os.open(path, flags, 0o600)


def make_folder(folder: Path) -> None:
    """Make a folder that git ignores. One that exists is the user's, and is left as it is."""
    try:
        folder.mkdir(0o700, parents=True)
    except FileExistsError:
        if not folder.is_dir():
            raise
        if folder.name != ".graphagent":  # which is ours, whoever made it
            return
    # A write that matters more follows, and reports a full or read-only disk.
    with suppress(OSError), open(folder / GITIGNORE, "xb", opener=owner_only) as file:
        file.write(b"*\n")


def replace_file(path: str | os.PathLike[str], parts: Iterable[bytes]) -> None:
    """Leave all of ``parts`` at ``path``, or else what was there. An OSError names ``path``.

    A link stays a link.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".graphagent-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=owner_only) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is None or str(error.filename) not in ("None", str(draft)):
            raise  # not ours: making the parts failed
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()
