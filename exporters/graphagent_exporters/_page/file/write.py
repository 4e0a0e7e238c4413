"""Writes the page and its data as one file."""

import os
from collections.abc import Iterable
from pathlib import Path

from graphagent import State
from graphagent_trace import Run
from graphagent_trace._files import replace_file

from ..render import render_page
from .gather import gather

MAX_FILE_BYTES = 12_000_000


def write_report(runs: Iterable[Run | State] | Run | State, path: str | os.PathLike[str]) -> None:
    """Write one HTML file, which needs no network, to explore ``runs`` in.

    ``runs`` is read once, in bounded memory. Totals cover every run; of many, only the most
    telling keep their steps. ``path`` ends up with the whole report, or as it was.

    Raises:
        ValueError: If there is no run, or ``path`` is not that of a regular file in a folder.
    """
    target = Path(os.path.realpath(path))
    # Said now, and not after all the runs have been read.
    if not target.parent.is_dir():
        raise ValueError(f"{os.fspath(path)}: its folder does not exist")
    if target.exists() and not target.is_file():
        raise ValueError(f"{os.fspath(path)}: is not a regular file")
    found = gather(runs, MAX_FILE_BYTES - len(render_page("").html.encode()))
    page = render_page(found.data, found.details).html
    replace_file(path, [page.encode()])
