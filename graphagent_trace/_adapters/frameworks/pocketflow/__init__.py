"""Traces PocketFlow programs without changing them.

PocketFlow has no hooks, so its methods are wrapped. Its own code still does all the work.
The program's exceptions pass through no ``@contextmanager``: that assigns to their
``__traceback__``, which a frozen dataclass refuses with an error of its own.
"""

from .patches import install

__all__ = ["install"]
