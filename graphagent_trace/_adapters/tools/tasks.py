"""Joins the model calls of a conversation into one run, where the program has opened none."""

from contextlib import suppress
from time import perf_counter_ns, time_ns
from weakref import WeakSet

from graphagent._adapting import IS_TASK, SESSION_ID, CallRecorder, IdleEnding, RunningStep

from ..._content import apis
from ..._content.apis.chat import model_output, parsed
from ..._schema.genai import RESPONSE_ID
from ..support.setup import Setup
from .history import History, text_of
from .inferred import infer_tools, result_of
from .program import calling_function
from .sessions import note_ending, session_continued_by
from .turns import (
    Ask,
    Task,
    Turn,
    forget_ended_tasks,
    latest_turn,
    name_listeners,
    turns_of,
    waiting_turns,
)

TOOLS_PATIENCE_SECONDS = 600
"""For how long a task waits for tools that we cannot see running, before it ends."""
RETRY_PATIENCE_SECONDS = 60
ANSWER_PATIENCE_SECONDS = 5
"""The same, when the tool that was asked for is most likely the form of the model's answer."""

_ANSWER_TOOLS = ("final_answer", "final_result", "submit", "finish")

_contained = CallRecorder("a task")
_waiting: WeakSet[IdleEnding] = WeakSet()


def before_call(
    setup: Setup, request: apis.Request, parent: RunningStep | None, clock_ns: int | None = None
) -> Turn:
    """Say where a model call goes: in ``parent``, in the task that it continues, or in a new one.

    ``clock_ns`` is the call's start by `time.perf_counter_ns`, if that was not just now.
    """
    parent = parent if parent is not None and parent.run.is_open else None
    history = History(request)
    previous = None
    with _contained:
        previous = _turn_continued(parent, history)
    task = None
    if parent is None:
        task = previous.task if previous else None
        task = task or _begin_task(setup, history, clock_ns)
        parent = task.root
    turn = Turn(parent, history.items, task)
    turn.request = request
    turn.previous = previous.previous if previous and previous.failed else previous
    latest_turn.set(turn)
    if previous is not None and previous.unseen:
        with _contained:
            infer_tools(setup, previous, history)
    return turn


def after_call(turn: Turn, step: RunningStep, reply: apis.Reply | None) -> None:
    """Take note of what a call's reply asks for, once its step has ended."""
    with _contained:
        turn.step, request, turn.request = step, turn.request, None
        calls = reply.tool_calls if reply is not None and not reply.error else []
        turn.asks = [Ask(turn, c.get("id"), c["name"], parsed(c.get("arguments"))) for c in calls]
        turn.unseen = dict.fromkeys(turn.asks, True)
        turn.failed = not calls and (reply is None or bool(reply.error))
        if not turn.failed:
            turn.previous = None
        elif turn.previous is not None:
            turn.previous.wait()  # the next attempt may come from another context
        if calls:
            turn.wait()
        for listener in name_listeners:
            for ask in turn.asks:
                listener.asked_for(ask.name, request)
        if turn.task is not None:
            _end_or_wait(turn, turn.task, request, reply)


def end_waiting_tasks() -> None:
    with suppress(KeyError):  # a set that other threads add to cannot be looped over
        while True:
            _waiting.pop().wait_for(0)
    forget_ended_tasks()


def _begin_task(setup: Setup, history: History, clock_ns: int | None) -> Task:
    before = latest_turn.get()
    if before is not None and before.task is not None and before.failed:
        before.task.ending.wait_for(0)  # its caller has gone on to something else
    start_ns = None if clock_ns is None else clock_ns + time_ns() - perf_counter_ns()
    root = setup.begin(calling_function() or "task", parent=None, start_ns=start_ns)
    root.annotate({IS_TASK: True})
    task = Task(root, IdleEnding(root), root.run.trace.id)
    with _contained:
        task.question = history.question
        if session := session_continued_by(history, before.task if before else None):
            task.session = session
        root.capture_if_asked(input=task.question or None)
    return task


def _end_or_wait(
    turn: Turn, task: Task, request: apis.Request | None, reply: apis.Reply | None
) -> None:
    task.root.tag({SESSION_ID: task.session})
    said = model_output(reply.body)[:1] if reply is not None and not turn.failed else []
    answer = "".join(map(text_of, said))
    if said and task.root.wants_content:
        is_text = all(part["type"] == "text" for part in said[0]["parts"])
        task.ending.output = answer if is_text else said
    if turn.asks or reply is None or turn.failed or reply.pending:  # a background call is polled
        _waiting.add(task.ending)
        task.ending.wait_for(_patience_seconds(turn, request))
    else:
        note_ending(task, answer, reply.attributes.get(RESPONSE_ID))
        task.ending.wait_for(0)


def _patience_seconds(turn: Turn, request: apis.Request | None) -> float:
    if not turn.asks:
        return RETRY_PATIENCE_SECONDS
    if all(ask.name in _ANSWER_TOOLS for ask in turn.asks):
        return ANSWER_PATIENCE_SECONDS
    # A request that forces its only tool wants structured output. OpenAI and Anthropic name it so.
    choice = request and request.body.get("tool_choice")
    is_forced = isinstance(choice, dict) and choice.get("type") in ("function", "tool")
    if request and is_forced and len(request.tool_names) == 1:
        return ANSWER_PATIENCE_SECONDS
    return TOOLS_PATIENCE_SECONDS


def _turn_continued(parent: RunningStep | None, history: History) -> Turn | None:
    own = latest_turn.get()
    if parent is None and own is not None and own.task is not None and own.task.root.is_open:
        if own.failed and own.is_start_of(history.items):
            if own.previous is not None:
                own.previous.stop_waiting()
            return own
        if own.asks and _follows(own, history, is_own=True):
            own.stop_waiting()
            return own
    if parent is not None and not turns_of(parent):
        return None
    if not history.results and (parent is None or own not in turns_of(parent)):
        return None
    found = [turn for turn in waiting_turns(parent) if _follows(turn, history, turn is own)]
    # Some servers give every call the same id, and Gemini gives none.
    found.sort(key=lambda t: (t is not own, not t.is_start_of(history.items), bool(t.unseen)))
    return next((turn for turn in found if turn.stop_waiting()), None)


def _follows(turn: Turn, history: History, is_own: bool) -> bool:
    """Whether a request holds the results of the tools that this turn asked for."""
    if any(result_of(ask, history) is not None for ask in turn.asks):
        return True
    # Some frameworks tell the model of its calls and their results in plain text.
    is_longer = len(history.items) > turn.length and turn.is_start_of(history.items)
    return is_own and is_longer and not (history.results and turn.asks[0].id)
