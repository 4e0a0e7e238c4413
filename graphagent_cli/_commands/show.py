"""``graphagent show``"""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from .._sources import reads_runs
from .._terminal import console, json_option, print_json, print_lines, printable

if TYPE_CHECKING:
    from graphagent_trace import Run
    from graphagent_trace._query import Query
    from graphagent_trace._store import Store

MOST_RUNS_NAMED = 10
_MOST_PASSED_OVER = 200
_LONGEST_PAUSE_NS = 60 * 10**9  # between the runs that one task falls into


@click.command("show")
@reads_runs
@click.option("--all", "everything", is_flag=True, help="Leave out no step, log or attribute.")
@click.option("--step", "step_id", metavar="ID", type=int, help="Show this one step, whole.")
@json_option
def command(
    store: Store, query: Query, everything: bool, step_id: int | None, as_json: bool
) -> None:
    """Draw a run, with its conversation and advice: the latest, unless one is chosen.

    A step's slack is how much longer it could have taken without delaying the run.
    """
    from graphagent_trace import messages, origins
    from graphagent_trace._analysis import RunView
    from graphagent_trace._store import joined_run

    from .._show.as_json import run_as_json, step_as_json
    from .._show.one_step import step_page
    from .._show.page import page

    latest = store.latest(query)
    chosen = _work_just_before(store, query, latest) or latest
    view = RunView(joined_run(store, chosen))
    run = view.run
    step = None if step_id is None else view.steps.get(step_id)
    if step is None and step_id is not None:
        raise ValueError(f"run {run.id} has no step {step_id}; its last is {run.steps[-1].id}")
    others = _other_runs_of_the_trace(store, query, run)
    if chosen is not latest:
        others = ["", "Later runs hold no model call or tool; `graphagent list` names them."]
    if not as_json:
        width = console().width
        lines = page(view, width, everything) if step is None else step_page(view, step, width)
        print_lines((*lines, *others))
        return
    if step is None:
        print_json(run_as_json(view))
    else:
        found = {
            pointer: origin and {"step": origin.step.id, "message": origin.message}
            for pointer, origin in origins(run, step).items()
        }
        print_json(step_as_json(view, step) | {"messages": messages(step), "origins": found})
    for line in filter(None, others):
        click.echo(line, err=True)


def _work_just_before(store: Store, query: Query, latest: Run) -> Run | None:
    """With no filter, an agent's work is preferred to the stray spans that followed it."""
    from graphagent_trace._analysis import is_incidental
    from graphagent_trace._query import EVERY_RUN

    if query != EVERY_RUN or latest.failed or not is_incidental(latest):
        return None
    if not all(path.is_dir() for path in store.paths):  # a pipe can be read only once
        return None
    if store.called_by([latest]):
        return None
    query = replace(query, outermost=True)
    with warnings.catch_warnings(action="ignore"):  # the first reading has given them
        recent = store.summaries(query, limit=_MOST_PASSED_OVER)
        runs = store.runs(replace(query, since_ns=recent[-1].start_ns)) if recent else ()
        wanted = (run for run in runs if run.failed or not is_incidental(run))
        run = max(wanted, key=lambda run: (run.root.start_ns, run.id), default=None)
    if run is None:
        return None
    end_ns = max(step.end_ns or step.start_ns for step in run.steps)
    return run if latest.root.start_ns - end_ns < _LONGEST_PAUSE_NS else None


def _other_runs_of_the_trace(store: Store, query: Query, shown: Run) -> list[str]:
    from graphagent_trace._model import CALLED_RUN

    if query.trace_id is None:
        return []
    seen = {shown.id, *(str(step.attributes.get(CALLED_RUN)) for step in shown.steps)}
    with warnings.catch_warnings(action="ignore"):  # the first reading has given them
        others = [summary for summary in store.summaries(query) if summary.run not in seen]
    if not others:
        return []
    heading = f"This is the latest of {len(others) + 1:,} runs of the trace. For another, add:"
    named = [
        f"  --run {each.run}  ({each.name}, {each.status})" for each in others[:MOST_RUNS_NAMED]
    ]
    return ["", heading, *map(printable, named)]
