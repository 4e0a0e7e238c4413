"""Knows credentials by their names and shapes, and hides them in text.

Time is linear in the text: each pattern starts at a literal, and stops where the next could start.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache, lru_cache

from ._names import SECRET

# For the tables of patterns: compiling them all would slow every start, and few are ever needed.
_compiled = cache(re.compile)


class Names(Enum):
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
    "|groq|mistral|cohere|deepseek|openrouter|together|azure|aws|google|pinecone|tavily|serpapi"
    "|supabase|sendgrid|mailgun|twilio"
)
# What may follow a credential's name, as in API_KEY_PROD, and leave it one.
_VARIANTS = (
    "value|pem|hash|base64|base|confirmation|confirm|prod|production|staging|dev|test|backup"
)
_VARIANT = re.compile(rf"(?<=\w) (?:{_VARIANTS})$")
# Names of a question or an action, as of a flag, a node or a tool.
_VERBS = "has|is|needs|requires|use|uses|forgot|reset|change|check|verify|validate"
_PAGING = "page|paging|pagination|next|prev|previous|continuation|continue|cursor|sync|resume"
_OTHER_TOKENS = (
    "progress|idempotency|request|cancel|cancellation|per|first|last|start|end|stop|special"
    "|bos|eos|pad|unk|sep|cls|mask|input|output|prompt|completion|max|new|from|to|base|quote"
)
# Matched against a key's words, in lower case and joined by spaces. The first match decides.
_NAME_RULES = [
    (rf"(?:^| )(?:{words})$", names)
    for words, names in (
        (rf"(?:{_PAGING}) ?token|cursor|encrypted content", Names.CURSOR),
        (rf"(?:{_OTHER_TOKENS}) token|^pwd|old ?pwd", None),
        (rf"^(?:{_VERBS}) (?:password|auth)|^(?:has|is|needs|requires) .*", None),
        (r"\w*(?:password|passwd|passphrase|passcode|secret)s?|\w*pwd", Names.PASSWORD),
        (r"(?:db|smtp|mail|user|admin|auth) pass|secret (?:string|value)", Names.PASSWORD),
        (r"^token", Names.TOKEN),
        (rf"\w*token|\w*apikey|(?:{_KINDS_OF_KEY}) ?key|api ?keys", Names.KEY),
        (r"(?:access|refresh|api|auth) tokens|credentials?|jwt|bearer", Names.KEY),
        (r"(?:^|^x .*|(?:basic|bearer|http|proxy|api|smtp|redis) )auth", Names.KEY),
        (r"(?:^|(?:proxy|x|http|headers?) )authorization|auth(?:orization)? header", Names.KEY),
        (r"process command (?:args|line)", Names.KEY),
        (r"cookies?", Names.COOKIE),
        (r"headers", Names.HEADERS),
        (r"url query|query string", Names.QUERY),
    )
]
CREDENTIALS = (Names.PASSWORD, Names.KEY, Names.TOKEN, Names.COOKIE)
LONGEST_NAME = 100

JSON_TYPES = ("string", "integer", "number", "boolean", "object", "array", "null")
_PLACEHOLDER = re.compile(
    rf"(?:(?:Bearer|Basic) )?(?:{re.escape(SECRET)}|\$?{{{{? ?[\w.]+ ?}}?}}|\$[A-Z_]+|<[\w -]+>"
    rf"|\*+|\.\.\.|(?:%s|{{}}|:)*)|(?i:{'|'.join(JSON_TYPES)}|str|int|none|true|false|required|optional)|\s*"
)

# Each is a literal start, and the pattern of the rest.
_KEY_SHAPES = {
    "sk-": r"(?=[a-z_-]{0,40}[A-Z0-9])(?=[\w-]{0,60}?[A-Za-z0-9]{10})[\w-]{20,}",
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
    (start.lower(), f"(?a){pattern}")
    for start, pattern in (
        (
            "private key",
            r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
            r"(?:(?:\s|\\+[nr])*+(?:[A-Za-z-]{1,12}: [\w,-]+|[A-Za-z0-9+/=]++))++"
            r"(?:(?:\s|\\+[nr])*+-----END [A-Z ]{1,40}-----)?)",
        ),
        ("://", r"""://[^\s/:"'<>\[]*+:(?!\d+[?#,])([^\s/"'<>]+)@"""),
        # A database's password may hold a slash, and a token may stand in a user's place.
        ("://", r"""://(?<!http://)(?<!https://)[\w.%-]*+:(?!\d+/)([^\s"'<>@:]{1,200}+)@"""),
        ("://", r"://(?=[\w-]{0,40}\d)([\w-]{20,}+)(?::x-oauth-basic|:)?@"),
        ("curl ", r"""curl (?:[^\n]{0,200}? )?(?:-u|--user) ["']?[\w.@-]++:(?!\$)([^\s"'\\]+)"""),
        ("password '", r"(?:WITH|ENCRYPTED|LOGIN|SET) PASSWORD '([^'\n]{1,200})'"),
        ("identified by '", r"IDENTIFIED BY '([^'\n]{1,200})'"),
        (
            "</",
            r"<(?i:(?:\w{1,12}:)?(?:password|(?:api|access|auth|client)_?(?:key|token|secret)))>"
            r"(?![$*{.])([^\s<>]{1,400}+)</",
        ),
        (  # headers as pairs, which is how ASGI and HTTP clients print them
            "', ",
            r"\(b?'(?i:(?:proxy-)?authorization|cookie|x-[a-z-]{0,20}(?:key|token)|api-key)', "
            r"b?'(?=[^'\n]{0,400}[\d=])([^'\n]{8,}+)'\)",
        ),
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
    ending: rf"{ending}s?(?:_(?:{_VARIANTS}))?(?=({_SEPARATOR}))"
    for ending in (*_ENDINGS, *_QUERY_NAMES)
}
_NAME_BACKWARDS = re.compile(r"[\w.-]*", re.ASCII)
_OPENING_QUOTE = re.compile(r"""(?:\[?b?)(\\{0,7}["'])""")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token|Bot|ApiKey) (?=\S)", re.IGNORECASE)
_BARE_VALUE = re.compile(r"""[^\s"'&;,<>(){}\[\]\\`]+""")
_REST_OF_HEADER = re.compile(r"""[^\r\n"'\\]+""")
_DOTTED_NAME = re.compile(r"[a-z_]+(?:\.[A-Za-z_]+)+")
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{6}")
_OPAQUE = re.compile(r"(?=\S*\d)\S{16,}")
_AFTER_A_FLAG = ("flag", "option", "argument", "parameter", "switch", "and", "or", "to", "is")
_LONGEST_JUDGED = 200  # characters of a bare value, so that judging many stays linear

