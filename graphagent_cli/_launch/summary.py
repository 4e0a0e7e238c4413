"""An observer that sums up a program's runs in a few lines, and in bounded memory."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from graphagent._adapting import MIRRORS_SPAN, TOOL_INFERRED, UNWIRED_ACTION
from graphagent_trace._adapters import REMEDIES, unread
from graphagent_trace._model import counted, format_duration
from graphagent_trace._schema import is_model_or_tool

MOST_PROBLEMS = 5
WHAT_WE_TRACE = (
    "we trace LangGraph and LangChain, the OpenAI Agents SDK, pydantic-ai, LlamaIndex workflows,",
    "PocketFlow, GraphAgent flows, model calls over HTTP, and OpenTelemetry spans",
)


def _add(texts: list[str], text: str) -> None:
    """Keeps one more than are shown, so that we know when there are more."""
    if len(texts) <= MOST_PROBLEMS and text not in texts:
        texts.append(text)


class Summary:
    def __init__(self, has_runtime: bool) -> None:
        self.started = self.ended = self.failed = self.steps = self.other_problems = 0
        self.latest: Mapping[str, Any] = {}
        self.problems: Counter[str] = Counter()
        self.has_children = False
        self._has_runtime = has_runtime
        self._inferred_tools: list[str] = []
        self._about_children: list[str] = []
        self._passed_on: deque[tuple[object, ...]] = deque(maxlen=64)
        self._has_calls: dict[str, bool] = {}  # for each open run that a span began
        self._runs_of_spans: Counter[bool] = Counter()  # by whether they had calls

    def note_child(self) -> None:
        self.has_children = True

    def note_untraced(self, child: str, remedy: str) -> None:
        _add(self._about_children, f"the Python child {child[:80]} was not traced: {remedy}")

    def note_other_python(self, child: str) -> None:
        text = f"{child[:80]} ran on another Python, which needs graphagent installed to be traced"
        _add(self._about_children, text)

    def on_start(self, state: object, metadata: Mapping[str, Any]) -> None:
        self.steps += 1
        if metadata["parent"] is None:
            self.started += 1
            if MIRRORS_SPAN in metadata:
                self._has_calls[metadata["run"]] = False

    def on_entry(self, state: object, entry: tuple[float, str, Mapping[str, Any]]) -> None:
        step = entry[2]
        if step["kind"] == "log":
            return
        failed = step["status"] in ("ERR", "TIMEOUT")
        if self._has_calls.get(step["run"]) is False:
            self._has_calls[step["run"]] = is_model_or_tool(step.get("attributes", {}))
        if step["parent"] is None:
            if (has_calls := self._has_calls.pop(step["run"], None)) is not None:
                self._runs_of_spans[has_calls] += 1
            self.ended += 1
            self.failed += failed or (step["status"] == "OK" and step["result"] is False)
            self.latest = step
        if failed:
            cause = step["error"]["type"] if "error" in step else step["status"]
            if (step["run"], step["id"], cause) not in tuple(self._passed_on):
                self._note(f"{step['node']} failed with {cause}")
            self._passed_on.append((step["run"], step["parent"], cause))
        if TOOL_INFERRED in step.get("attributes", ()):
            _add(self._inferred_tools, step["node"][:80])
        if UNWIRED_ACTION in step.get("attributes", ()):
            action = step["attributes"][UNWIRED_ACTION]
            self._note(f"{step['node']} ended on the unwired action {action!r}")

    def _note(self, problem: str) -> None:
        if problem in self.problems or len(self.problems) < MOST_PROBLEMS:
            self.problems[problem] += 1
        else:
            self.other_problems += 1

    def lines(self) -> list[str]:
        lines = self._about_runs()
        if self.has_children:
            lines.append("child processes record their own runs, in the same journal")
        elif not self.started and not self._about_children:
            lines.extend(WHAT_WE_TRACE)
        lines += self._about_children[:MOST_PROBLEMS]
        if (without := self._runs_of_spans[False]) > self._runs_of_spans[True] > 0:
            lines.append(
                f"{without:,} runs are spans with no model call or tool; if they are parts of a "
                "task, put @step on the function that runs it, and it will be one run"
            )
        if tools := self._inferred_tools:
            names = ", ".join(tools[:MOST_PROBLEMS]) + " and more" * (len(tools) > MOST_PROBLEMS)
            remedy = 'put @step("NAME", operation="tool") on their functions'
            lines.append(
                f"these tools' times were inferred from the conversation: {names}; to measure "
                f"them, {remedy if self._has_runtime else 'leave out --no-runtime, or ' + remedy}"
            )
        for (host, reason), count in unread.most_common(MOST_PROBLEMS):
            calls = f"at least {counted(count, 'call')} to {host} {reason}"
            lines.append(f"tokens and cost leave out {calls}: {REMEDIES[reason]}")
        return lines

    def _about_runs(self) -> list[str]:
        if not self.started:
            return ["nothing was recorded in this process"]
        runs = counted(self.started, "run")
        if self.started == self.ended == 1:
            runs += f" of {self.latest['node']} in {format_duration(self.latest['duration'])}"
        outcomes = {"failed": self.failed, "unfinished": self.started - self.ended}
        runs += "".join(f" ({count:,} {outcome})" for outcome, count in outcomes.items() if count)
        lines = [f"{runs}, {counted(self.steps, 'step')}"]
        for problem, count in self.problems.most_common():
            lines.append(problem[:200] + (f" ({count:,} times)" if count > 1 else ""))
        if self.other_problems:
            lines.append(f"and {self.other_problems:,} more")
        return lines
