"""Runs with recorded waits, made without a clock. Times are in milliseconds."""

from msgspec.structs import replace

from graphagent_trace import Run, Wait
from simulated_runs import MS, error, flow, step


def wait(other, since, until, reason="result", *limit):
    return Wait(other, reason, round(since * MS), max(round(until * MS), 0), *limit)


def span(id, name, start, end, waits=(), **more):
    return step(id, name, start, end, kind="step", waits=tuple(waits), **more)


def program(end, waits, *steps, watched=True):
    """A root called main. Unless it was `watched`, all waits are left out."""
    steps = span(0, "main", 0, end, waits), *steps
    return Run("0" * 16, "trace", tuple(s if watched else replace(s, waits=None) for s in steps))


def limited(milliseconds, capacity, steps_in_a_job=1):
    """Jobs that all ask for a semaphore at once. A job of two steps holds it through both."""
    slots, steps, lasts = [(0, None)] * capacity, [], []
    for name, length in milliseconds.items():
        slot = min(range(capacity), key=lambda n: slots[n][0])
        start, giver = slots[slot]
        taken = wait(giver, 0, start, "limit", "Semaphore-1", capacity)
        steps.append(span(len(steps) + 1, name, start, start + length, [taken]))
        end = start + length
        if steps_in_a_job == 2:
            steps.append(span(len(steps) + 1, "store", end, end + 77, after=(len(steps),)))
            end += 77
        slots[slot] = end, len(steps)
        lasts.append(len(steps))
    end = max(free for free, _ in slots)
    return program(end, [wait(last, 0, end) for last in lasts], *steps)


def in_rounds(*rounds):
    """Parallel branches, one step of each in a round. A round maps names to their lengths."""
    steps, start = [], 0
    for number, lengths in enumerate(rounds):
        for name, length in lengths.items():
            own = len(steps) + 1
            after = (own - len(lengths),) if number else ()
            steps.append(step(own, name, start, start + length, after=after, round=number))
        start += max(lengths.values())
    return flow(start, *steps, attributes={"framework": "langgraph"})


def held_up():
    """A model call that the provider refuses twice, with pauses of 0.5 s and 1 s."""

    def attempt(number, start, end, status):
        attributes = {"gen_ai.operation.name": "chat", "http.response.status_code": status}
        more = {"after": (number - 1,), "via": "retry"} if number > 1 else {}
        more |= error("", f"HTTP {status}") if status > 200 else {}
        return span(number, "chat small", start, end, attempt=number, attributes=attributes, **more)

    attempts = attempt(1, 0, 20, 429), attempt(2, 520, 540, 429), attempt(3, 1540, 1740, 200)
    return program(1740, [wait(s.id, s.start_ns / MS, s.end_ns / MS) for s in attempts], *attempts)
