"""Runs with exact times, for the tests of the report and of the notebook picture."""

from msgspec.structs import replace

from graphagent_trace import Log, Run, Step
from said_runs import CHAT, asks, model, recorded, result, talk, user

EPOCH_NS = 1_772_355_600 * 10**9
HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<!--<script>",
    '"><img src=x onerror="window.hacked=1">',
    "</title></text></svg><b>bold</b>",
    "{{ 7*7 }} {% raw %} ${7*7} $x$",
    "&lt; & ' \" \\ `",
    "__proto__",
    "constructor",
    "检索 🔍 بحث",
    "a\u202eb\x00c\nd\u2028\ud800",
    "W" * 5000,
    "",
]


def step(step_id, node, start_ms, end_ms, after=(), parent=0, status="OK", error=None, **more):
    defaults = {"kind": "node", "result": status == "OK", "via": "next" if after else None}
    return Step(
        id=step_id,
        node=node,
        status=status,
        start_ns=EPOCH_NS + round(start_ms * 1e6),
        end_ns=None if end_ms is None else EPOCH_NS + round(end_ms * 1e6),
        parent=parent,
        after=tuple(after),
        error=error and dict(zip(("type", "message", "stack"), error, strict=True)),
        **(defaults | more),
    )


def root(name, start_ms, end_ms, **more):
    return step(0, name, start_ms, end_ms, parent=None, kind="flow", **more)


def diamond(number=0, slow_ms=60, error=None):
    """plan >> (quick & slow) >> write, a second after the run before it."""
    at = number * 1000
    joined = at + 10 + slow_ms
    ending = {"status": "ERR", "error": error} if error else {}
    steps = (
        root("answer", at, joined + 30, **ending),
        step(1, "plan", at, at + 10),
        step(2, "quick", at + 10, at + 30, [1]),
        step(3, "slow", at + 10, joined, [1], attributes={"model": "small", "input_tokens": 7}),
        step(4, "write", joined, joined + 30, [2, 3], **ending),
    )
    logs = (Log(steps[2].end_ns, "cache hit", 2, {"keys": [1, 2]}),)
    return Run(f"{number:016x}", f"ticket-{number}", steps, logs, {"version": f"v{number % 2}"})


def hostile(number, text):
    """A failed run with `text` wherever a run holds text."""
    failure = {"status": "ERR", "error": (text, text, text)}
    facts = {"service": text, "expr": text, "reads": (text,), "attributes": {text: {text: text}}}
    steps = (
        root(text, number, number + 3, **failure),
        step(1, f"{text}!", number, number + 1, result=text),
        step(2, text, number + 1, number + 3, [1], via="route", **failure, **facts),
    )
    logs = (Log(steps[2].start_ns, text, 2, {text: text}),)
    caller = {"trace_id": text, "run": text, "id": 1}
    return Run(text, text, steps, logs, {text: text}, caller, notes=(text,))


def chain(length):
    steps = [step(n, f"n{n}", n - 1, n, [n - 1] if n > 1 else []) for n in range(1, length + 1)]
    return Run("chain", "chain", (root("chain", 0, length), *steps))


def fan_out(width, names):
    """Its next to last branch fails at once."""
    branches = [step(n, f"branch{n % names}", 1, 2 + n % 50, [1]) for n in range(2, width + 2)]
    error = ("KeyError", "needle", "")
    branches[-2] = step(width, branches[-2].node, 1, 1.001, [1], status="ERR", error=error)
    join = step(width + 2, "join", 52, 53, range(2, width + 2))
    return Run("fan", "fan", (root("fan", 0, 53), step(1, "split", 0, 1), *branches, join))


def nest(depth):
    steps = [step(n, f"level{n % 7}", n, 2 * depth - n + 1, parent=n - 1) for n in range(1, depth)]
    return Run("nest", "nest", (root("nest", 0, 2 * depth + 1), *steps))


def partial():
    """It never ended, and step 2, a parent and a cause, was lost."""
    steps = (
        root("crashed", 0, None, status="UNFINISHED", result=None),
        step(1, "first", 0, 5),
        step(3, "orphan", 6, 8, parent=2),
        step(4, "stuck", 9, None, [2], status="UNFINISHED", result=None),
    )
    return Run("partial", "partial", steps, (Log(steps[2].end_ns, "lost", 2),), partial=True)


def shop(count=60):
    """Runs of two flows, an hour in six. In version 2 of `answer`, `slow` takes 40 ms more."""
    runs = []
    for n in range(count):
        version, kind = 1 + (n >= count // 2), n % 10
        limited = ("RateLimitError", f"429 for request {n}", "")
        error = {3: limited, 5: ("RateLimitError", "quota spent", "")}.get(kind)
        run = diamond(n * 600, 20 + 40 * version + n % 3, error)
        steps = list(run.steps)
        if n % 4:
            cost = {"model": "large", "input_tokens": 100 * n, "cost_usd": n / 100}
            steps[1] = replace(steps[1], attributes=cost)
        if n % 2:
            steps[3] = replace(steps[3], attributes={})
        if kind == 9:
            steps[0] = replace(steps[0], node="audit")
        tags = {"version": version, "tenant": f"shop-{n % 12}", "beta": n % 5 == 0}
        scores = {"helpful": n % 3 > 0, "tone": "kind" if n % 2 else "curt"} if n % 7 else {}
        runs.append(replace(run, trace_id=f"t{n}", steps=tuple(steps), tags=tags, scores=scores))
    return runs


def refund():
    """A scripted stand-in for a model looks up one order that it was told of, and makes one up."""
    answer = "**Sorry**, `Z-9999` is lost.\n```\n<b>x</b>\n```\n"
    run = talk(
        user("Where is order A-1042?"),
        asks("c1", order_id="A-1042"),
        result("shipped. " * 200 + "the end of the history", "c1"),
        asks("c2", order_id="Z-9999"),
        result("no such order", "c2"),
        model(answer + "![a](pixel.png) [b](other.html) <img src=pixel.png>"),
    )
    usage = {"input_tokens": 1200, "output_tokens": 30, "cost_usd": 0.25}
    first = replace(run.steps[1], attributes={**run.steps[1].attributes, **usage})
    return replace(run, steps=(run.root, first, *run.steps[2:]))


def session(turns=4):
    """Each turn asks "Go on", and is sent only the last exchange as its history."""
    runs, history = [], []
    for number in range(1, turns + 1):
        asked, answer = user("Go on"), model(f"answer {number}")
        run = recorded(
            (CHAT, [{"role": "system", "content": "Be brief."}, *history, asked], answer)
        )
        runs.append(replace(run, tags={"session.id": "s1"}))
        history = [asked, answer]
    return runs
