"""Keeps other web pages in the user's browser from reading or writing anything here."""

from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ON_EVERY_ANSWER = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Checks Host and Origin before any route sees a request.

    A page whose own name was pointed at this machine is of the same origin as we are, so only
    Host tells it apart. An IP address cannot be pointed elsewhere, and needs no permission.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Iterable[str]) -> None:
        self._app = app
        self._allowed = {host_name(host) for host in allowed_hosts} - {None}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_ON_EVERY_ANSWER)
            await send(message)

        refusal = self._refusal(Headers(scope=scope), scope["method"])
        app = self._app if refusal is None else PlainTextResponse(refusal, 403)
        await app(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers, method: str) -> str | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        name = host_name(host)
        if not (name == "localhost" or name in self._allowed or _is_address(name)):
            return f"The host {host!r} is not allowed; if it is yours, pass it to --allow-host."
        if origin is not None:
            authority = origin.partition("://")[2]
            # A proxy may give us our own address as Host, while the page has the proxy's name.
            is_proxied = host_name(authority) in self._allowed and host_name(authority) != name
            if authority.lower() != host.lower() and not is_proxied:
                return "A page of another origin may not use this server."
        is_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
        if headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link:
            return "A page of another site may not use this server."
        return None


def host_name(authority: str) -> str | None:
    """The name in ``NAME[:PORT]``, in lower case; None if the text is anything else."""
    try:
        parts = urlsplit(f"//{authority}")
    except ValueError:
        return None
    return parts.hostname if parts.netloc == authority and "@" not in authority else None


def _is_address(name: str | None) -> bool:
    try:
        ip_address(name or "")
    except ValueError:
        return False
    return True
