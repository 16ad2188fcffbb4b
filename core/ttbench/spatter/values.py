"""The keys and plain values of a suite, read strictly: nothing is cut off or guessed."""

import re
import reprlib
from collections.abc import Mapping

from ttbench.errors import InvalidInput

MAX_NUMBER = 2**63 - 1
_MAX_DIGITS = len(str(MAX_NUMBER))
_SEPARATORS = re.compile(r"[-_\s]")


def shown(value: object) -> str:
    """A user's value, short enough for a message."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, int) and abs(value) >= 10**40:
        return "a number of over 40 digits"
    if isinstance(value, str):
        return repr(value[:60]) + ("..." if len(value) > 60 else "")
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    return reprlib.repr(value)


def whole_number(value: object, field: str, least: int, most: int = MAX_NUMBER) -> int:
    """A JSON number with no fraction, such as 20, 20.0 or 2e1."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        hint = " (write it without quotes)" if isinstance(value, str) and value.isdigit() else ""
        raise InvalidInput(f"must be a whole number, not {shown(value)}{hint}", field=field)
    if value < least:
        raise InvalidInput(f"must be at least {least}, not {shown(value)}", field=field)
    if value > most:
        raise InvalidInput(f"must be at most {most:,}, not {shown(value)}", field=field)
    return value


def decimal(text: str, field: str, least: int, most: int = MAX_NUMBER) -> int:
    """A number in a flag or a generator: decimal digits and nothing after them."""
    if not re.fullmatch("[-+]?[0-9]+", text):
        raise InvalidInput(f"must be a whole number in digits, not {shown(text)}", field=field)
    if len(text) > 2 * _MAX_DIGITS:
        raise InvalidInput(f"must be from {least} to {most:,}, not {shown(text)}", field=field)
    return whole_number(int(text), field, least, most)


def switch(value: object, field: str) -> bool:
    if value not in (True, False):  # 0 and 1 pass too: older suites write switches so
        raise InvalidInput(f"must be true or false, not {shown(value)}", field=field)
    return bool(value)


def choice(value: object, field: str, allowed: tuple[str, ...]) -> str:
    """One of some lower-case words, given in any letter case."""
    if not isinstance(value, str) or value.lower() not in allowed:
        listed = f"{', '.join(allowed[:-1])} or {allowed[-1]}"
        raise InvalidInput(f"must be {listed}, not {shown(value)}", field=field)
    return value.lower()


class Keys:
    """The keys of an object, known whatever their letter case and separators."""

    def __init__(self, *names: str, **aliases: str) -> None:
        self._by_letters = {_letters(name): name for name in names} | aliases

    def name(self, key: str) -> str | None:
        return self._by_letters.get(_letters(key))

    def sort(self, given: Mapping[str, object], path: str) -> tuple[dict[str, object], list[str]]:
        """The known values under their proper names, and the keys that are unknown."""
        known: dict[str, object] = {}
        spellings: dict[str, str] = {}
        unknown = []
        for key, value in given.items():
            name = self.name(key)
            if name is None:
                unknown.append(key)
            elif known.setdefault(name, value) is not value and known[name] != value:
                both = f"{shown(spellings[name])} and {shown(key)}"
                raise InvalidInput(f"is given as both {both}; keep one", field=f"{path}.{name}")
            else:
                spellings[name] = key
        return known, unknown


def _letters(key: str) -> str:
    return _SEPARATORS.sub("", key).lower()
