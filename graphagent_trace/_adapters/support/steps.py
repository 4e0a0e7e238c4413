"""The steps that every framework has: its outermost one, and the turns of its loop."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import UUID
from weakref import WeakKeyDictionary

from graphagent._adapting import SESSION_ID, USER_ID, RunningStep, current_step

from ..._schema.genai import OPERATION, conventional_attributes
from .calls import Call
from .setup import Setup

C = TypeVar("C", bound=Call)

LONGEST_TAG = 200
_KNOWN_TAGS = {
    **dict.fromkeys(("user_id", "userId", "langfuse_user_id"), USER_ID),
    **dict.fromkeys(("session_id", "sessionId", "langfuse_session_id"), SESSION_ID),
}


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


def describe(step: RunningStep, attributes: dict[str, Any]) -> None:
    """Annotate with the values that are not None, and with usage under the conventions' names."""
    step.annotate(conventional_attributes(attributes))


def tag_session(step: RunningStep, session: object) -> None:
    if session is not None:
        step.tag({SESSION_ID: str(session)})


def tag_context(
    step: RunningStep, metadata: Mapping[str, Any] | None, tags: Iterable[str] = ()
) -> None:
    """Label the run with a framework's tags and its plain metadata. Longer text may be content."""
    labels: dict[str, object] = dict.fromkeys(tags, True)
    for key, value in (metadata or {}).items():
        if isinstance(value, UUID):
            value = str(value)
        if type(value) in (bool, int, float) or (type(value) is str and len(value) <= LONGEST_TAG):
            known = _KNOWN_TAGS.get(key)
            labels[known or key] = str(value) if known else value
    step.tag(labels)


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
        step = begin(*args, **{"after": tuple(turn.tools) or turn.leader, **options})
        self._turns[parent] = _Turn((step.id,))
        return step

    def begin_tool(self, begin: Callable[..., C], *args: Any, **options: Any) -> C:
        parent = current_step()
        if parent is None or (turn := self._turns.get(parent)) is None:
            return begin(*args, **options)
        call = begin(*args, after=turn.leader, **options)
        turn.tools.append(call.step.id)
        return call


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
