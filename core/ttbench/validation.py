"""Pydantic's complaints, as one error that names the field."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ttbench.errors import InvalidInput
from ttbench.text import printable

M = TypeVar("M", bound=BaseModel)


def validate(model: type[M], data: object) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise invalid_input(error.errors(include_input=False)) from None


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    """For the parameters of a query, where a mistyped filter would select everything."""
    for name in given:
        if name not in known:
            field = printable(name[:64])
            guess = "".join(f", perhaps {near}" for near in get_close_matches(field, known, 1))
            takes = ", ".join(sorted(known))
            raise InvalidInput(f"unknown key{guess}; this takes {takes}", field=field)


def invalid_input(complaints: Sequence[Mapping[str, Any]]) -> InvalidInput:
    """An unknown key is named first, as a misspelled one also makes the right one missing."""
    unknown = [each for each in complaints if each["type"] == "extra_forbidden"]
    complaint = (unknown or complaints)[0]
    steps = [step for step in complaint["loc"] if step != "[key]"]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:64]}" for step in steps)
    message = "unknown key" if unknown else complaint["msg"].removeprefix("Value error, ")
    return InvalidInput(message[0].lower() + message[1:], field=printable(path[1:]) or None)
