"""The connection to a journal's database. No error or password of the driver's gets past it."""

from __future__ import annotations

import logging
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import Context, ContextVar
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
import zstandard

from graphagent._adapting import call_unobserved

from ..._files import make_folder
from ..store import StoreError
from .tables import COMMENT, DEFINITIONS, VERSION

try:
    import clickhouse_connect
    from clickhouse_connect.driver import Client
    from clickhouse_connect.driver.exceptions import OperationalError, ProgrammingError
    from urllib3.exceptions import HTTPError
except ImportError as missing:
    raise ImportError("ClickHouse needs: pip install 'graphagent[clickhouse]'") from missing

T = TypeVar("T")

_SETTINGS = {
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_named_tuples_as_objects": 0,
    "precise_float_parsing": 1,
    "do_not_merge_across_partitions_select_final": 1,
    "max_partitions_per_insert_block": 0,
    "distributed_product_mode": "global",
    "log_queries": 0,  # the log would keep the filter by which a user was erased
}
# The server joins the small inserts of many writers, and answers once they are stored.
_SERVER_INSERTS = {"async_insert": 1, "wait_for_async_insert": 1}
# Timeouts, too many queries or parts, no memory or disk, and a replica without its Keeper.
_PASSING_CODES = {159, 202, 209, 210, 241, 242, 243, 252, 319, 999}
_TLS_PORTS = 443, 8443
_TLS_FILES = "ca_cert", "client_cert", "client_cert_key"
_FORMAT = "JSONCompactEachRow"

_is_our_call = ContextVar("graphagent.clickhouse", default=False)
# The driver would log each failed attempt to the traced program's stderr. The ledger reports them.
logging.getLogger("clickhouse_connect.driver._backend.http_sync").addFilter(
    lambda _: not _is_our_call.get()
)


class Unavailable(StoreError):
    """The same request may succeed later."""


class Address:
    """A URL, taken apart. Raises ValueError, without quoting it, if it is malformed.

    Attributes:
        name: The URL without its password.
        place: The same for any two URLs of one database.
        folder: That of an engine in this process.
        server: Otherwise, how the driver reaches the server.
    """

    def __init__(self, url: str) -> None:
        self.folder: Path | None = None
        scheme, _, rest = url.partition("://")
        if scheme.lower() == "chdb":
            if not rest.startswith("/") or "?" in rest:
                raise ValueError("chdb takes a folder's whole path, as in chdb:///var/runs")
            if find_spec("chdb") is None:
                raise ImportError("chdb:// needs: pip install chdb")
            self.folder, self.database, self.password = Path(rest), "graphagent", ""
            self.name = self.place = f"chdb://{self.folder}"
            return
        try:
            parts = urlsplit(url)
            port, host = parts.port, parts.hostname
        except ValueError:
            host = None
        if not host or "@" in parts.path + parts.query + parts.fragment:
            raise ValueError(
                "a ClickHouse URL is like clickhouse://user:password@host:8123/database, "
                "with any / ? # [ ] or @ in the password percent-encoded"
            )
        files = dict(parse_qsl(parts.query, keep_blank_values=True))
        secure = files.pop("secure", "true" if files or port in _TLS_PORTS else "false").lower()
        if secure not in ("true", "false") or not files.keys() <= set(_TLS_FILES):
            options = ", ".join(["secure=true", *(f"{name}=FILE" for name in _TLS_FILES)])
            raise ValueError(f"a clickhouse:// URL takes only these options: {options}")
        self.database = unquote(parts.path.strip("/")) or "default"
        self.password = unquote(parts.password or "")
        interface, usual_port = ("https", 8443) if secure == "true" else ("http", 8123)
        self.server: dict[str, Any] = {
            "dsn": parts._replace(path="", query="").geturl(),
            "interface": interface,
            **files,
        }
        user = f"{parts.username}@" if parts.username else ""
        self.name = parts._replace(netloc=user + parts.netloc.rpartition("@")[2]).geturl()
        self.place = f"clickhouse://{host}:{port or usual_port}/{self.database}"


