"""Field types that the models share."""

from datetime import datetime, timezone
from typing import Annotated, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, Field, PlainSerializer, WithJsonSchema

from ttbench.text import storable

T = TypeVar("T")


def to_utc(time: datetime) -> datetime:
    """A time with no zone is taken as UTC."""
    if time.tzinfo is None:
        return time.replace(tzinfo=timezone.utc)
    try:
        return time.astimezone(timezone.utc)
    except OverflowError:
        raise ValueError("the time is out of range") from None


def format_time(time: datetime) -> str:
    return to_utc(time).isoformat(timespec="microseconds").replace("+00:00", "Z")


def _label_key(key: str) -> str:
    if "=" in key:
        raise ValueError("a label's key cannot hold '='")
    return key


Time = Annotated[
    datetime,
    AfterValidator(to_utc),
    PlainSerializer(format_time, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
Id = Annotated[int, Field(ge=0, lt=2**63)]
Text = Annotated[str, Field(max_length=256), AfterValidator(storable)]
LabelKey = Annotated[
    str, Field(min_length=1, max_length=64), AfterValidator(storable), AfterValidator(_label_key)
]
Labels = Annotated[dict[LabelKey, Text], Field(max_length=32)]


class Page(BaseModel, Generic[T]):
    """Part of a list, newest first. Pass `next` as `cursor` for the rest."""

    items: list[T]
    next: str | None = None