# Most texts hold none of these, in lower case, and need no closer look.
_SIGNS = (
    *(start for start, _ in _SHAPES if start not in ("bearer ", "</", "', ", "password '")),
    *(ending for ending in _ENDINGS if not ending.startswith(("pass", "authori"))),
    *("pass", "process.command", "server_url"),
    *(f"{name}=" for name in _QUERY_NAMES),
)


def may_hold_credentials(text: str) -> bool:
    return any(map(text.lower().__contains__, _SIGNS))


def is_secret(names: Names | None, value: str) -> bool:
    if names is Names.TOKEN and len(value) < 6:
        return False
    if names is Names.COOKIE and "=" not in value and not _OPAQUE.fullmatch(value):
        return False
    return not _PLACEHOLDER.fullmatch(value)


def hide_in_prose(text: str) -> str:
    """Any text, read as prose, code or a command, and never parsed."""
    for _ in range(4):  # hiding one credential can uncover the start of another
        before, lower = text, text.lower()
        for start, shape in _SHAPES:
            if start in lower:
                text = _replaced(
                    text, ((*found.span(1), SECRET) for found in _compiled(shape).finditer(text))
                )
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
    patterns = (_compiled(pattern) for ending, pattern in _NAME_ENDS.items() if ending in lower)
    ends = {found.end(): found[1] for pattern in patterns for found in pattern.finditer(lower)}
    has_flags = "--" in text
    for position, separator in sorted(ends.items()):
        needs_flag = ":" not in separator and "=" not in separator
        if position <= done or (needs_flag and not has_flags):
            continue
        before = text[max(0, position - LONGEST_NAME) : position]
        name = before[len(before) - _match_end(_NAME_BACKWARDS, before[::-1], 0) :]
        lead = before[: -len(name)]
        if lead.endswith("\\"):  # the letter of an escape such as \n
            name, lead = name[1:], "\n"
        if needs_flag and not name.startswith("--"):
            continue
        start, names = position + len(separator), meaning(name)
        if in_query := lead.endswith(("?", "&", "&amp;")) and separator == "=":
            last = name.lower().rpartition("-")[2]
            is_long = _match_end(_BARE_VALUE, text, start, 20) == start + 20
            if last in (*_QUERY_NAMES, "key", "pwd", "token") and (last != "code" or is_long):
                names = Names.KEY
        elif name.lower() == "pwd" and lead.endswith(";"):  # in a connection string
            names = Names.PASSWORD
        if names not in CREDENTIALS:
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
def meaning(name: str) -> Names | None:
    words = " ".join(_WORD.findall(name)).lower()
    for spelling in (words, _VARIANT.sub("", words)):
        for rule, names in _NAME_RULES:
            if _compiled(rule).search(spelling):
                return names
    return None


