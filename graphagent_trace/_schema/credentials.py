"""Finds credentials in plain data and in text, and puts ``[secret]`` in their place.

The result depends on the value alone, and hiding it again changes nothing, so a live request can
be compared with a stored one. A value with no credential comes back as the same object. Time is
linear in the text: each pattern starts at a literal, and stops where the next could start.
"""

import json
import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from functools import lru_cache
from typing import Any

import msgspec

from graphagent._adapting import SECRET


class _Names(Enum):
    """What a key says of its value."""

    PASSWORD = auto()  # text or a number
    KEY = auto()  # text; a number there is a count or a time
    TOKEN = auto()  # a bare "token", which may also be a model's, or a coin
    COOKIE = auto()
    CURSOR = auto()  # no credential, whatever it looks like, and spoilt by any change
    HEADERS = auto()
    QUERY = auto()  # a URL's, without its question mark


_PASSWORDS = ("password", "passwd", "passphrase", "passcode", "pwd", "secret")
_KEYS = ("credential", "auth", "jwt", "bearer")
_ENDINGS = (*_PASSWORDS, *_KEYS, "token", "key", "authorization", "cookie", "pass")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KINDS_OF_KEY = (
    "api|access|secret|private|signing|encryption|master|admin|license|subscription|auth|account"
    "|app|application|client|consumer|service|role|functions|ssh|openai|anthropic|gemini|stripe"
)
_PAGING = "page|paging|pagination|next|prev|previous|continuation|continue|cursor|sync|resume"
_OTHER_TOKENS = (
    "progress|idempotency|request|cancel|cancellation|per|first|last|start|end|stop|special"
    "|bos|eos|pad|unk|sep|cls|mask|input|output|prompt|completion|max|new|from|to|base|quote"
)
# Matched against a key's words, in lower case and joined by spaces. The first match decides.
_NAME_RULES = [
    (re.compile(rf"(?:^| )(?:{words})$"), names)
    for words, names in (
        (rf"(?:{_PAGING}) ?token|cursor|encrypted content", _Names.CURSOR),
        (rf"(?:{_OTHER_TOKENS}) token|^pwd|old ?pwd", None),
        (r"\w*(?:password|passwd|passphrase|passcode|secret)s?|\w*pwd", _Names.PASSWORD),
        (r"(?:db|smtp|mail|user|admin|auth) pass|secret (?:string|value)", _Names.PASSWORD),
        (r"^token", _Names.TOKEN),
        (rf"\w*token|\w*apikey|(?:{_KINDS_OF_KEY}) ?key|api ?keys", _Names.KEY),
        (r"(?:access|refresh|api|auth) tokens|credentials?|jwt|bearer", _Names.KEY),
        (r"(?:^|^x .*|(?:basic|bearer|http|proxy|api|smtp|redis) )auth", _Names.KEY),
        (r"(?:^|(?:proxy|x|http|headers?) )authorization|auth(?:orization)? header", _Names.KEY),
        (r"process command (?:args|line)", _Names.KEY),
        (r"cookies?", _Names.COOKIE),
        (r"headers", _Names.HEADERS),
        (r"url query|query string", _Names.QUERY),
    )
]
_CREDENTIALS = (_Names.PASSWORD, _Names.KEY, _Names.TOKEN, _Names.COOKIE)
_LONGEST_NAME = 100

_JSON_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")
_SCHEMA_KEYS = frozenset(("$ref", "anyOf", "oneOf", "allOf", "properties"))
_PLACEHOLDER = re.compile(
    rf"(?:(?:Bearer|Basic) )?(?:{re.escape(SECRET)}|\$?{{{{? ?[\w.]+ ?}}?}}|\$[A-Z_]+|<[\w -]+>"
    rf"|\*+|\.\.\.|(?:%s|{{}}|:)*)|(?i:{'|'.join(_JSON_TYPES)}|str|int|none|true|false|required|optional)|\s*"
)

