"""Content and names without what changes by itself: today's date, the time, and fresh UUIDs."""

import re
from collections.abc import Container, Hashable, Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any

from ..._content.apis.chat import parsed

UUID = re.compile(  # unlike a word, it may be joined to a name by an underscore
    r"(?<![^\W_])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{12}4[0-9a-f]{19})(?![^\W_])"
)

_MARGIN_SECONDS = 120  # a prompt may be written a little before its step starts
_FARTHEST_ZONES = timedelta(hours=-12), timedelta(hours=14)
_TIME = (
    r"(?<![\d:])(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))?"
    r"(?: ?(?P<half>[AaPp])[Mm]\b)?(?![\d])"
)
_UNIX_TIME = re.compile(r"(?<![\w.])(\d{10})(?:\.\d+|\d{3}|\d{6}|\d{9})?(?!\w)")
_TIME_OF_DAY = re.compile(rf"(?P<today><today>(?:T|,? (?:at )?))?{_TIME}")
_MAY_BE_VOLATILE = re.compile(r"\d[\d:]|[0-9a-f]{4}-")
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
# What frameworks and providers stamp on each message.
_STAMPS = frozenset(("id", "tool_call_id", "response_metadata", "usage_metadata"))


class Normalizer:
    """Makes content equal if it differs only by when it was made. Use one for both sides.

    Any other date or time stays, since it may be what a user asked for.

    Args:
        periods: The start and end, in epoch nanoseconds, of each run to be compared.
        lasting_uuids: Those that are not fresh, and so tell one request from another.
    """

    def __init__(
        self, periods: Iterable[tuple[int, int]], lasting_uuids: Container[str] = ()
    ) -> None:
        self._periods = [
            (start // 10**9 - _MARGIN_SECONDS, end // 10**9 + _MARGIN_SECONDS)
            for start, end in periods
        ]
        moments = [datetime.fromtimestamp(t, UTC) for period in self._periods for t in period]
        days = {(m + zone).date() for m in moments for zone in (timedelta(), *_FARTHEST_ZONES)}
        self._today = _pattern_of_days(frozenset(days))
        self._offsets = {0, *(round(_local_offset(m).total_seconds()) for m in moments)}
        self._lasting = lasting_uuids
        self._texts: dict[str, Hashable] = {}
        self._known: dict[int, tuple[Any, Hashable]] = {}  # calls share their earlier messages

    def normalized(self, value: Any) -> Hashable:
        """A mapping becomes a frozenset of pairs, a list a tuple, and any other scalar bytes."""
        if isinstance(value, str):
            if value not in self._texts:
                data = parsed(value) if value.startswith(("{", "[")) else value
                self._texts[value] = self.text(value) if data is value else self.normalized(data)
            return self._texts[value]
        if isinstance(value, list | tuple):
            return tuple(map(self.normalized, value))
        if not isinstance(value, Mapping):
            text = str(value).lower() if isinstance(value, bool) else str(value)
            return b"null" if value is None else self.text(text).encode()
        if id(value) not in self._known:
            is_message = "content" in value and ("role" in value or "type" in value)
            pairs = frozenset(
                (self.text(str(key)), self.normalized(item))
                for key, item in value.items()
                if not (is_message and key in _STAMPS)
            )
            self._known[id(value)] = value, pairs
        return self._known[id(value)][1]

    def text(self, text: str) -> str:
        if not _MAY_BE_VOLATILE.search(text):
            return text
        text = UUID.sub(lambda found: found[0] if found[0] in self._lasting else "<uuid>", text)
        text = _UNIX_TIME.sub(self._unix_time, self._today.sub(self._day, text))
        return _TIME_OF_DAY.sub(self._time_of_day, text) if ":" in text else text

    def name(self, name: str) -> str:
        """A step's name, in which underscores stand between words."""
        return "_".join(map(self.text, name.split("_")))

    def _day(self, found: re.Match[str]) -> str:
        return f"<today> {found['clock']}" if found["clock"] else "<today>"

    def _unix_time(self, found: re.Match[str]) -> str:
        is_now = any(start <= int(found[1]) <= end for start, end in self._periods)
        return "<now>" if is_now else found[0]

    def _time_of_day(self, found: re.Match[str]) -> str:
        hour, minute, second = int(found["hour"]), int(found["minute"]), found["second"]
        if found["half"]:
            hour = hour % 12 + 12 * (found["half"] in "Pp")
        # Beside today's date, a time that no person would choose came from a clock, in any zone.
        is_now = found["today"] and (minute % 5 or float(second or 0))
        is_now = is_now or any(
            (hour * 3600 + minute * 60 - offset - start) % 86400 <= end - start
            for start, end in self._periods
            for offset in self._offsets
        )
        return f"{found['today'] or ''}<now>" if is_now else found[0]


def _local_offset(moment: datetime) -> timedelta:
    return moment.astimezone().utcoffset() or timedelta()


@lru_cache(16)
def _pattern_of_days(days: frozenset[date]) -> re.Pattern[str]:
    """These days in their usual spellings. In that of `time.ctime`, the clock precedes the year."""
    spellings, ctimes = [], []
    for each in days:
        day, month, year = f"0?{each.day}", f"0?{each.month}", each.year
        name, nth = rf"{each:%b}[a-z]*\.?", f"{day}(?:st|nd|rd|th)?"
        spellings += [
            f"{year}[-/.]{month}[-/.]{day}",
            f"(?:{month}[-/]{day}|{day}[-/.]{month})[-/.]{year}",
            f"(?:{name} {nth}|{nth} (?:of )?{name}),? {year}",
        ]
        ctimes.append(f"{name} +{day}")
    years = "|".join({str(each.year) for each in days})
    ctime = rf"(?:{'|'.join(ctimes)}) (?P<clock>\d\d:\d\d:\d\d) (?:{years})"
    return re.compile(rf"\b{_WEEKDAY}(?:{'|'.join(spellings)}|{ctime})(?!\d)")
