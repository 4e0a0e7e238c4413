"""What the traced program shares with the reading commands, without importing them."""

import os

DEFAULT_SOURCE = ".graphagent"
JOURNAL_VARIABLE = "GRAPHAGENT_JOURNAL"


def default_journal() -> str:
    """What ``--journal`` and SOURCE are when they are not given."""
    return os.environ.get(JOURNAL_VARIABLE) or DEFAULT_SOURCE