# Each is a literal start, and the pattern of the rest.
_KEY_SHAPES = {
    "sk-": r"(?=[a-z_-]{0,40}[A-Z0-9])[\w-]{20,}",
    "sk_": r"(?:live_|test_|(?=[a-f0-9]{32}))[A-Za-z0-9]{16,}",
    "rk_live_": r"[A-Za-z0-9]{16,}",
    "AIza": r"[\w-]{30,}",
    "ya29.": r"[\w.-]{20,}",
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z0-9]{16}\b"),
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "hf_"), r"[A-Za-z0-9]{30,}"),
    **dict.fromkeys(("gsk_", "xai-", "pplx-", "r8_", "npm_", "whsec_"), r"[A-Za-z0-9]{30,}"),
    **dict.fromkeys(("github_pat_", "glpat-", "lsv2_", "tvly-", "nvapi-", "pcsk_"), r"[\w-]{20,}"),
    "pypi-AgE": r"[\w-]{20,}",
    "xox": r"[abeprs]-[\w-]{10,}",
    "eyJ": r"[\w-]{8,}+\.eyJ[\w-]{2,}+\.[\w-]*",
}


def _at_word_start(start: str) -> str:
    """Looks back from after ``start``: it may follow an escape, but is not inside base64."""
    skip = f".{{{len(start)}}}"
    return rf"(?:(?<![\w+-]{skip})|(?<=\\[nrt]{skip})|(?<=%[0-9A-F]{{2}}{skip}))"


_BEARER = r"(?=[A-Za-z._~+/-]{0,40}\d|[\w.~+/-]{0,40}[a-z_-][A-Z])[\w.~+/-]{8,}(?<!\.)=*"
# What a text must hold, in lower case, and the pattern whose first group is then hidden.
_SHAPES = [
    (start.lower(), re.compile(pattern, re.ASCII))
    for start, pattern in (
        (
            "private key",
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
            r"(?:(?:\s|\\+[nr])*+(?:[A-Za-z-]{1,12}: [\w,-]+|[A-Za-z0-9+/=]++))++"
            r"(?:(?:\s|\\+[nr])*+-----END [A-Z ]{1,40}-----)?)",
        ),
        ("://", r"""://[^\s/:"'<>\[]*+:(?!\d+[?#,])([^\s/"'<>]+)@"""),
        ("hooks.slack.com/", r"hooks\.slack\.com/[a-z]+/([\w/]{20,})"),
        ("/api/webhooks/", r"/api/webhooks/\d+/([\w-]{20,})"),
        ("/bot", r"/bot(\d{6,}:[\w-]{30,})"),
        ("bearer ", rf"(?:Bearer|bearer|BEARER) ({_BEARER})"),
        *(
            (start, rf"({re.escape(start)}{_at_word_start(start)}{rest})")
            for start, rest in _KEY_SHAPES.items()
        ),
    )
]

_QUERY_NAMES = ("appid", "sig", "signature", "code")  # and "key": credentials only in a URL
_SEPARATOR = r"""(?:\\{0,7}["']\]?)?[ \t]{0,3}(?:=>|:=|[:=](?!=))[ \t]{0,3}|(?:["'], ?| )(?=\S)"""
# One pattern for each, since a search for a literal start is many times quicker.
_NAME_ENDS = {
    ending: re.compile(rf"{ending}s?(?=({_SEPARATOR}))") for ending in (*_ENDINGS, *_QUERY_NAMES)
}
_NAME_BACKWARDS = re.compile(r"[\w.-]*", re.ASCII)
_OPENING_QUOTE = re.compile(r"""(?:\[?b?)(\\{0,7}["'])""")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Bot|ApiKey) (?=\S)", re.IGNORECASE)
_BARE_VALUE = re.compile(r"""[^\s"'&;,<>(){}\[\]\\`]+""")
_REST_OF_HEADER = re.compile(r"""[^\r\n"'\\]+""")
_DOTTED_NAME = re.compile(r"[a-z_]+(?:\.[A-Za-z_]+)+")
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{6}")
_LONGEST_JUDGED = 200  # characters of a bare value, so that judging many stays linear

