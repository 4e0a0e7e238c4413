"""Where two runs part, for a terminal."""

import re
import textwrap
from collections.abc import Iterator, Sequence

from click import style

from graphagent_trace import Difference

from .._terminal import printable
from .._words import counted

_EDIT = re.compile(r"(\[-.*?-\])|(\{\+.*?\+\})", re.DOTALL)
_INDENT = "    "


def difference_lines(
    found: Sequence[Difference], width: int, limit: int, more: str = "--limit"
) -> Iterator[str]:
    """The first causes and then what followed, at most ``limit`` of each."""
    for first, title in ((True, "Where they part"), (False, "What followed")):
        if chosen := [each for each in found if each.first == first]:
            yield from ["", style(title, bold=True)]
            for each in chosen[:limit]:
                yield from lines_of(each, width)
            if rest := chosen[limit:]:
                yield style(
                    f"  … and {counted(len(rest), 'more difference')}; see {more}", dim=True
                )


def difference_as_json(difference: Difference) -> dict[str, object]:
    return {name: getattr(difference, name) for name in ("kind", "node", "text", "first")}


def lines_of(difference: Difference, width: int) -> Iterator[str]:
    ids = dict.fromkeys(str(s.id) for s in (difference.before, difference.after) if s is not None)
    where = style(f"step {' → '.join(ids)}", dim=True)
    yield f"  {printable(difference.node)}  {style(difference.kind, 'yellow')}  {where}"
    lines = textwrap.wrap(printable(difference.text), max(width - len(_INDENT), 20))
    text = _EDIT.sub(lambda edit: style(edit[0], "red" if edit[1] else "green"), "\n".join(lines))
    yield from (_INDENT + line for line in text.splitlines())
