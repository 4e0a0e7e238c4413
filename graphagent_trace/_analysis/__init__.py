"""Answers from runs: where the time goes, what changed, what if, and what races."""
