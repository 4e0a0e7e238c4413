"""A dataset's split as PyTorch Geometric graphs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from graphagent import State
from graphagent_trace import Run, to_edge_list
from graphagent_trace._model import as_run
from graphagent_trace._views import WAIT_KINDS

from .checksums import verify
from .examples import bare_run
from .extras import require
from .manifest import PREFIXES, SPLITS, UNSEEN, read_manifest

try:
    from torch_geometric.data import Data, Dataset
except ModuleNotFoundError:  # the name can be imported without the extra; using it says so
    if not TYPE_CHECKING:
        Dataset = object

_OUTCOMES = ("failed", "duration", "remaining")
_NAMED = ("tag:", "score:")


class TraceDataset(Dataset):  # type: ignore[misc]
    """One split of what `write_dataset` wrote, held in memory: a graph per run, oldest first.

    A graph has ``x``, ``edge_index`` and ``edge_attr`` as in `to_edge_list` but scaled,
    ``node_id`` (each step's place in ``vocabulary``), ``model_id`` (its model's place in
    ``models``), ``run_id``, ``trace_id`` and the label ``y``.

    Args:
        label: ``"failed"``, ``"duration"``, ``"remaining"``, ``"tag:KEY"``, ``"score:NAME"``
            or None. Runs that lack the tag or score are left out. If train's values of it are
            not all numbers, ``y`` is a place in ``classes``.
        features: ``"all"`` adds how and when steps ended. For whole runs that gives failure and
            duration away, and is refused with those labels.
        waits: Adds an edge for each wait, as `to_edge_list` does.

    Attributes:
        vocabulary: The node names of train, after slot 0 for any other.
        models: The same for the names of models. Slot 0 is also for a step with none.
        classes: The same for the values of a tag or score, as text; None for other labels.
        x_columns: The names of the columns of ``x``; likewise ``edge_columns``.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        split: str = "train",
        *,
        label: str | None = "failed",
        features: Literal["all", "structure"] = "structure",
        waits: bool = False,
        transform: Any = None,
    ) -> None:
        require("torch", "torch_geometric", "pyarrow")
        super().__init__(transform=transform)
        self._directory = Path(directory)
        self._manifest = read_manifest(self._directory)
        self._verified: set[tuple[str, str]] = set()
        self._check(split, label, features, waits)
        self._features, self._waits = features, waits
        self.vocabulary = self._manifest.vocabulary
        self._slots = {name: slot for slot, name in enumerate(self.vocabulary) if slot}
        self.classes: list[str] | None = None

        prefixes = PREFIXES["feature"] if features == "structure" else tuple(PREFIXES.values())
        self._stored = {
            table: [name for name in self._manifest.columns[table] if name.startswith(prefixes)]
            for table in ("steps", "edges")
        }
        self._x = self._scale("steps", self._read("steps", split, *self._stored["steps"]))
        self._edge_attr = self._read("edges", split, *self._stored["edges"])
        self._node_ids = self._read("steps", split, "node_id")[:, 0]
        if self._node_ids.max(initial=0) >= len(self.vocabulary):
            raise ValueError(f"{self._directory}: the vocabulary lacks names that steps have")
        self.models = [UNSEEN, *sorted(set(filter(None, self._model_names("train"))))]
        self._model_ids = _places(self._model_names(split), self.models)
        self._edge_index = self._read("edges", split, "source", "target").T
        self._ids = self._read("runs", split, "run_id", "trace_id")
        sizes = self._read("runs", split, "steps", "edges")
        if waits:
            sizes[:, 1] += self._add_waits(split, sizes[:, 1])
        self._scale("edges", self._edge_attr)
        self.x_columns, self.edge_columns = (
            tuple(name.partition("_")[2] for name in names) for names in self._stored.values()
        )
        self._offsets = np.concatenate([[[0, 0]], sizes.cumsum(axis=0)])

        self._rows = np.arange(len(sizes))
        self._y: NDArray[Any] | None = None
        if label in _OUTCOMES:
            self._y = self._read("labels", split, label)[:, 0].astype(np.float32)
        elif label is not None:
            self._label_by(split, *label.split(":", 1))

    def len(self) -> int:
        return self._rows.size

    def get(self, idx: int) -> Data:
        row = self._rows[idx]
        steps, edges = (slice(*span) for span in self._offsets[row : row + 2].T)
        graph = _graph(
            x=self._x[steps],
            edge_index=self._edge_index[:, edges],
            edge_attr=self._edge_attr[edges],
            node_id=self._node_ids[steps],
            model_id=self._model_ids[steps],
            **({} if self._y is None else {"y": self._y[[idx]]}),
        )
        graph.run_id, graph.trace_id = self._ids[row]
        return graph

    def encode(self, run: Run | State) -> Data:
        """Any run, a live one too, with this dataset's columns, scaling and vocabulary."""
        run = bare_run(as_run(run))
        graph = to_edge_list(run, self._features, waits=self._waits)
        models = {step.id: step.attributes.get("model") for step in run.steps}
        x = graph.x[:, [graph.x_columns.index(name) for name in self.x_columns]]
        edge_attr = graph.edge_attr[:, [graph.edge_columns.index(n) for n in self.edge_columns]]
        return _graph(
            x=self._scale("steps", x),
            edge_index=graph.edge_index,
            edge_attr=self._scale("edges", edge_attr),
            node_id=np.array([self._slots.get(name, 0) for name in graph.nodes], np.int64),
            model_id=_places(map(models.get, graph.step_ids.tolist()), self.models),
        )

    def _check(self, split: str, label: str | None, features: str, waits: bool) -> None:
        if split not in SPLITS:
            raise ValueError(f"split must be 'train', 'val' or 'test', not {split!r}")
        if features not in ("all", "structure"):
            raise ValueError(f"features must be 'all' or 'structure', not {features!r}")
        if not (label is None or label in _OUTCOMES or str(label).startswith(_NAMED)):
            known = ", ".join(map(repr, (*_OUTCOMES, "tag:KEY", "score:NAME")))
            raise ValueError(f"label must be {known} or None, not {label!r}")
        if self._manifest.version == 1 and (waits or str(label).startswith("score:")):
            raise ValueError(
                f"{self._directory}: a dataset of version 1 has no scores or waits; write it again"
            )
        if self._manifest.holds_prefixes:
            return
        advice = "write the dataset with at_step or at_seconds"
        if label == "remaining":
            raise ValueError(f"{self._directory}: whole runs have no time remaining; {advice}")
        if features == "all" and label in _OUTCOMES:
            raise ValueError(
                f"{self._directory}: in whole runs, features='all' gives away the label {label!r}; "
                f"use label=None, a tag or a score, or {advice}"
            )

    def _read(self, table: str, split: str, *names: str) -> NDArray[Any]:
        """Columns of one type, side by side."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        paths = self._manifest.parts(self._directory, table, split)
        if self._manifest.version > 1 and (table, split) not in self._verified:
            verify(self._directory / table, paths)
            self._verified.add((table, split))
        blocks = []
        for path in paths:
            with path.open("rb") as file:
                try:
                    part = pq.ParquetFile(file).read(list(names), use_threads=False)
                    blocks.append(np.column_stack([part[name].to_numpy() for name in names]))
                except (pa.ArrowException, OSError, KeyError) as error:
                    raise ValueError(f"{path}: damaged: {error}") from None
        matrix = np.concatenate(blocks)
        rows = self._manifest.rows(table, split)
        if len(matrix) != rows:
            place = self._directory / table
            raise ValueError(f"{place}: {split} has {len(matrix):,} rows, but had {rows:,}")
        return matrix

    def _scale(self, table: str, matrix: NDArray[np.float32]) -> NDArray[np.float32]:
        for name, column in zip(self._stored[table], matrix.T, strict=True):
            if scale := self._manifest.scaling[table].get(name):
                column -= scale.mean
                column /= scale.std
        return matrix

    def _model_names(self, split: str) -> Iterable[str | None]:
        if self._manifest.version == 1:
            return [None] * self._manifest.rows("steps", split)
        return self._read("steps", split, "model")[:, 0]

    def _add_waits(self, split: str, edge_counts: NDArray[np.int64]) -> NDArray[np.intp]:
        """Puts each run's waits after its edges, and returns how many each run has."""

        def of_waits(*names: str) -> NDArray[Any]:
            return self._read("waits", split, *names)

        kept = of_waits("before_start")[:, 0] | (self._features == "all")
        runs = of_waits("run")[kept, 0] - self._read("runs", split, "run")[0, 0]
        reasons = of_waits("reason")[kept, 0]
        waits = {f"{PREFIXES['feature']}kind_{kind}": reasons == kind for kind in WAIT_KINDS}
        edges = dict(zip(self._stored["edges"], self._edge_attr.T, strict=True))
        times = [name for name in edges if name in self._manifest.columns["waits"]]
        names = [*(name for name in edges if name not in times), *waits, *times]
        waits |= {name: of_waits(name)[kept, 0] for name in times}

        blocks = [
            np.column_stack([columns.get(name, np.zeros(count, np.float32)) for name in names])
            for columns, count in ((edges, len(self._edge_attr)), (waits, len(runs)))
        ]
        owners = np.concatenate([np.repeat(np.arange(len(edge_counts)), edge_counts), runs])
        order = np.argsort(owners, kind="stable")
        ends = of_waits("source", "target")[kept].T
        self._edge_index = np.concatenate([self._edge_index, ends], axis=1)[:, order]
        self._edge_attr = np.concatenate(blocks)[order]
        self._stored["edges"] = names
        return np.bincount(runs, minlength=len(edge_counts))

    def _values(self, split: str, kind: str, key: str) -> dict[int, Any]:
        """The tag's or the score's value in each run that has it."""
        rows = map(msgspec.json.decode, self._read("labels", split, f"{kind}s")[:, 0])
        return {at: row[key] for at, row in enumerate(rows) if row.get(key) is not None}

    def _label_by(self, split: str, kind: str, key: str) -> None:
        values, in_train = self._values(split, kind, key), self._values("train", kind, key).values()
        if not in_train:
            raise ValueError(f"{self._directory}: no run of train has the {kind} {key!r}")
        self._rows = np.array(list(values), np.int64)
        if not all(isinstance(value, int | float) for value in in_train):
            self.classes = [self.vocabulary[0], *sorted(set(map(str, in_train)))]
            self._y = _places(map(str, values.values()), self.classes)
        elif odd := [value for value in values.values() if not isinstance(value, int | float)]:
            problem = f"the {kind} {key!r} is a number in train, but {odd[0]!r} in {split}"
            raise ValueError(f"{self._directory}: {problem}")
        else:
            self._y = np.array(list(values.values()), np.float32)


def _places(names: Iterable[str | None], known: list[str]) -> NDArray[np.int64]:
    slots: dict[str | None, int] = {name: slot for slot, name in enumerate(known)}
    return np.array([slots.get(name, 0) for name in names], np.int64)


def _graph(**arrays: NDArray[Any]) -> Data:
    import torch

    # Copies, so that a transform that works in place leaves the dataset alone.
    tensors = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
    return Data(**tensors, num_nodes=len(arrays["x"]))
