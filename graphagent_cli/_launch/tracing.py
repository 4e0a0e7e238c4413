"""What runs beside the traced program, from its start to its exit."""

from __future__ import annotations

import atexit
import os
import pkgutil
import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from graphagent import State, subscribe
from graphagent._adapting import tag_all_runs
from graphagent_trace._adapters import (
    Tracing,
    all_adapters,
    call_in_spawned_children,
    checked_hosts,
)
from graphagent_trace._model import counted, printable

from .._defaults import default_journal
from .settings import Settings
from .subprocesses import watch_subprocesses
from .summary import Summary

if TYPE_CHECKING:
    from graphagent_exporters import Journal, OtlpExporter

# A forked worker may discard its exit handlers, and tracing ends when nothing holds it.
_tracing = ExitStack()
_is_tracing = False


def trace_until_exit(settings: Settings) -> None:
    global _is_tracing
    if _is_tracing:  # under --subprocesses, a spawned child is told in two ways
        return
    _is_tracing = True
    destinations: dict[str, Journal | OtlpExporter] = {}
    summary, process = Summary(settings.runtime), os.getpid()

    # Registered before anything else, so it runs after the program's threads and exit handlers.
    @atexit.register
    def finish() -> None:
        _tracing.close()
        for destination in destinations.values():
            destination.close()
        if os.getpid() == process and not settings.is_child:  # and not a fork of it
            _say([*summary.lines(), *_whereabouts(settings, destinations, summary.has_children)])

    try:
        destinations = settings.destinations(_import_redact(settings))
    except Exception as error:  # Python would print it and go on, without redaction or tracing
        _say([f"--redact {settings.redact}: {type(error).__name__}: {error}"])
        if settings.is_child:
            return
        os._exit(2)
    tag_all_runs(settings.tags)
    _tracing.enter_context(subscribe(summary, track_keys=settings.track_keys))
    adapters = all_adapters(runtime=settings.runtime, propagate=checked_hosts(settings.propagate))
    for_children = settings.for_children()

    def trace_child() -> partial[None]:
        summary.note_child()
        return partial(trace_until_exit, for_children)

    adapters["multiprocessing"] = partial(call_in_spawned_children, trace_child)
    adapters["subprocess"] = partial(watch_subprocesses, for_children, summary)
    _tracing.enter_context(
        Tracing(adapters, State, destinations.values(), content=settings.content)
    )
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
        where = settings.journal
        if "://" in where:  # without its password
            where = destinations["journal"].target.removeprefix("Journal ")
        source = "" if settings.journal == default_journal() else f" {shlex.quote(where)}"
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