# Most texts hold none of these, in lower case, and need no closer look.
_SIGNS = (
    *(start for start, _ in _SHAPES if start != "bearer "),
    *(ending for ending in _ENDINGS if not ending.startswith(("pass", "authori"))),
    *("pass", "process.command", "server_url"),
    *(f"{name}=" for name in _QUERY_NAMES),
)

_CONTAINERS = (dict, list, tuple, Mapping)

# The hashes of clean texts, and of clean messages as JSON, since histories repeat both.
# Python's hash is keyed and has 64 bits, and keeps no text alive.
_known_clean: set[int] = set()
_MOST_KNOWN = 50_000
_encode = msgspec.json.Encoder().encode


def hide_credentials(value: Any) -> Any:
    """Plain data or text, with each credential replaced."""
    return CredentialFilter().hide(value)


class CredentialFilter:
    """For values that share their parts, as a run's steps do. What was shared stays shared."""

    def __init__(self) -> None:
        # By id. The original is kept too, so that its id is not given to another.
        self._seen: dict[int, tuple[object, Any]] = {}
        self._clean: set[int] = set()

    def hide(self, value: Any) -> Any:
        if isinstance(value, str):
            return _hide_in_text(value)
        if not isinstance(value, _CONTAINERS) or not value:
            return value
        if (seen := self._seen.get(id(value))) is not None:
            return seen[1]
        hidden = self._items(value) if isinstance(value, list | tuple) else self._pairs(value)
        self._seen[id(value)] = value, hidden
        if hidden is value:
            self._clean.add(id(value))
        return hidden

    def _items(self, items: list[Any] | tuple[Any, ...]) -> Any:
        if self._clean.issuperset(map(id, items)):
            return items
        hidden = [self._message(item) if type(item) is dict else self.hide(item) for item in items]
        if isinstance(items[0], str):  # perhaps a command line
            for index, flag in enumerate(items[:-1]):
                is_flag = isinstance(flag, str) and flag.startswith("--") and "=" not in flag
                if is_flag and not str(items[index + 1]).startswith("--"):
                    hidden[index + 1] = self._under(_names(hidden[index]), items[index + 1])
        return _same_or(items, hidden)

    def _message(self, message: dict[Any, Any]) -> Any:
        if id(message) in self._seen:
            return self._seen[id(message)][1]
        try:
            key = hash(_encode(message))  # many times quicker than a walk
        except (TypeError, ValueError):
            return self.hide(message)
        if key in _known_clean:
            self._seen[id(message)] = message, message
            self._clean.add(id(message))
            return message
        if (hidden := self.hide(message)) is message:
            _remember_clean(key)
        return hidden

    def _pairs(self, pairs: Mapping[Any, Any]) -> Any:
        hidden: dict[Any, Any] = {}
        changed = False
        for key, item in pairs.items():
            name, names = _read_key(key) if isinstance(key, str) else (key, None)
            if key == "value":  # as in {"name": "API_KEY", "value": ...}
                label = pairs.get("name", pairs.get("key"))
                names = _names(label) if isinstance(label, str) else None
            elif names is _Names.TOKEN and "logprob" in pairs:
                names = None
            elif names is _Names.HEADERS and "server_url" in pairs:  # a hosted MCP tool's
                names = _Names.KEY
            new = self.hide(item) if names is None else self._under(names, item)
            hidden[f"{name} ({len(hidden) + 1})" if name in hidden else name] = new
            changed = changed or new is not item or name != key
        return hidden if changed else pairs

    def _under(self, names: _Names | None, value: Any) -> Any:
        """A value, given what its key names."""
        if names is _Names.CURSOR and isinstance(value, str) and "://" not in value:
            return value
        if names is _Names.HEADERS and isinstance(value, list | tuple):
            return _same_or(value, [self._header(item) for item in value])
        if names is _Names.QUERY and isinstance(value, str):
            query = _hide_in_text(f"?{value}")[1:]
            return value if query == value else query
        if names not in _CREDENTIALS:
            return self.hide(value)
        if isinstance(value, str):
            return SECRET if _is_secret(names, value) else self.hide(value)
        if isinstance(value, list | tuple):
            return _same_or(value, [self._under(names, item) for item in value])
        if isinstance(value, Mapping) and not _is_schema(value):
            inner = _Names.KEY if names is _Names.COOKIE else names
            pairs = self.hide(value)
            hidden = {key: self._under(inner, item) for key, item in pairs.items()}
            return pairs if hidden == pairs else hidden
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return SECRET if is_number and names is _Names.PASSWORD else self.hide(value)

    def _header(self, header: Any) -> Any:
        match header:
            case [str(name), value]:
                return _same_or(header, [self.hide(name), self._under(_names(name), value)])
        return self.hide(header)


