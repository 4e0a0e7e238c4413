"""What a person may mean by the text that they type into the filter, or as a side to compare."""

import re
from dataclasses import replace
from typing import Any

from graphagent_exporters._page import equal_to
from graphagent_trace._query import (
    CONDITION,
    NUMBER_COLUMNS,
    PREFIXES,
    SCORE,
    TAG,
    TRACE,
    Condition,
    Query,
    checked_field,
    is_field,
    nearest,
)
from graphagent_trace._store import Store

MOST_VALUES = 10
MOST_SUGGESTIONS = 20

# Text in quotes is matched too, so that no key is found inside it.
_KEY = re.compile(r"""(?:"[^"]*"|'[^']*')|(?<!\S)([\w.\-/:]+)(?=\s*(?:!=|[=<>]))""")
_AND = re.compile(r"""("[^"]*"|'[^']*')|(?:,|\s+and|\s+&&)(?=\s+[\w.\-/:]+\s*(?:!=|[=<>]))""", re.I)
_OR = re.compile(r"(?:or|\|\|)(?: (?:or|\|\|))*", re.I)
_IN_CURLY_QUOTES = re.compile(r"(?<![^\s=])“([^”]*)”(?!\S)")
_KEY_AND_COLON = re.compile(r"^([\w.]+):(?=\w)")
_SHORT_TRACE_ID = re.compile("[0-9a-f]{6,31}")


def meaning_of(text: str, store: Store) -> dict[str, Any]:
    """The parts of a `Filter` that it stands for. Raises ValueError if no filter can say it."""
    text = _IN_CURLY_QUOTES.sub(r'"\1"', text)  # as a phone types them
    if trace_id := trace_meant_by(text, store):
        return {"trace": trace_id}
    if store.count(Query(any_id=text)):
        return {"id": text}
    if _is_met(origin := equal_to("origin", text), store):
        return {"where": [origin]}
    spelled_out = _with_whole_fields(text, store.fields())
    query = Query.typed(spelled_out)
    if not query.where:
        query = Query.typed(text)
    if len(query.where) > 1 and _OR.fullmatch(query.search or ""):
        raise ValueError("a run must meet every condition, so ask for one of these at a time")
    # A value with spaces needs no quotes, if runs have it.
    if query.where and query.search and _is_met(spelled_out, store):
        return {"where": [spelled_out]}
    conditions = [equal_to(c.field, c.text) if c.op == "=" else str(c) for c in query.where]
    words = "search" if query.where or query.search != text else "find"
    meaning = {"where": conditions, words: query.search}
    return {key: value for key, value in meaning.items() if value}


def trace_meant_by(text: str, store: Store) -> str | None:
    """A trace's id, given whole or, if it is a generated one, by a start that no other has."""
    if store.count(Query(trace_id=text)):
        return text
    if not _SHORT_TRACE_ID.fullmatch(text) or store.count(Query(any_id=text)):
        return None
    found = [each for each in store.values(TRACE, text) if each.startswith(text)]
    return found[0] if len(found) == 1 else None


def hints_for_text(text: str, store: Store) -> list[str]:
    """Text that found nothing may have been meant as a condition."""
    if not (parts := CONDITION.fullmatch(_KEY_AND_COLON.sub(r"\1=", text))):
        return []
    key, op, value = (each.strip() for each in parts.groups())
    by_key = {field.partition(".")[2] or field: field for field in store.fields()}
    if near := nearest(key, by_key):
        return [f"it was searched for as text; did you mean {by_key[near[0]]}{op}{value}"]
    try:
        checked_field(key)
    except ValueError as error:
        return [f"it was searched for as text, since there is {str(error).rstrip('.')}"]
    return []


def side_query(text: str, within: Query, store: Store) -> Query:
    """An id stands alone, and conditions narrow ``within``. Raises ValueError if no run matches."""
    if trace_id := trace_meant_by(text, store):
        of_trace = Query(trace_id=trace_id)
        is_several = store.count(replace(of_trace, outermost=True)) > 1
        return of_trace if is_several else Query(run_id=store.latest(of_trace).id)
    if store.count(Query(any_id=text)) and (run := store.run(text)):
        return Query(run_id=run.id)
    spelled_out = _with_whole_fields(text, store.fields())
    typed = Query.typed(spelled_out)
    if typed.search and not CONDITION.fullmatch(text):
        raise ValueError(f"{text!r} is no run's or trace's id, and no condition such as version=2")
    conditions = (Condition.parse(spelled_out),) if typed.search else typed.where
    query = replace(within, where=(*within.where, *conditions))
    if not store.count(query):
        raise ValueError("; ".join([f"no run matches {text}", *store.hints(query)]))
    return query


def suggestions_for(text: str, store: Store) -> list[dict[str, Any]]:
    """Each has a ``label``, and ``typed`` text to go on from or ``changes`` to the filter."""

    def values(field: str, op: str, part: str, limit: int) -> list[dict[str, Any]]:
        found = store.values(field, part, limit)
        labels = (equal_to(field, value) if op == "=" else field + op + value for value in found)
        return [{"label": label, "changes": {"where": [label]}} for label in labels]

    fields = store.fields()
    search = {"label": f"“{text}”", "hint": "in content, logs and errors"}
    searching = [{**search, "changes": {"search": text}}] if text else []
    if parts := CONDITION.fullmatch(_with_whole_fields(text, fields)):
        field, op, part = (each.strip() for each in parts.groups())
        has_values = field in fields and field not in NUMBER_COLUMNS
        return (values(field, op, part, MOST_VALUES) if has_values else []) + searching
    labels = [field for field in fields if field.startswith((TAG, SCORE))]
    likely = ["origin", "node", "model", *labels[:5]] if len(text) > 1 else []
    named = (field for field in dict.fromkeys(labels + fields) if text.lower() in field.lower())
    starts = (field + (">" if field in NUMBER_COLUMNS else "=") for field in named)
    return [
        *searching,
        *(each for field in likely for each in values(field, "=", text, 3)),
        *({"label": start, "hint": "a condition", "typed": start} for start in starts),
    ][:MOST_SUGGESTIONS]


def _with_whole_fields(text: str, fields: list[str]) -> str:
    """A tag, score or attribute may go by its key alone, and conditions may be joined by "and"."""

    def whole(key: re.Match[str]) -> str:
        meant = () if key[1] is None or is_field(key[1]) else (p + key[1] for p in PREFIXES)
        return next((field for field in meant if field in fields), key[0])

    return _KEY.sub(whole, _AND.sub(r"\1", text))


def _is_met(condition: str, store: Store) -> bool:
    try:
        return store.count(Query.parse(condition)) > 0 and "!=" not in condition
    except ValueError:
        return False
