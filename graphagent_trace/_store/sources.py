"""The one place in which a SOURCE picks its kind of store."""

import os
from collections.abc import Callable, Sequence

from .folder import IndexedFolder, journal_folder
from .load import as_paths
from .scanned import ScannedFiles
from .store import Store, StoreOptions
from .urls import DATABASE_SCHEMES, scheme_of


def _jaeger(url: str, options: StoreOptions) -> Store:
    from .jaeger import JaegerStore

    return JaegerStore(url, options)


def _clickhouse(url: str, options: StoreOptions) -> Store:
    from .clickhouse.runs import ClickHouseRuns
    from .clickhouse.store import ClickHouseStore

    # The database's own figures have costs at the usual prices.
    return (ClickHouseStore if options.prices is None else ClickHouseRuns)(url, options)


SERVERS: dict[str, Callable[[str, StoreOptions], Store]] = {
    **dict.fromkeys(DATABASE_SCHEMES, _clickhouse),
    **dict.fromkeys(["http", "https"], _jaeger),
}
"""By a URL's scheme, what opens it. Each imports its own kind, so that no other pays for that."""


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
