"""What runs beside the traced program, from its start to its exit."""

from __future__ import annotations

import atexit
import os
import pkgutil
import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from graphagent import State, subscribe
from graphagent_trace._adapters.instrument import all_adapters
from graphagent_trace._adapters.support.imports import when_imported
from graphagent_trace._adapters.support.tracing import Tracing
from graphagent_trace._adapters.wire.hosts import checked_hosts
from graphagent_trace._model.wording import counted, printable

from .._defaults import DEFAULT_SOURCE
from .settings import Settings
from .summary import Summary

if TYPE_CHECKING:
    from graphagent_exporters import Journal, OtlpExporter

# A forked worker may discard its exit handlers, and tracing ends when nothing holds it.
_tracing = ExitStack()


def trace_until_exit(settings: Settings, *, is_child: bool = False) -> None:
    summary, process = Summary(), os.getpid()

    # Registered before anything else, so it runs after the program's threads and exit handlers.
    @atexit.register
    def finish() -> None:
        _tracing.close()
        for destination in destinations.values():
            destination.close()
        if os.getpid() == process and not is_child:  # and not a fork of it
            _say([*summary.lines(), *_whereabouts(settings, destinations, summary.has_children)])

    try:
        destinations = settings.destinations(_import_redact(settings))
    except Exception as error:  # Python would print it and go on, without redaction or tracing
        _say([f"--redact {settings.redact}: {type(error).__name__}: {error}"])
        os._exit(2)
    _tracing.enter_context(subscribe(summary, track_keys=settings.track_keys))
    adapters = all_adapters(runtime=settings.runtime, propagate=checked_hosts(settings.propagate))
    _tracing.enter_context(
        Tracing(adapters, State, destinations.values(), content=settings.content)
    )
    for_children = settings._replace(journal=os.path.abspath(settings.journal))  # noqa: PTH100
    when_imported("multiprocessing.spawn", partial(_trace_spawned_children, for_children, summary))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_parent=summary.note_child)


def _import_redact(settings: Settings) -> Callable[[str], str] | None:
    if settings.redact is None:
        return None
    sys.path[:0] = settings.import_folders
    try:
        redact: Callable[[str], str] = pkgutil.resolve_name(settings.redact)
    finally:
        for folder in settings.import_folders:
            sys.path.remove(folder)
    return redact


class _TracedOnArrival:
    """Unpickling this turns tracing on. A spawned child does so before it imports the program."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def __reduce__(self) -> tuple[Any, ...]:
        return _trace_child, (self._settings,)


def _trace_child(settings: Settings) -> None:
    trace_until_exit(settings, is_child=True)


def _trace_spawned_children(settings: Settings, summary: Summary) -> None:
    from multiprocessing import spawn

    prepare = spawn.get_preparation_data

    @wraps(prepare)
    def prepare_and_trace(name: str) -> dict[str, Any]:
        summary.note_child()
        return {**prepare(name), "graphagent": _TracedOnArrival(settings)}

    spawn.get_preparation_data = prepare_and_trace


def _whereabouts(
    settings: Settings, destinations: dict[str, Journal | OtlpExporter], has_children: bool
) -> list[str]:
    lines = []
    for name, destination in destinations.items():
        stats = destination.stats
        if lost := stats.dropped + stats.failed + stats.queued:
            lines.append(f"{lost:,} of {lost + stats.sent:,} steps did not reach the {name}")
        elif stats.sent and name == "collector":
            lines.append(f"{counted(stats.sent, 'step')} sent to the collector")
    if destinations["journal"].stats.sent or has_children:
        source = "" if settings.journal == DEFAULT_SOURCE else f" {shlex.quote(settings.journal)}"
        races = f", graphagent races{source}" if settings.track_keys else ""
        lines.append(f"next: graphagent show{source}{races}")
    return lines


def _say(lines: list[str]) -> None:
    text = "graphagent: " + "\n  ".join(map(printable, lines))
    # The program may have closed or replaced its streams.
    with suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        if sys.__stderr__ is not None:
            print(text, file=sys.__stderr__, flush=True)
