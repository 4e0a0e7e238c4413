"""The steps that every framework has: its outermost one, and its tool calls."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from graphagent._adapting import SESSION_ID, RunningStep, current_step

from ..._schema.genai import OPERATION, TOOL_CALL_ID, TOOL_NAME, conventional_attributes
from .setup import Setup


def begin_outermost(
    setup: Setup, framework: str, name: str, *, caller: Any = None, is_agent: bool = False
) -> RunningStep:
    """One run of a graph, agent or workflow. As a stream, it may outlast the step around it."""
    step = setup.begin(name, kind="flow", caller=caller, outlasts=True)
    if caller is not None and caller["run"] != step.run.id:
        # The program may have opened the run, as for a request, before we knew that it resumes.
        step.run.root.fields.setdefault("caller", caller)
    describe(step, {"framework": framework, OPERATION: "invoke_agent" if is_agent else None})
    return step


def begin_tool(setup: Setup, name: str, call_id: str | None = None, **options: Any) -> RunningStep:
    step = setup.begin(name, **options)
    describe(step, {OPERATION: "execute_tool", TOOL_NAME: name, TOOL_CALL_ID: call_id})
    return step


def describe(step: RunningStep, attributes: dict[str, Any]) -> None:
    """Annotate with the values that are not None, and with usage under the conventions' names."""
    step.annotate(conventional_attributes(attributes))


def tag_session(step: RunningStep, session: object) -> None:
    if session is not None:
        step.tag({SESSION_ID: str(session)})


@dataclass
class _Turn:
    leader: tuple[int, ...] = ()
    tools: list[int] = field(default_factory=list)


class AgentLoops:
    """The order in an agent's loop, for runs that the runtime does not watch.

    Tools follow the step that asked for them, and the loop's next step follows them all.
    """

    def __init__(self) -> None:
        self._turns: WeakKeyDictionary[RunningStep, _Turn] = WeakKeyDictionary()

    def add(self, step: RunningStep) -> RunningStep:
        """Says that this step's children take turns so."""
        if step.run.watcher is None:
            self._turns[step] = _Turn()
        return step

    def begin(self, begin: Callable[..., RunningStep], *args: Any, **options: Any) -> RunningStep:
        parent = options["parent"] if "parent" in options else current_step()
        if parent is None or (turn := self._turns.get(parent)) is None:
            return begin(*args, **options)
        if begin is begin_tool:
            step = begin(*args, after=turn.leader, **options)
            turn.tools.append(step.id)
        else:
            step = begin(*args, **{"after": tuple(turn.tools) or turn.leader, **options})
            self._turns[parent] = _Turn((step.id,))
        return step


class Interrupts:
    """Where the latest interrupts happened, so that a run that resumes can name its caller."""

    LIMIT = 10_000  # many are never resumed

    def __init__(self) -> None:
        self._addresses: OrderedDict[Hashable, Any] = OrderedDict()

    def note(self, key: Hashable, step: RunningStep) -> None:
        self._addresses[key] = step.address()
        if len(self._addresses) > self.LIMIT:
            self._addresses.popitem(last=False)

    def find(self, key: Hashable) -> Any:
        return self._addresses.get(key)

    def take(self, key: Hashable) -> Any:
        return self._addresses.pop(key, None)
