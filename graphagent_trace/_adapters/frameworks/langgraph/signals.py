"""The exceptions by which LangGraph steers a run, which are not failures."""

import sys

from graphagent._adapting import INTERRUPT

from ...support.calls import Call


class SteeredCall(Call):
    """A call through which an interrupt, or a `Command` for a parent graph, may pass."""

    def raised(self, error: BaseException) -> None:
        errors = sys.modules.get("langgraph.errors")  # LangChain also runs without LangGraph
        if errors is None or not isinstance(error, errors.GraphBubbleUp):
            super().raised(error)
        elif isinstance(error, errors.ParentCommand):
            self.returned(error.args[0])
        else:
            self.interrupted()

    def interrupted(self) -> None:
        self.step.finish(INTERRUPT)
