"""Writing a command's result to a file, so that a failure leaves the old file as it was."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import SpooledTemporaryFile

import click

from graphagent_trace._files import replace_file


def write_whole(path: Path, parts: Iterable[str]) -> None:
    """Write UTF-8 text. The path ``-`` means stdout."""
    encoded = (part.encode() for part in parts)
    if str(path) != "-" and (path.is_file() or not path.exists()):
        replace_file(path, encoded)
        return
    # A pipe or a device can't be replaced, so it gets nothing until all is ready.
    with SpooledTemporaryFile(max_size=2**24) as spool:
        for part in encoded:
            spool.write(part)
        spool.seek(0)
        with click.open_file(str(path), "wb") as stream:
            shutil.copyfileobj(spool, stream)
            stream.flush()
