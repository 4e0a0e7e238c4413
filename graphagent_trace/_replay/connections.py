"""Refuses the connections that a replay was not allowed, at Python's sockets."""

import socket
import ssl
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from errno import ECONNREFUSED
from fnmatch import fnmatchcase
from functools import partial
from ipaddress import ip_address
from typing import Any
from weakref import WeakSet

from graphagent._adapting import current_step

from .._adapters.support.imports import when_imported
from .._adapters.support.patcher import Function, Patcher

MOST_NOTED = 20

_is_replaying = ContextVar("graphagent.replaying", default=False)


class Guard(Patcher):
    """Checks each connection from `install` until `undo`.

    Args:
        allow: Hosts, each perhaps with a port or a ``*``, and the paths of Unix sockets.
        providers: Hosts that may be looked up, since live calls go there.
        is_live_call: Whether the caller is sending a model call that may go to its provider.

    Attributes:
        refused: What the program tried to reach.
    """

    def __init__(
        self, allow: Iterable[str], providers: Iterable[str], is_live_call: Callable[[], bool]
    ) -> None:
        super().__init__()
        self._allow = [host.lower() for host in allow]
        self._providers, self._is_live_call = set(providers), is_live_call
        self._names: dict[str, set[str]] = {}  # by the address that each has
        self._checked: WeakSet[socket.socket] = WeakSet()
        self.refused: dict[str, None] = {}

    def install(self) -> None:
        self.wrap(socket, "getaddrinfo", self._look_up)
        for name in ("connect", "connect_ex", "sendto"):
            self.wrap(socket.socket, name, self._connect)
        for name in {"send", "sendall", "sendmsg"}.intersection(dir(socket.socket)):
            self.wrap(socket.socket, name, self._send)
        self.wrap(ssl.SSLSocket, "send", self._send)
        self.wrap(socket.socket, "accept", self._accept)
        self.on_stop(when_imported("uvloop", self._guard_uvloop))
        _is_replaying.set(True)
        self.on_stop(partial(_is_replaying.set, False))

    def allows(self, host: str, port: object = None) -> bool:
        """With no port, whether it is allowed at any."""
        names = {host.lower(), *self._names.get(host, ())}
        if port is None:
            patterns = [*self._allow, *(each.rpartition(":")[0] for each in self._allow)]
        else:
            patterns, names = self._allow, names | {f"{name}:{port}" for name in names}
        return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)

    def _check(self, address: Any) -> None:
        host, port = address[:2] if isinstance(address, tuple) else (address, None)
        host = _as_text(host)
        if self.is_on and not self._is_live_call() and not self.allows(host, port):
            host = min(self._names.get(host, [host]))
            place = host if port is None else f"{host}:{port}"
            if len(self.refused) < MOST_NOTED:
                self.refused[place] = None
            raise ConnectionRefusedError(ECONNREFUSED, f"the replay does not allow {place}")

    def _look_up(self, look_up: Function) -> Function:
        def checked(host: Any, port: Any, *args: Any, **options: Any) -> Any:
            name = _as_text(host or "localhost").lower()
            # A server looks its own address up too, and that sends nothing.
            if not (_is_local_name(name) or name in self._providers or self.allows(name)):
                self._check((name, port))
            found = look_up(host, port, *args, **options)
            for *_, address in found:
                self._names.setdefault(address[0], set()).add(name)
            return found

        return checked

    def _connect(self, connect: Function) -> Function:
        def checked(connection: socket.socket, *args: Any) -> Any:
            self._check(args[-1])
            return connect(connection, *args)

        return checked

    def _accept(self, accept: Function) -> Function:
        def noted(listener: socket.socket) -> Any:
            connection, address = accept(listener)
            self._checked.add(connection)
            return connection, address

        return noted

    def _send(self, send: Function) -> Function:
        """A client's pool may hold a connection from before. So may a debugger, which is no part of
        the program.
        """

        def checked(connection: socket.socket, *args: Any, **options: Any) -> Any:
            is_ours = _is_replaying.get() or current_step() is not None
            if is_ours and connection not in self._checked and not self._is_live_call():
                if peer := _peer_of(connection):
                    self._look_up_allowed()
                    self._check(peer)
                self._checked.add(connection)
            return send(connection, *args, **options)

        return checked

    def _look_up_allowed(self) -> None:
        known = set[str]().union(*self._names.values())
        for name in {each.partition(":")[0] for each in self._allow} - known:
            if name and not set(name) & set("*?/["):
                with suppress(OSError):
                    socket.getaddrinfo(name, None)

    def _guard_uvloop(self) -> None:
        """It has sockets of its own."""

        def guarded(connect: Function) -> Function:
            def checked(
                loop: Any, factory: Any, host: Any = None, port: Any = None, **more: Any
            ) -> Any:
                if host is not None:
                    self._check((host, port))
                return connect(loop, factory, host, port, **more)

            return checked

        self.wrap(sys.modules["uvloop"].Loop, "create_connection", guarded)


def _peer_of(connection: socket.socket) -> Any:
    """Nothing for a socket pair, such as the one that wakes an event loop."""
    with suppress(OSError):
        return connection.getpeername()
    return None


def _is_local_name(name: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(name))
    return name == "localhost"


def _as_text(host: object) -> str:
    return host.decode(errors="replace") if isinstance(host, bytes) else str(host)
