"""A model call's step: one for each attempt, with what the provider's own bytes say."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from graphagent._adapting import MIRRORS_SPAN, RunningStep

from ..._content import apis
from ..._schema.conventions import HTTP_METHOD
from ..._schema.genai import AMOUNT_NAMES, HOST, PORT, RESPONSE_ID
from ..support.setup import Setup
from ..tools.tasks import after_call, before_call
from ..tools.turns import Turn
from .attempts import Attempt, Outcome, Verdict, described
from .messages import Request
from .reports import note_call, note_reply, open_reports
from .unread import UNREADABLE_REPLY, count_unread

MOST_PENDING = 1_000
_FIRST_CHUNK = AMOUNT_NAMES["first_token_seconds"][0]

# The background calls whose answers are still to be fetched, by their replies' ids.
_pending: OrderedDict[str | None, tuple[apis.Request, Turn]] = OrderedDict()


def may_be_model_call(request: Request) -> bool:
    if request.method == "GET":
        return bool(_pending) and apis.polled_response_id("GET", request.target) in _pending
    return apis.is_model_url(request.method, request.target)


def model_call(
    setup: Setup, request: Request, body: bytes, parent: RunningStep | None, clock_ns: int | None
) -> ModelCall | None:
    """Begins the step of a request that `may_be_model_call`, if its body shows that it is one."""
    attempt: ModelCall
    if waiting := _pending.get(apis.polled_response_id(request.method, request.target)):
        attempt = Poll(request, body, *waiting)
    elif call := apis.read_request(request.method, request.url, body):
        attempt = ModelCall(request, body, call)
    else:
        return None
    attempt.begin_call(setup, parent, clock_ns)
    return attempt


class ModelCall(Attempt):
    """An attempt whose ``call`` is what it asks, in the provider's shape."""

    reads_reply = True
    latest = ContextVar("graphagent.model_call", default=None)

    _turn: Turn
    _reply: apis.Reply | None = None

    def __init__(self, request: Request, body: bytes, call: apis.Request) -> None:
        super().__init__(request, body)
        self.call = call
        self._name = f"{call.operation} {call.model}" if call.model else call.operation

    def begin_call(self, setup: Setup, parent: RunningStep | None, clock_ns: int | None) -> None:
        name, begin, reports = self._name, setup.begin, list(open_reports(parent))
        lent: dict[str, Any] = {}
        options: dict[str, Any] = {}
        for report in reports:
            if report.is_of_model:
                name, begin = report.name if report.names_call else name, report.begin
                lent |= report.attributes()
                if report.is_exported:
                    options["fields"] = {MIRRORS_SPAN: True}
            if report.own_step is not None:
                parent, begin = report.own_step, setup.begin
                break
        turn = self._turn = before_call(setup, self.call, parent, clock_ns)
        if turn.after is not None:
            options["after"] = turn.after
        self.begin(begin, name, turn.parent, clock_ns, self.call.attributes, **options)
        if lent:
            self.step.annotate(lent | self.call.attributes)
        note_call(self.step, reports)
        self.step.capture_if_asked(input=self.call.body)

    def read(self, body: bytes, headers: Mapping[str, str], first_chunk_ns: int) -> None:
        if (reply := apis.read_reply(self.call, body, headers)) is None:
            return
        self._take(reply)
        if self.call.streamed and reply.error is None:
            self.step.annotate({_FIRST_CHUNK: (first_chunk_ns - self.step.start_ns) / 1e9})
        if reply.pending and self.call.body.get("background"):
            _pending[reply.body["id"]] = self.call, self._turn
            if len(_pending) > MOST_PENDING:
                _pending.popitem(last=False)

    def _take(self, reply: apis.Reply) -> None:
        self._reply = reply
        self.step.annotate(reply.attributes)
        self.step.capture_if_asked(output=reply.body)
        note_reply(reply.attributes.get(RESPONSE_ID))

    def verdict(self, outcome: Outcome) -> Verdict:
        reply, (status, error) = self._reply, super().verdict(outcome)
        if reply is not None and reply.error is not None:
            kind = reply.error["type"] if outcome.status < 400 or error is None else error["type"]
            return "ERR", described(kind, reply.error["message"])
        if reply is not None and reply.finished and outcome.status < 400:
            return "OK", None  # whatever became of the connection after the last event
        return ("CANCELLED", None) if status == "OK" and not outcome.is_whole else (status, error)

    def end(self, outcome: Outcome) -> None:
        reply = self._reply
        if reply is None and outcome.is_whole and 200 <= outcome.status < 300:
            count_unread(self.step, self.request.host, UNREADABLE_REPLY)
        self.step.fields.pop(MIRRORS_SPAN, None)
        if 300 <= outcome.status < 400:  # the call is the request that follows the redirect
            attributes = self.step.fields["attributes"]
            for name in self.call.attributes.keys() - {HOST, PORT}:
                attributes.pop(name, None)
            attributes[HTTP_METHOD] = self.request.method
            self.step.rename(f"{self.request.method} {self.request.host}")
        super().end(outcome)
        after_call(self._turn, self.step, reply)


class Poll(ModelCall):
    """Asks after a background call. The first poll that finds it done takes its answer."""

    def __init__(self, request: Request, body: bytes, call: apis.Request, turn: Turn) -> None:
        super().__init__(request, body, call)
        self._turn = turn

    def begin_call(self, setup: Setup, parent: RunningStep | None, clock_ns: int | None) -> None:
        name, parent = f"GET {self.request.host}", parent or self._turn.parent
        self.begin(setup.begin, name, parent, clock_ns, {HTTP_METHOD: "GET"})

    def read(self, body: bytes, headers: Mapping[str, str], first_chunk_ns: int) -> None:
        reply = apis.read_reply(self.call, body)
        if (
            reply
            and not reply.pending
            and _pending.pop(reply.attributes.get(RESPONSE_ID, ""), None)
        ):
            self.step.rename(self._name)
            self.step.annotate(self.call.attributes)
            self.step.capture_if_asked(input=self.call.body)
            self._take(reply)

    def end(self, outcome: Outcome) -> None:
        if self._reply is None:
            Attempt.end(self, outcome)
        else:
            super().end(outcome)
