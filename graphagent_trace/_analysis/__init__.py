"""Answers from runs: where the time goes, what changed, what if, and what races."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