def _same_or(items: Any, hidden: list[Any]) -> Any:
    if all(new is old for new, old in zip(hidden, items, strict=True)):
        return items
    return tuple(hidden) if isinstance(items, tuple) else hidden


def _read_key(key: str) -> tuple[str, _Names | None]:
    return _read_short_key(key) if len(key) <= _LONGEST_NAME else (_hide_in_text(key), None)


@lru_cache(maxsize=8192)
def _read_short_key(key: str) -> tuple[str, _Names | None]:
    """The key with any credential in it hidden, and what it says of its value."""
    hidden = _hide_in_text(key)
    is_name = SECRET not in hidden and key.count(" ") <= 3  # and not a sentence
    return hidden, _meaning(key) if is_name else None


def _names(key: str) -> _Names | None:
    return _read_key(key)[1]


def _is_schema(value: Mapping[Any, Any]) -> bool:
    """Whether this describes a parameter, and is not its value."""
    kind = value.get("type")
    kind = kind[0] if isinstance(kind, list) and kind else kind
    return (
        (isinstance(kind, str) and kind.lower() in _JSON_TYPES)
        or not _SCHEMA_KEYS.isdisjoint(value)
        or value.keys() <= {"title", "description", "enum"}
    )


def _is_secret(names: _Names | None, value: str) -> bool:
    if names is _Names.TOKEN and len(value) < 6:
        return False
    if names is _Names.COOKIE and "=" not in value:
        return False
    return not _PLACEHOLDER.fullmatch(value)


def _hide_in_text(text: str) -> str:
    if (key := hash(text)) in _known_clean:
        return text
    may_hold_one = any(map(text.lower().__contains__, _SIGNS))
    hidden = _hide_in_new_text(text) if may_hold_one else text
    if hidden != text:
        return hidden
    _remember_clean(key)
    return text


def _remember_clean(key: int) -> None:
    if len(_known_clean) >= _MOST_KNOWN:
        _known_clean.clear()
    _known_clean.add(key)


def _hide_in_new_text(text: str) -> str:
    if text.lstrip().startswith(("{", "[")):
        # Read as data, so that a tool's arguments get the same treatment as text and parsed.
        try:
            value = json.loads(text)
            if (hidden := hide_credentials(value)) is value:
                return text
            separators = (", ", ": ") if '": ' in text else (",", ":")
            return json.dumps(hidden, ensure_ascii=text.isascii(), separators=separators)
        except (ValueError, RecursionError):
            pass
    for _ in range(4):  # hiding one credential can uncover the start of another
        before, lower = text, text.lower()
        for start, shape in _SHAPES:
            if start in lower:
                text = _replaced(text, ((*found.span(1), SECRET) for found in shape.finditer(text)))
        text = _replaced(text, _named_values(text))
        if text == before:
            break
    return text


def _replaced(text: str, changes: Iterator[tuple[int, int, str]]) -> str:
    parts: list[str] = []
    done = 0
    for start, end, new in changes:
        parts += text[done:start], new
        done = end
    return "".join([*parts, text[done:]])


