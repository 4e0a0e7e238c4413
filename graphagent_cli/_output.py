"""Writing a command's result to a file, so that a failure leaves the old file as it was."""

import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path


def write_whole(path: Path, parts: Iterable[str]) -> None:
    """Write UTF-8 text. The path ``-`` means stdout."""
    encoded = (part.encode() for part in parts)
    if str(path) == "-":
        sys.stdout.buffer.writelines(encoded)
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():  # a pipe or a device can't be replaced
        with path.open("wb") as stream:
            stream.writelines(encoded)
    else:
        _replace(path, encoded)


def _replace(path: Path, parts: Iterable[bytes]) -> None:
    target = path.resolve()  # a link stays a link
    draft = target.with_name(f".graphagent-{os.urandom(4).hex()}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            stream.writelines(parts)
        draft.replace(target)
    except OSError as error:
        if error.errno is not None and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        if draft.exists():
            draft.unlink()
