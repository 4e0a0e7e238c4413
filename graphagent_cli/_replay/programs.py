"""Chooses the runs to replay, and runs a function or a script against them."""

import asyncio
import inspect
import pkgutil
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from contextvars import copy_context
from pathlib import Path
from types import TracebackType
from typing import Any

from graphagent_trace import Difference, Run, join_calls, load
from graphagent_trace._analysis import has_content, is_incidental
from graphagent_trace._journal import RUN_FILE
from graphagent_trace._query import EVERY_RUN, REPLAY_TAG, Query
from graphagent_trace._replay import (
    Guard,
    NotRestorable,
    Options,
    Session,
    recorded_calls,
    steps_of,
    tracing,
)
from graphagent_trace._store import Store

from .._terminal import progress
from .summary import Summary

NO_CONTENT = "it has no content; record with `graphagent run --content`"
NOTHING_TO_ANSWER = "it holds no model call or tool"
_BACKGROUND_SECONDS = 0.2


def replay_calls(
    store: Store, query: Query, options: Options, summary: Summary, name: str
) -> Iterator[Run]:
    """Call the function for each chosen run, and give the new runs."""
    chosen = _chosen(store, query)
    runs = _worth_replaying(chosen, summary)
    # One loop serves all runs, since an async client is tied to the loop that first used it.
    with tracing(), closing(asyncio.Runner()) as loop:
        function = _imported(name, options)
        # For one run there is no bar, which would draw over a debugger's prompt.
        for run in progress(runs, "Replaying", total=len(runs)) if runs[1:] else runs:
            try:
                if not has_content(run):
                    raise NotRestorable(NO_CONTENT)
                calls, session = recorded_calls(function, run), Session([run], options)
            except (NotRestorable, ValueError) as why:
                summary.skip(run, str(why))
                continue
            try:
                with session:
                    for call in calls:
                        summary.returned = _finished(function(*call.args, **call.kwargs), loop)
            except (Exception, SystemExit) as error:
                summary.returned = None
                _note_raised(session, error)
                if len(runs) == 1:
                    _print_traceback(error)
            if not steps_of(function, run) and _begins_otherwise(session):
                summary.note(
                    f"The input of {name} was guessed. Put @step on it and record again, so that "
                    "it gets its own arguments."
                )
            may_be_a_part = len(runs) < len(chosen) and not steps_of(function, run)
            if may_be_a_part and session.results[0].differences:
                summary.note(
                    f"Each run may be only a part of what {name} does, and differ for that reason. "
                    "Replay the script, or put @step on the function and record again."
                )
            yield from summary.add(session)
    summary.require_some()


def replay_script(
    store: Store,
    query: Query,
    options: Options,
    summary: Summary,
    argv: list[str],
    *,
    is_module: bool,
) -> Iterator[Run]:
    runs = _of_latest_process(store) if query == EVERY_RUN else _chosen(store, query)
    runs = _worth_replaying(runs, summary)
    session, threads = Session(runs, options), set(threading.enumerate())
    sys.argv = argv
    sys.path.insert(0, str(Path.cwd() if is_module else Path(argv[0]).resolve().parent))
    try:
        with session:
            with suppress(SystemExit):
                if is_module:
                    runpy.run_module(argv[0], run_name="__main__", alter_sys=True)
                else:
                    runpy.run_path(argv[0], run_name="__main__")
            _join_all_but(threads)
    except Exception as error:
        if _own_frames(error) is None:  # it could not be found or compiled
            raise ValueError(f"{argv[0]}: {type(error).__name__}: {error}") from None
        _note_raised(session, error)
        _print_traceback(error)
    yield from summary.add(session)


def _begins_otherwise(session: Session) -> bool:
    """Whether the runs part at the question, as they do if the function was given a wrong one."""
    [(_, _, found)] = session.results
    return any(
        each.text.startswith("user message") or (each.kind == "input" and each.first)
        for each in found[:1]
    )


def _chosen(store: Store, query: Query) -> list[Run]:
    runs = list(store.matching(query.without_replays()))
    called = [run for run in store.called_by(runs) if REPLAY_TAG not in run.tags]
    chosen = {run.id for run in runs}
    return [run for run in _outermost([*runs, *called]) if run.id in chosen]


