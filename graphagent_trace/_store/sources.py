"""The one place in which a SOURCE picks its kind of store."""

import os
import re
from collections.abc import Callable, Sequence

from .folder import IndexedFolder, journal_folder
from .load import as_paths
from .scanned import ScannedFiles
from .store import Store, StoreOptions

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)


def _jaeger(url: str, options: StoreOptions) -> Store:
    from .jaeger import JaegerStore

    return JaegerStore(url, options)


SERVERS: dict[str, Callable[[str, StoreOptions], Store]] = {"http": _jaeger, "https": _jaeger}
"""By a URL's scheme, what opens it. Each imports its own kind, so that no other pays for that."""


def scheme_of(source: str | os.PathLike[str]) -> str | None:
    """None for a file or a folder."""
    found = _SCHEME.match(source) if isinstance(source, str) else None
    return found[1].lower() if found else None


def open_store(
    sources: Sequence[str | os.PathLike[str]], options: StoreOptions | None = None
) -> Store:
    """Reads no run yet. Raises ValueError for a URL that is of no known kind, or is not alone."""
    options = options or StoreOptions()
    if scheme := next(filter(None, map(scheme_of, sources)), None):
        if scheme not in SERVERS:
            kinds = ", ".join(["a file", "a folder", *(f"{known}://" for known in SERVERS)])
            raise ValueError(f"cannot read a URL that starts with {scheme}://; a SOURCE is {kinds}")
        if len(sources) > 1:
            raise ValueError("a URL must be the only SOURCE")
        return SERVERS[scheme](os.fspath(sources[0]), options)
    paths = as_paths(sources)
    # The index that is kept in a folder holds costs at the usual prices.
    folder = journal_folder(paths, may_be_empty=options.live) if options.prices is None else None
    if folder is None and not options.live:
        return ScannedFiles(paths, options)
    return IndexedFolder(paths, folder, options)
