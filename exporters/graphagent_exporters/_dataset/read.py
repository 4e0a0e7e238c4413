"""A dataset's split as PyTorch Geometric graphs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from graphagent import State
from graphagent_trace import Run, to_edge_list

from .extras import require
from .manifest import PREFIXES, SPLITS, read_manifest

try:
    from torch_geometric.data import Data, Dataset
except ModuleNotFoundError:  # the name can be imported without the extra; using it says so
    if not TYPE_CHECKING:
        Dataset = object

_OUTCOMES = ("failed", "duration", "remaining")
_TAG = "tag:"


class TraceDataset(Dataset):  # type: ignore[misc]
    """One split of what `write_dataset` wrote, held in memory: a graph per run, oldest first.

    A graph has ``x``, ``edge_index`` and ``edge_attr`` as in `to_edge_list` but scaled,
    ``node_id`` (each step's place in ``vocabulary``), ``run_id``, ``trace_id`` and the label ``y``.

    Args:
        label: ``"failed"``, ``"duration"``, ``"remaining"``, ``"tag:KEY"`` or None. Runs that
            lack the tag are left out. If train's values of it are not all numbers, ``y`` is a
            place in ``classes``.
        features: ``"all"`` adds how and when steps ended. For whole runs that gives failure and
            duration away, and is refused with those labels.

    Attributes:
        vocabulary: The node names of train, after slot 0 for any other.
        classes: The same for the values of a tag, as text; None for other labels.
        x_columns: The names of the columns of ``x``; likewise ``edge_columns``.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        split: str = "train",
        *,
        label: str | None = "failed",
        features: Literal["all", "structure"] = "structure",
        transform: Any = None,
    ) -> None:
        require("torch", "torch_geometric", "pyarrow")
        super().__init__(transform=transform)
        self._directory = Path(directory)
        self._manifest = read_manifest(self._directory)
        self._check(split, label, features)
        self.vocabulary = self._manifest.vocabulary
        self._slots = {name: slot for slot, name in enumerate(self.vocabulary) if slot}
        self.classes: list[str] | None = None

        prefixes = PREFIXES["feature"] if features == "structure" else tuple(PREFIXES.values())
        self._stored = {
            table: [name for name in self._manifest.columns[table] if name.startswith(prefixes)]
            for table in ("steps", "edges")
        }
        self.x_columns, self.edge_columns = (
            tuple(name.partition("_")[2] for name in names) for names in self._stored.values()
        )
        self._x = self._scale("steps", self._read("steps", split, *self._stored["steps"]))
        self._edge_attr = self._scale("edges", self._read("edges", split, *self._stored["edges"]))
        self._node_ids = self._read("steps", split, "node_id")[:, 0]
        if self._node_ids.max(initial=0) >= len(self.vocabulary):
            raise ValueError(f"{self._directory}: the vocabulary lacks names that steps have")
        self._edge_index = self._read("edges", split, "source", "target").T
        self._ids = self._read("runs", split, "run_id", "trace_id")
        sizes = self._read("runs", split, "steps", "edges")
        self._offsets = np.concatenate([[[0, 0]], sizes.cumsum(axis=0)])

        self._rows = np.arange(len(sizes))
        self._y: NDArray[Any] | None = None
        if label in _OUTCOMES:
            self._y = self._read("labels", split, label)[:, 0].astype(np.float32)
        elif label is not None:
            self._label_by_tag(split, label.removeprefix(_TAG))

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
            **({} if self._y is None else {"y": self._y[[idx]]}),
        )
        graph.run_id, graph.trace_id = self._ids[row]
        return graph

    def encode(self, run: Run | State) -> Data:
        """Any run, a live one too, with this dataset's columns, scaling and vocabulary."""
        graph = to_edge_list(run)
        x = graph.x[:, [graph.x_columns.index(name) for name in self.x_columns]]
        edge_attr = graph.edge_attr[:, [graph.edge_columns.index(n) for n in self.edge_columns]]
        return _graph(
            x=self._scale("steps", x),
            edge_index=graph.edge_index,
            edge_attr=self._scale("edges", edge_attr),
            node_id=np.array([self._slots.get(name, 0) for name in graph.nodes], np.int64),
        )

    def _check(self, split: str, label: str | None, features: str) -> None:
        if split not in SPLITS:
            raise ValueError(f"split must be 'train', 'val' or 'test', not {split!r}")
        if features not in ("all", "structure"):
            raise ValueError(f"features must be 'all' or 'structure', not {features!r}")
        if not (label is None or label in _OUTCOMES or str(label).startswith(_TAG)):
            known = ", ".join(map(repr, (*_OUTCOMES, f"{_TAG}KEY")))
            raise ValueError(f"label must be {known} or None, not {label!r}")
        if self._manifest.holds_prefixes:
            return
        advice = "write the dataset with at_step or at_seconds"
        if label == "remaining":
            raise ValueError(f"{self._directory}: whole runs have no time remaining; {advice}")
        if features == "all" and label in _OUTCOMES:
            raise ValueError(
                f"{self._directory}: in whole runs, features='all' gives away the label {label!r}; "
                f"use label=None or a tag, or {advice}"
            )

    def _read(self, table: str, split: str, *names: str) -> NDArray[Any]:
        """Columns of one type, side by side."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        blocks = []
        for path in self._manifest.parts(self._directory, table, split):
            with path.open("rb") as file:
                try:
                    part = pq.ParquetFile(file).read(list(names), use_threads=False)
                    blocks.append(np.column_stack([part[name].to_numpy() for name in names]))
                except (pa.ArrowException, OSError, KeyError) as error:
                    raise ValueError(f"{path}: damaged: {error}") from None
        matrix = np.concatenate(blocks)
        rows = getattr(self._manifest.splits[split], "runs" if table == "labels" else table)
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

    def _tag_values(self, split: str, key: str) -> dict[int, Any]:
        tags = map(msgspec.json.decode, self._read("labels", split, "tags")[:, 0])
        return {row: tag[key] for row, tag in enumerate(tags) if tag.get(key) is not None}

    def _label_by_tag(self, split: str, key: str) -> None:
        values, in_train = self._tag_values(split, key), self._tag_values("train", key).values()
        if not in_train:
            raise ValueError(f"{self._directory}: no run of train has the tag {key!r}")
        self._rows = np.array(list(values), np.int64)
        if not all(isinstance(value, int | float) for value in in_train):
            self.classes = [self.vocabulary[0], *sorted(set(map(str, in_train)))]
            slots = {name: slot for slot, name in enumerate(self.classes)}
            self._y = np.array([slots.get(str(value), 0) for value in values.values()], np.int64)
        elif odd := [value for value in values.values() if not isinstance(value, int | float)]:
            problem = f"the tag {key!r} is a number in train, but {odd[0]!r} in {split}"
            raise ValueError(f"{self._directory}: {problem}")
        else:
            self._y = np.array(list(values.values()), np.float32)


def _graph(**arrays: NDArray[Any]) -> Data:
    import torch

    # Copies, so that a transform that works in place leaves the dataset alone.
    tensors = {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
    return Data(**tensors, num_nodes=len(arrays["x"]))
