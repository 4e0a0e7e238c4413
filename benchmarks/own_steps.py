"""What `@step` adds to a call, beside OpenTelemetry's decorator.

    python benchmarks/own_steps.py [CALLS]

The function does nothing. It exits with 1 if a call costs 1 µs more while nothing records.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from time import process_time

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import NoOpTracer

from graphagent import step
from graphagent_trace import instrument

MOST_IDLE_MICROSECONDS = 1.0
ROUNDS = 7


def look_up(order: str) -> str:
    return order


def microseconds(
    function: Callable[[str], str], calls: int, around: AbstractContextManager
) -> float:
    least = float("inf")
    with around:
        for _ in range(ROUNDS):
            started = process_time()
            for _ in range(calls):
                function("A1")
            least = min(least, process_time() - started)
    return least / calls * 1e6


def main(calls: int) -> bool:
    def added(
        function: Callable[[str], str], around: AbstractContextManager | None = None
    ) -> float:
        return microseconds(function, calls, around or nullcontext()) - bare

    def in_a_run(function: Callable[[str], str], **options: bool) -> float:
        with instrument(**options):
            return added(function, step("request"))

    bare = microseconds(look_up, calls, nullcontext())
    ours, sdk = step(look_up), TracerProvider().get_tracer("bench")
    idle, their_idle = added(ours), added(NoOpTracer().start_as_current_span("look_up")(look_up))
    theirs = added(sdk.start_as_current_span("look_up")(look_up))
    print(f"nothing records: {idle:.2f} µs, {idle / their_idle:.2f} times a no-op tracer's")
    for name, options in (("recorded", {}), ("with content", {"content": True})):
        cost = in_a_run(ours, **options)
        print(f"{name}: {cost:.1f} µs, {cost / theirs:.2f} times the SDK's with no exporter")
    return idle < MOST_IDLE_MICROSECONDS


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else 20_000))
