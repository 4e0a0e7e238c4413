"""Traces PocketFlow once the program imports it, from wherever the program keeps it."""

import logging
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class PocketFlowWatcher(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "pocketflow":
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(fullname, path, target)):
                if spec.loader is not None:
                    spec.loader = _TracingLoader(spec, spec.loader)
                return spec
        return None


class _TracingLoader(Loader):
    def __init__(self, spec: ModuleSpec, loader: Loader) -> None:
        self.spec = spec
        self.loader = loader

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self.spec.loader = self.loader
        self.loader.exec_module(module)
        try:
            from graphagent_trace import trace_pocketflow

            trace_pocketflow()
        except Exception as error:  # a copy may have been changed beyond recognition
            logging.getLogger("graphagent").warning("Cannot trace %s: %r", module.__file__, error)