def _worth_replaying(runs: list[Run], summary: Summary) -> list[Run]:
    kept = []
    for run in runs:
        if is_incidental(run):
            summary.skip(run, NOTHING_TO_ANSWER)
        else:
            kept.append(run)
    if not kept:
        summary.require_some()
    return kept


def _outermost(runs: Iterable[Run]) -> list[Run]:
    return sorted(join_calls(runs), key=lambda run: run.root.start_ns)


def _of_latest_process(store: Store) -> list[Run]:
    """Only a folder knows which process wrote a run, by the names of its files."""
    if not store.paths:
        raise ValueError(
            f"{store.name}: choose the runs for a script with a filter, such as --since"
        )
    files = [file for path in store.paths if path.is_dir() for file in path.glob("*.jsonl")]
    by_writer: dict[str, list[Path]] = {}
    for file in sorted(files, key=lambda file: file.stat().st_mtime_ns, reverse=True):
        if RUN_FILE.fullmatch(file.name):
            by_writer.setdefault(file.name.rpartition("-")[0], []).append(file)
    for written in by_writer.values():
        runs = _outermost(run for run in load(*sorted(written)) if REPLAY_TAG not in run.tags)
        # A run that has a caller only served another process.
        if any(run.caller is None and not is_incidental(run) for run in runs):
            return runs
    return _chosen(store, EVERY_RUN)


def _imported(name: str, options: Options) -> Callable[..., Any]:
    if ":" not in name:
        raise ValueError(f"--call takes MODULE:FUNCTION, such as app:answer, not {name!r}")
    sys.path.insert(0, str(Path.cwd()))
    guard = Guard(options.allow, (), lambda: False)
    try:
        guard.install()
        function: Callable[..., Any] = pkgutil.resolve_name(name.replace(".py:", ":"))
    except Exception as error:
        refused = f" (see --allow {next(iter(guard.refused))})" if guard.refused else ""
        raise ValueError(f"--call {name}: {type(error).__name__}: {error}{refused}") from None
    finally:
        guard.undo()
    if not callable(function):
        raise ValueError(f"--call {name}: is a {type(function).__name__}, not a function")
    return function


def _finished(result: Any, loop: asyncio.Runner) -> Any:
    """Awaits a coroutine, and reads a generator or a streamed response to its end."""
    if inspect.iscoroutine(result):
        return _finished(loop.run(_cancelling_the_rest(result), context=copy_context()), loop)
    result = getattr(result, "body_iterator", result)
    if inspect.isasyncgen(result):
        return _finished(_listed(result), loop)
    return list(result) if inspect.isgenerator(result) else result


async def _cancelling_the_rest(coroutine: Any) -> Any:
    """A task that one run leaves behind must not take the next run's answers."""
    before = asyncio.all_tasks()
    try:
        return await coroutine
    finally:
        if rest := asyncio.all_tasks() - before:
            _, rest = await asyncio.wait(rest, timeout=_BACKGROUND_SECONDS)
            for task in rest:
                task.cancel()
            await asyncio.sleep(0)


async def _listed(items: Any) -> list[Any]:
    return [item async for item in items]


def _join_all_but(threads: set[threading.Thread]) -> None:
    """As Python does at a script's end. A pool's workers end only after that."""
    for thread in set(threading.enumerate()) - threads:
        module = getattr(getattr(thread, "_target", thread), "__module__", None) or ""
        if not thread.daemon and not module.startswith(("concurrent.futures", "anyio")):
            thread.join()


def _note_raised(session: Session, error: BaseException) -> None:
    """An exception is news, unless a run shows it. A task's run ends with its last call."""
    results = session.results
    if not results:
        raise error
    if not any(each.differences or (each.run and each.run.root.failed) for each in results):
        text = f"raises {type(error).__name__}: {error}"
        original, run, found = results[-1]
        after = None if run is None else run.root
        found.append(Difference("error", original.root, after, text, first=True))


def _print_traceback(error: BaseException) -> None:
    traceback.print_exception(type(error), error, _own_frames(error))


def _own_frames(error: BaseException) -> TracebackType | None:
    """The traceback from where the program's code begins."""
    entry, ours = error.__traceback__, ("graphagent_", "runpy", "asyncio.")
    while entry is not None and entry.tb_frame.f_globals.get("__name__", "").startswith(ours):
        entry = entry.tb_next
    return entry
