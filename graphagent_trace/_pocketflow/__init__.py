"""Traces PocketFlow programs without changing them.

PocketFlow has no hooks, so its methods are wrapped. Its own code still does all the work.
"""

from .tracing import trace_pocketflow

__all__ = ["trace_pocketflow"]
