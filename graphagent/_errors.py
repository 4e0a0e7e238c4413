"""The engine's exceptions."""


class FlowError(ValueError):
    """An expression or a Graph is wrongly built. Raised before any node runs."""


class CycleError(FlowError, RuntimeError):
    """An expression names a node again where it has certainly run already."""


class RouteError(RuntimeError):
    """A node of a Graph returned something that none of its edges takes."""


class StepLimitError(RuntimeError):
    """A Graph ran ``max_steps`` nodes without ending."""
