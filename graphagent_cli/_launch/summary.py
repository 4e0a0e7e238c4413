"""An observer that sums up a program's runs in a few lines, and in bounded memory."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from .._terminal import duration
from .._words import counted

MOST_PROBLEMS = 5


class Summary:
    def __init__(self) -> None:
        self.started = self.ended = self.failed = self.steps = self.other_problems = 0
        self.latest: Mapping[str, Any] = {}
        self.problems: Counter[str] = Counter()

    def on_start(self, state: object, metadata: Mapping[str, Any]) -> None:
        self.steps += 1
        if metadata["parent"] is None:
            self.started += 1

    def on_entry(self, state: object, entry: tuple[float, str, Mapping[str, Any]]) -> None:
        step = entry[2]
        if step["kind"] == "log":
            return
        failed = step["status"] in ("ERR", "TIMEOUT")
        if step["parent"] is None:
            self.ended += 1
            self.failed += failed or step["result"] is False
            self.latest = step
        if failed and step["kind"] != "flow":  # a flow only passes on its node's error
            cause = step["error"]["type"] if "error" in step else step["status"]
            self._note(f"{step['node']} failed with {cause}")
        if "unwired_action" in step.get("attributes", ()):
            action = step["attributes"]["unwired_action"]
            self._note(f"{step['node']} ended on the unwired action {action!r}")

    def _note(self, problem: str) -> None:
        if problem in self.problems or len(self.problems) < MOST_PROBLEMS:
            self.problems[problem] += 1
        else:
            self.other_problems += 1

    def lines(self) -> list[str]:
        if not self.started:
            return ["no flow ran in this process"]
        runs = counted(self.started, "run")
        if self.started == self.ended == 1:
            runs += f" of {self.latest['node']} in {duration(self.latest['duration'])}"
        outcomes = {"failed": self.failed, "unfinished": self.started - self.ended}
        runs += "".join(f" ({count:,} {outcome})" for outcome, count in outcomes.items() if count)
        lines = [f"{runs}, {counted(self.steps, 'step')}"]
        for problem, count in self.problems.most_common():
            lines.append(problem[:200] + (f" ({count:,} times)" if count > 1 else ""))
        if self.other_problems:
            lines.append(f"and {self.other_problems:,} more")
        return lines
