"""What runs beside the traced program, from its start to its exit."""

from __future__ import annotations

import atexit
import os
import shlex
import sys
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple

from graphagent import subscribe

from .._sources import DEFAULT_SOURCE
from .._terminal import printable
from .._words import counted
from .pocketflow import PocketFlowWatcher
from .summary import Summary

if TYPE_CHECKING:
    from graphagent_exporters import Journal, OtlpExporter

# A forked worker may discard its exit handlers, and a subscription ends when nothing holds it.
_subscriptions = ExitStack()


class Settings(NamedTuple):
    journal: str
    otlp: str | None
    track_keys: bool

    def destinations(self) -> dict[str, Journal | OtlpExporter]:
        """By what the summary calls them. None opens anything until it is used."""
        import graphagent_exporters as exporters

        named: dict[str, Journal | OtlpExporter] = {"journal": exporters.Journal(self.journal)}
        if self.otlp is not None:
            named["collector"] = exporters.OtlpExporter(self.otlp)
        return named


def trace_until_exit(settings: Settings) -> None:
    summary, process = Summary(), os.getpid()

    # Registered before anything else, so it runs after the program's threads and exit handlers.
    @atexit.register
    def finish() -> None:
        _subscriptions.close()
        for destination in destinations.values():
            destination.close()
        if os.getpid() == process:  # and not a fork of it
            _say([*summary.lines(), *_whereabouts(settings, destinations)])

    destinations = settings.destinations()
    for observer in (summary, *destinations.values()):
        _subscriptions.enter_context(subscribe(observer, track_keys=settings.track_keys))
    sys.meta_path.insert(0, PocketFlowWatcher())


def _whereabouts(settings: Settings, destinations: dict[str, Journal | OtlpExporter]) -> list[str]:
    lines = []
    for name, destination in destinations.items():
        stats = destination.stats
        if lost := stats.dropped + stats.failed + stats.queued:
            lines.append(f"{lost:,} of {lost + stats.sent:,} steps did not reach the {name}")
        elif stats.sent and name == "collector":
            lines.append(f"{counted(stats.sent, 'step')} sent to the collector")
    if destinations["journal"].stats.sent:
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
