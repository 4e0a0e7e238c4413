"""Optional libraries complain when they are used, and say how to get them."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps the imports of an extra's libraries: ``with needs_extra("gnn"): import torch``."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'in the graphagent checkout, run: pip install ".[{extra}]"'
        raise ImportError(f"{error.name} is not installed; {advice}", name=error.name) from error
