"""Text as a search compares it."""

from unicodedata import normalize


def folded(text: str) -> str:
    """The same whatever its case, and whether an accented letter is one character or two."""
    return text.lower() if text.isascii() else normalize("NFC", text.casefold())