def _match_end(pattern: re.Pattern[str], text: str, start: int, most: int | None = None) -> int:
    found = pattern.match(text, start, len(text) if most is None else start + most)
    return start if found is None else found.end()


@lru_cache
def _up_to(quote: str) -> re.Pattern[str]:
    """Text up to a closing quote that is escaped as often as the opening one, or the line's end."""
    return re.compile(rf"(?:[^\\\n{quote[-1]}]++|(?!{re.escape(quote)})\\++.?)*+")


def _quoted_value(
    text: str, start: int, quote: str, names: Names | None
) -> tuple[int, int, str] | None:
    end = _match_end(_up_to(quote), text, start)
    # In `input("Password: ")`, the quote closes a text and opens none.
    if text.startswith((")", ",", " "), start) or not is_secret(names, text[start:end]):
        return None
    if names is Names.TOKEN and "logprob" in text[end : end + 20]:
        return None
    return start, end, SECRET


def _bare_value(
    text: str, start: int, separator: str, names: Names | None, in_query: bool, starts_line: bool
) -> tuple[int, int, str] | None:
    """Without quotes, what follows a name may as well be prose or code."""
    has_scheme = _SCHEME.match(text, start)
    start = has_scheme.end() if has_scheme else start
    pattern = _REST_OF_HEADER if names is Names.COOKIE else _BARE_VALUE
    end = _match_end(pattern, text, start, _LONGEST_JUDGED)
    value, following = text[start:end], text[end : end + 1]
    if value.startswith(("--", "$")) or not is_secret(names, value):
        return None
    if separator == " " and value.rstrip(".") in _AFTER_A_FLAG:  # prose about a command
        return None
    if not in_query and names is not Names.COOKIE:
        is_variable = value.replace("_", "").isalpha() and meaning(value) in CREDENTIALS
        is_variable &= value.islower() and following in (",", ")")
        if following in ("(", "[") or is_variable or _DOTTED_NAME.fullmatch(value):
            return None
        if value.replace(".", "").isdecimal():
            if names is not Names.PASSWORD or len(value) < 4:
                return None
            if quote := separator.partition(":")[0].strip():  # JSON stays JSON
                return start, end, f"{quote}{SECRET}{quote}"
        elif separator != "=" and not _LETTERS_AND_DIGITS.match(value):
            is_setting = starts_line and following in ("", "\n", "\r") and ":" in separator
            is_header = has_scheme and not value.islower()
            if value.endswith((".", "?")) or not (is_setting or is_header or separator == " "):
                return None
    return start, _match_end(pattern, text, start), SECRET
