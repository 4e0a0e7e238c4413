"""Remembers how tasks ended, so that one which continues a conversation can share its session."""

from collections import OrderedDict
from contextlib import suppress
from typing import NamedTuple

from ..._schema.genai import PREVIOUS_RESPONSE_ID
from .history import History
from .turns import Task

MOST_ANSWERS = 10_000
MOST_ALIKE = 256


class _Ending(NamedTuple):
    session: str
    question: int


# By the hash of the answer or of its id, so that no content is held.
_endings: OrderedDict[int, list[_Ending]] = OrderedDict()


def note_ending(task: Task, answer: str, response_id: str | None) -> None:
    for key in filter(None, (answer.strip(), response_id)):
        alike = _endings.pop(hash(key), [])[-MOST_ALIKE:]
        _endings[hash(key)] = [*alike, _Ending(task.session, hash(task.question))]
        if len(_endings) > MOST_ANSWERS:
            _endings.popitem(last=False)


def session_continued_by(history: History, callers_last: Task | None) -> str | None:
    """Many users may get one answer to one question, so an ending is continued only once."""
    question, answer = history.last_exchange
    key = history.request.attributes.get(PREVIOUS_RESPONSE_ID) or answer.strip()
    alike = _endings.get(hash(key), [])
    own = callers_last and callers_last.session
    for ending in sorted(alike, key=lambda ending: ending.session != own):
        if not question or ending.question == hash(question):
            with suppress(ValueError):  # another thread has taken it
                alike.remove(ending)
                return ending.session
    return None
