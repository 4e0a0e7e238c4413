"""What the traced program shares with the reading commands, without importing them."""

import os

DEFAULT_SOURCE = ".graphagent"


def default_journal() -> str:
    """What ``--journal`` and SOURCE are when they are not given."""
    return os.environ.get("GRAPHAGENT_JOURNAL") or DEFAULT_SOURCE
