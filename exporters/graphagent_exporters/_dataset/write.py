"""Writes a dataset in three passes: spool the runs, plan the splits, write the parts."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from graphagent import State
from graphagent_trace import Run, load, runs_of
from graphagent_trace._learning import warn_if_unused
from graphagent_trace._query import REPLAY_TAG
from graphagent_trace._store import database_runs, database_url, scheme_of

from .card import card
from .checksums import write_checksums
from .columns import columns, numeric_columns
from .examples import Moment
from .extras import require
from .folder import replacing
from .manifest import (
    CARD,
    FORMAT,
    MANIFEST,
    SPLITS,
    TABLES,
    UNSEEN,
    VERSION,
    Manifest,
    Scale,
    Split,
    part_path,
)
from .plan import Part, Plan, TooFewTraces, make_plan
from .spool import Filter, InDatabase, Recipe, Spooled, spool, spool_shard
from .tables import Sums, count_names, write_part
from .workers import Spread, cluster, here

MAX_VOCABULARY = 50_000
SKIP_REASONS = ("partial", "duplicate", "too_short", "filtered")
_SHARDS = 64

Source = Run | State | str | os.PathLike[str]


def write_dataset(
    runs: Iterable[Source] | Source,
    directory: str | os.PathLike[str],
    *,
    at_step: int | None = None,
    at_seconds: float | None = None,
    val: float = 0.15,
    test: float = 0.15,
    where: Filter | None = None,
    group_by: str | None = "session.id",
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Write runs as Parquet tables, split by time, and return what ``dataset.json`` holds.

    Args:
        runs: Runs, States, or what `load` takes. Partial runs are skipped and counted.
        directory: A new or empty folder, or a dataset to replace. It changes only on success.
        at_step: Keep of each run only what was known when its step of this number started.
        at_seconds: The same, for this long after its start. Labels are of the whole run.
        val: The share of the runs, just before those of ``test``, to validate on.
        test: The share of the runs, the latest, to test on.
        where: Keep only the runs for which this gives True. By default, all but replays.
        group_by: Runs with one value of this tag stay in one split, as those of a trace do.
        scheduler: The address of a Dask cluster that shares these folders. Its workers write
            the tables, and read those ``runs`` that are given as paths or URLs.

    Raises:
        ValueError: There are fewer than three groups, or the folder holds something else.
    """
    require("pyarrow", *([] if scheduler is None else ["distributed"]))
    recipe = Recipe(where or _is_no_replay, Moment(at_step, at_seconds), group_by)
    if not (val > 0 and test > 0 and val + test < 1):
        raise ValueError(f"val and test must be > 0 and add up to < 1, not {val} and {test}")
    with (
        replacing(Path(directory)) as (folder, scratch),
        nullcontext(here) if scheduler is None else cluster(scheduler, scratch) as spread,
    ):
        paths: list[Path] = []
        databases: list[InDatabase] = []
        spools = [spool(_runs_among(runs, paths, databases), scratch, recipe)]
        shards = [(number, _SHARDS) for number in range(_SHARDS)]
        if paths and scheduler is None:
            spools.append(spool(load(*paths), scratch, recipe))
        elif paths:
            read = partial(load, *(path.absolute() for path in paths))
            spools += spread(spool_shard, shards, read, scratch, recipe)
        for each in databases:
            read = partial(database_runs, each.url, each.query)
            if scheduler is None or scheme_of(each.url) == "chdb":  # which serves one process
                spools.append(spool(read(), scratch, recipe))
            else:
                spools += spread(spool_shard, shards, read, scratch, recipe)
            spools[-1].skipped["filtered"] += each.left_out
        plan, skipped = _plan(spools, paths, val, test, group_by)

        vocabulary = _vocabulary(plan.parts, scratch, spread)
        slots = {name: slot for slot, name in enumerate(vocabulary) if slot}
        sums: dict[str, list[dict[str, Sums]]] = {split: [] for split in SPLITS}
        waits = dict.fromkeys(SPLITS, 0)
        written = spread(write_part, plan.parts, scratch, folder, slots)
        parts = list(zip(plan.parts, written, strict=True))
        for part, done in parts:
            sums[part.split].append(done.sums)
            waits[part.split] += done.waits
        for table in TABLES:
            files = (
                (part_path(folder, table, part.split, part.number), done.checksums[table])
                for part, done in parts
            )
            write_checksums(folder / table, files)
        manifest = Manifest(
            FORMAT,
            VERSION,
            at_step,
            None if at_seconds is None else float(at_seconds),  # numpy's floats are no JSON
            splits={split: _summarise(split, plan.parts, sums[split]) for split in SPLITS},
            skipped=skipped,
            early_runs=plan.early_runs,
            columns=columns(),
            scaling={table: _scaling(table, sums["train"]) for table in numeric_columns()},
            vocabulary=vocabulary,
            group_by=group_by,
            waits=waits,
        )
        manifest.checksum = manifest.true_checksum()
        (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        (folder / CARD).write_text(card(manifest), "utf-8", newline="\n")
    summary: dict[str, Any] = msgspec.to_builtins(manifest)
    return summary


def _is_no_replay(run: Run) -> bool:
    return REPLAY_TAG not in run.tags


def _runs_among(
    sources: Iterable[Source] | Source, paths: list[Path], databases: list[InDatabase]
) -> Iterator[Run]:
    """Yields the runs that are in memory, and sets the rest aside. Paths are read as one."""
    for source in [sources] if isinstance(sources, Run | State | str | os.PathLike) else sources:
        if isinstance(source, Run):
            yield source
        elif isinstance(source, State):
            yield from runs_of(source)
        elif isinstance(source, InDatabase):
            databases.append(source)
        elif isinstance(source, str) and database_url(source):
            databases.append(InDatabase(source))
        elif isinstance(source, str | os.PathLike):
            paths.append(Path(source))
        else:
            raise TypeError(f"expected runs, States or paths, not {type(source).__name__}")


def _plan(
    spools: list[Spooled], paths: list[Path], val: float, test: float, group_by: str | None
) -> tuple[Plan, dict[str, int]]:
    """Empties ``spools``, since the index is the one thing that grows with the runs."""
    for message in dict.fromkeys(message for spooled in spools for message in spooled.warnings):
        warnings.warn(message, stacklevel=3)
    skipped = {why: sum(spooled.skipped[why] for spooled in spools) for why in SKIP_REASONS}
    index = np.concatenate([spools.pop().entries for _ in range(len(spools))])
    is_grouped = bool(index["group"].any())
    try:
        plan = make_plan(index, val, test)
    except TooFewTraces as error:
        problem = f"too few runs to split: train, val and test need 3 trace ids, not {error}"
        if is_grouped:
            problem += f", where those that share the tag {group_by!r} count as one"
        if not len(index) and not any(skipped.values()):
            problem = "holds no runs" if paths else "no runs to write"
        reasons = ", ".join(f"{count:,} {why}" for why, count in skipped.items() if count)
        named = f"{', '.join(map(str, paths))}: " if paths else ""
        raise ValueError(named + problem + (f" (skipped: {reasons})" if reasons else "")) from None
    warn_if_unused(group_by, is_grouped)
    return plan, skipped | {"duplicate": plan.duplicates}


def _vocabulary(parts: list[Part], scratch: Path, spread: Spread) -> list[str]:
    counts: Counter[str] = Counter()
    for names in spread(count_names, [part for part in parts if part.split == "train"], scratch):
        counts.update(names)
        if len(counts) > 4 * MAX_VOCABULARY:  # as when names hold ids; memory must not follow
            counts = Counter(dict(counts.most_common(2 * MAX_VOCABULARY)))
    return [UNSEEN, *sorted(name for name, _ in counts.most_common(MAX_VOCABULARY))]


def _summarise(split: str, parts: list[Part], sums: list[dict[str, Sums]]) -> Split:
    starts = [part.entries["start_ns"] for part in parts if part.split == split]
    steps, edges = (sum(part[table].rows for part in sums) for table in ("steps", "edges"))
    runs = sum(map(len, starts))
    return Split(runs, steps, edges, len(starts), int(starts[0][0]), int(starts[-1][-1]))


def _scaling(table: str, sums: list[dict[str, Sums]]) -> dict[str, Scale]:
    """Standardises logarithms. The other columns lie between 0 and 1 as they are."""
    rows = sum(part[table].rows for part in sums) or 1
    means = np.sum([part[table].values for part in sums], axis=0) / rows
    variances = np.sum([part[table].squares for part in sums], axis=0) / rows - means**2
    return {
        # A column that is constant in train has only rounding error to divide by.
        name: Scale(float(mean), float(variance**0.5) if variance > 1e-8 else 1.0)
        for name, mean, variance in zip(numeric_columns()[table], means, variances, strict=True)
        if name.partition("_")[2].startswith("log_")
    }
