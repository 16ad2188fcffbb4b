"""Users' text, on its way into SQL and onto terminals."""

import re

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")  # embeddings, overrides and isolates


def storable(text: str) -> str:
    """Return the text, or raise `ValueError` if a database could not hold it."""
    if found := _UNSTORABLE.search(text):
        cause = "a NUL character" if found[0] == "\0" else "half of a surrogate pair"
        raise ValueError(f"text cannot hold {cause}")
    return text


def printable(text: str) -> str:
    """The text with control characters spelled out, but for tabs and line ends."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def in_order(text: str) -> str:
    """The text with the characters that would reorder what follows it spelled out."""
    return _REORDERING.sub(lambda found: ascii(found[0])[1:-1], text)


def displayable(text: str) -> str:
    """For people to read. What is stored goes through `printable` alone, which must not change."""
    return in_order(printable(text))