def _named_values(text: str) -> Iterator[tuple[int, int, str]]:
    """The values in the likes of ``password="x"``, ``API_KEY=x``, ``?key=x`` and ``--token x``."""
    lower, done = text.replace("İ", "I").lower(), 0  # the one letter that would grow longer
    patterns = (pattern for ending, pattern in _NAME_ENDS.items() if ending in lower)
    ends = {found.end(): found[1] for pattern in patterns for found in pattern.finditer(lower)}
    has_flags = "--" in text
    for position, separator in sorted(ends.items()):
        needs_flag = ":" not in separator and "=" not in separator
        if position <= done or (needs_flag and not has_flags):
            continue
        before = text[max(0, position - _LONGEST_NAME) : position]
        name = before[len(before) - _match_end(_NAME_BACKWARDS, before[::-1], 0) :]
        lead = before[: -len(name)]
        if lead.endswith("\\"):  # the letter of an escape such as \n
            name, lead = name[1:], "\n"
        if needs_flag and not name.startswith("--"):
            continue
        start, names = position + len(separator), _meaning(name)
        if in_query := lead.endswith(("?", "&", "&amp;")) and separator == "=":
            last = name.lower().rpartition("-")[2]
            is_long = _match_end(_BARE_VALUE, text, start, 20) == start + 20
            if last in (*_QUERY_NAMES, "key", "pwd", "token") and (last != "code" or is_long):
                names = _Names.KEY
        elif name.lower() == "pwd" and lead.endswith(";"):  # in a connection string
            names = _Names.PASSWORD
        if names not in _CREDENTIALS:
            continue
        if quote := _OPENING_QUOTE.match(text, start):
            change = _quoted_value(text, quote.end(), quote[1], names)
        else:
            starts_line = not lead.rpartition("\n")[2].strip(" \t-")
            change = _bare_value(text, start, separator, names, in_query, starts_line)
        if change is not None:
            done = change[1]
            yield change


@lru_cache(maxsize=1024)
def _meaning(name: str) -> _Names | None:
    words = " ".join(_WORD.findall(name)).lower()
    return next((names for rule, names in _NAME_RULES if rule.search(words)), None)


def _match_end(pattern: re.Pattern[str], text: str, start: int, most: int | None = None) -> int:
    found = pattern.match(text, start, len(text) if most is None else start + most)
    return start if found is None else found.end()


@lru_cache
def _up_to(quote: str) -> re.Pattern[str]:
    """Text up to a closing quote that is escaped as often as the opening one, or the line's end."""
    return re.compile(rf"(?:[^\\\n{quote[-1]}]++|(?!{re.escape(quote)})\\++.?)*+")


def _quoted_value(
    text: str, start: int, quote: str, names: _Names | None
) -> tuple[int, int, str] | None:
    end = _match_end(_up_to(quote), text, start)
    # In `input("Password: ")`, the quote closes a text and opens none.
    if text.startswith((")", ",", " "), start) or not _is_secret(names, text[start:end]):
        return None
    if names is _Names.TOKEN and "logprob" in text[end : end + 20]:
        return None
    return start, end, SECRET


def _bare_value(
    text: str, start: int, separator: str, names: _Names | None, in_query: bool, starts_line: bool
) -> tuple[int, int, str] | None:
    """Without quotes, what follows a name may as well be prose or code."""
    has_scheme = _SCHEME.match(text, start)
    start = has_scheme.end() if has_scheme else start
    pattern = _REST_OF_HEADER if names is _Names.COOKIE else _BARE_VALUE
    end = _match_end(pattern, text, start, _LONGEST_JUDGED)
    value, following = text[start:end], text[end : end + 1]
    if value.startswith(("--", "$")) or not _is_secret(names, value):
        return None
    if not in_query and names is not _Names.COOKIE:
        is_variable = value.replace("_", "").isalpha() and _meaning(value) in _CREDENTIALS
        is_variable &= value.islower() and following in (",", ")")
        if following in ("(", "[") or is_variable or _DOTTED_NAME.fullmatch(value):
            return None
        if value.replace(".", "").isdecimal():
            if names is not _Names.PASSWORD or len(value) < 4:
                return None
            if quote := separator.partition(":")[0].strip():  # JSON stays JSON
                return start, end, f"{quote}{SECRET}{quote}"
        elif separator != "=" and not _LETTERS_AND_DIGITS.match(value):
            is_setting = starts_line and following in ("", "\n", "\r") and ":" in separator
            is_header = has_scheme and not value.islower()
            if value.endswith((".", "?")) or not (is_setting or is_header or separator == " "):
                return None
    return start, _match_end(pattern, text, start), SECRET