class Database:
    """Connects when it is first used, and again after a close. Any thread may use it.

    Args:
        timeout: The seconds for which the server may be silent.
    """

    def __init__(self, address: Address, timeout: int = 300) -> None:
        self.address = address
        self._timeout = timeout
        self._client: Client | None = None
        self._has_tables = False
        self._lock = threading.RLock()

    def close(self) -> None:
        with self._lock:
            client, self._client, self._has_tables = self._client, None, False
        if client is not None:
            client.close()

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> list[list[Any]]:
        """Raises StoreError, or ValueError if the database has no journal that we can read."""
        return self._use(lambda client: _rows(client, sql, parameters), creates=False)

    def many_rows(self, sql: str, parameters: Mapping[str, Any]) -> Iterator[list[Any]]:
        """They wait in a file, so that they take no memory and no query stays open."""
        with tempfile.TemporaryFile() as file:

            def fetch(client: Client) -> None:
                whole = {"wait_end_of_query": 1}  # or an error could come among the rows
                with client.raw_stream(sql, dict(parameters), whole, _FORMAT) as answer:
                    shutil.copyfileobj(cast(BinaryIO, answer), file)

            self._use(fetch, creates=False)
            file.seek(0)
            yield from map(msgspec.json.Decoder(list[Any]).decode, file)

    def command(self, sql: str, parameters: Mapping[str, Any] | None = None) -> None:
        self._use(lambda client: client.command(sql, dict(parameters or {})), creates=False)

    def create_tables(self) -> None:
        self._use(lambda _: None, creates=True)

    def insert(self, table: str, rows: Iterable[Mapping[str, Any]]) -> None:
        if not (lines := msgspec.json.Encoder().encode_lines(rows)):
            return
        options: dict[str, Any] = {"insert_block": lines, "fmt": "JSONEachRow"}
        if self.address.folder is None:
            options["insert_block"] = zstandard.compress(lines, 1)
            options |= {"compression": "zstd", "settings": _SERVER_INSERTS}
        self._use(lambda client: client.raw_insert(table, **options), creates=True)

    def _use(self, action: Callable[[Client], T], *, creates: bool) -> T:
        def attempt() -> T:
            _is_our_call.set(True)
            return action(self._ready_client(creates))

        try:
            # Outside any run, so that a traced program gets no step for our request.
            return Context().run(call_unobserved, attempt)
        except (clickhouse_connect.driver.exceptions.Error, HTTPError) as error:
            self._has_tables = False  # they may have been dropped
            raise self._own_error(error) from None

    def _own_error(self, error: Exception) -> StoreError:
        text, code = " ".join(str(error).split()), getattr(error, "code", None)
        if password := self.address.password:
            text = text.replace(password, "[secret]")
        # Without a code, the answer was a proxy's, or there was none.
        is_passing = code in _PASSING_CODES or not (code or isinstance(error, ProgrammingError))
        if isinstance(error, OperationalError) and isinstance(error.__cause__, HTTPError):
            reason = getattr(error.__cause__, "reason", error.__cause__)
            text = f"cannot reach its HTTP port: {str(reason).rpartition('): ')[2]}"
        return (Unavailable if is_passing else StoreError)(f"{self.address.name}: {text[:400]}")

    def _ready_client(self, creates: bool) -> Client:
        with self._lock:
            client = self._client = self._client or self._connect()
            if not self._has_tables:
                self._check_tables(client, creates)
                self._has_tables = True
            return client

    def _connect(self) -> Client:
        address = self.address
        if address.folder is None:
            return clickhouse_connect.get_client(
                **address.server,
                settings=dict(_SETTINGS),
                send_receive_timeout=self._timeout,
                autogenerate_session_id=False,  # a session takes one query at a time
                dedicated_pool=True,  # the shared one would keep a parent's sockets after a fork
            )
        make_folder(address.folder)
        return clickhouse_connect.get_client(
            interface="chdb", path=str(address.folder), settings=dict(_SETTINGS)
        )

    def _check_tables(self, client: Client, creates: bool) -> None:
        """Only what is missing is created, so a user who may only insert can write."""
        name, client.database = self.address.database, None
        sql = "SELECT name, comment FROM system.tables WHERE database = {name:String}"
        found = {t: c for t, c in _rows(client, sql, {"name": name}) if t in DEFINITIONS}
        for table, comment in found.items():
            if comment != f"{COMMENT}{VERSION}":
                is_ours = comment.startswith(COMMENT)
                cause = "is of an unknown version; upgrade graphagent" if is_ours else "is not ours"
                raise ValueError(f"{self.address.name}: the table {table} {cause}")
        if len(found) < len(DEFINITIONS) and not creates:
            raise ValueError(f"{self.address.name}: holds no runs")
        exists = "EXISTS DATABASE {name:Identifier}"
        if not found and _rows(client, exists, {"name": name}) != [[1]]:
            client.command("CREATE DATABASE IF NOT EXISTS {name:Identifier}", {"name": name})
        client.database = name
        for table, definition in DEFINITIONS.items():
            if table not in found:
                client.command(definition)


def _rows(client: Client, sql: str, parameters: Mapping[str, Any] | None) -> list[list[Any]]:
    lines = client.raw_query(sql, dict(parameters or {}), fmt=_FORMAT)
    return msgspec.json.Decoder(list[Any]).decode_lines(lines)
