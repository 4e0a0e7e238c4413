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
            if self.step.wants_content and isinstance(error, errors.GraphInterrupt):
                questions = [interrupt.value for interrupt in error.args[0]]
                asked = questions[0] if len(questions) == 1 else questions
                self.step.capture_if_asked(output={INTERRUPT: asked} if questions else None)
            self.interrupted()

    def interrupted(self) -> None:
        self.step.finish(INTERRUPT)
