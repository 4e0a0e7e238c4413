"""`graphagent ui`: the live page, and a receiver of OTLP."""

import signal
import warnings
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import click

from .._defaults import default_journal
from .._redact import redact_option
from .._sources import prices_option
from .._terminal import printable


@click.command()
@click.argument("sources", nargs=-1, metavar="[SOURCE]...")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=4318,
    show_default=True,
    help="The port of both the page and OTLP. 0 takes any free one.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="A name other than localhost by which this server is reached. Repeatable.",
)
@click.option(
    "--max-bytes",
    metavar="N",
    type=int,
    help="The most that received spans may take on disk. The oldest are removed.",
)
@redact_option
@prices_option
def command(
    sources: tuple[str, ...],
    host: str,
    port: int,
    allowed_hosts: tuple[str, ...],
    max_bytes: int | None,
    redact: Callable[[str], str] | None,
    prices: str | None,
) -> None:
    """Serve a live page of the runs, and take OTLP over HTTP into the first SOURCE."""
    from graphagent_trace._analysis import Prices
    from graphagent_trace._files import make_folder
    from graphagent_trace._store import StoreOptions, open_store

    from .._server.guard import host_name
    from .._server.receiver.routes import receiver_routes
    from .._server.server import NO_RECEIVER, listen, serve_page

    sources = sources or (default_journal(),)
    folder = _folder_among(sources)
    options = StoreOptions(None if prices is None else Prices(prices), live=True)
    for name in allowed_hosts:
        if not host_name(name) or "*" in name:
            cause = f"{name!r} is not a host's name, such as traces.example.com"
            raise click.BadParameter(printable(cause), param_hint="'--allow-host'")

    with listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        if not ip_address(address).is_loopback:
            risk = "anyone who can reach it can read every trace, and add spans and scores"
            warnings.warn(
                f"{host} is not loopback, and there are no accounts: {risk}", stacklevel=1
            )
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        receiver = None
        if folder is not None:
            receiver = receiver_routes(folder, max_bytes, redact)
            with suppress(OSError):  # the receiver says so, if anything is ever sent
                make_folder(folder)

        def announce() -> None:
            receiving = f"OTLP sent there is kept in {folder}." if folder else NO_RECEIVER
            click.echo(f"The page is at {url}\n{printable(receiving)} Ctrl-C stops it.")

        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that either one tidies up
        with suppress(KeyboardInterrupt), open_store(sources, options) as store:
            names = allowed_hosts if host == address else (*allowed_hosts, host)
            serve_page(listener, store, folder, receiver, names, announce)


def _folder_among(sources: tuple[str, ...]) -> Path | None:
    """The first, unless it is a file or a URL. Only it may be new, if it is named like a folder."""
    from graphagent_trace._store import scheme_of

    if any(map(scheme_of, sources)):
        return None
    first, *others = map(Path, sources)
    for source in [first, *others] if first.suffix else others:
        if not source.exists():
            raise ValueError(f"{source}: No such file or directory")
    return None if first.is_file() else first
