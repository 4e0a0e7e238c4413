"""Tells a server's URL from a path, without importing any kind of store."""

import os
import re

DATABASE_SCHEMES = "clickhouse", "chdb"

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
# As an env file's quotes or a Path leave one. As a folder's name, it would show the password.
_SPOILT_URL = re.compile(r"""[\s"']*clickhouse:/""", re.IGNORECASE)


def scheme_of(source: str | os.PathLike[str]) -> str | None:
    """None for a file or a folder. Raises ValueError for what was meant as a ClickHouse URL."""
    found = _SCHEME.match(source) if isinstance(source, str) else None
    if not found and _SPOILT_URL.match(os.fspath(source)):
        raise ValueError("a ClickHouse URL is a str that starts with clickhouse://, unquoted")
    return found[1].lower() if found else None


def database_url(*sources: str | os.PathLike[str]) -> str | None:
    """None if they are all paths. Raises ValueError for another kind of URL, or one not alone."""
    if (scheme := next(filter(None, map(scheme_of, sources)), None)) is None:
        return None
    if scheme not in DATABASE_SCHEMES:
        raise ValueError(f"a journal is a folder, clickhouse:// or chdb://, and not {scheme}://")
    if len(sources) > 1:
        raise ValueError("a URL must be the only source")
    return os.fspath(sources[0])
