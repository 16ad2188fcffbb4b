"""The query parameters that select results."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from ttbench.models.common import Id, Text, Time
from ttbench.text import storable


def _pair(label: str) -> str:
    if "=" not in label[1:]:
        raise ValueError("write it as KEY=VALUE")
    return storable(label)


def _selector(side: str) -> str:
    if side.startswith("label:"):
        _pair(side.removeprefix("label:"))
    elif side != "previous" and not re.fullmatch("[0-9]{1,18}", side):
        raise ValueError("use a job's id, label:KEY=VALUE or previous")
    return side


def _not_a_bare_year(time: object) -> object:
    """Pydantic would read 2026 or 20260131 as seconds after the start of 1970."""
    if isinstance(time, str) and re.fullmatch(r"[0-9.]{1,8}", time):
        raise ValueError("write a date as 2026-01-31, or a time as 2026-01-31T12:00:00Z")
    return time


MAX_PAIR = 321  # a label's longest key and value, and the sign between them
LabelPair = Annotated[str, Field(max_length=MAX_PAIR), AfterValidator(_pair)]
Selector = Annotated[
    str,
    Field(max_length=327, description="A job's id, label:KEY=VALUE or previous"),
    AfterValidator(_selector),
]
TypedTime = Annotated[Time, BeforeValidator(_not_a_bare_year)]
Include = Annotated[
    Literal["all"] | None,
    Field(description="`all` adds the kinds, units and backends that older clients cannot read"),
]


class ResultFilter(BaseModel):
    """A result must meet every condition that is given."""

    model_config = ConfigDict(extra="forbid")  # a mistyped filter would select everything

    job_id: Id | None = None
    series: Text | None = None
    kind: Text | None = None
    kernel: Text | None = None
    backend: Literal["cpu", "tenstorrent", "cuda"] | None = None
    arch: Text | None = None
    card: Text | None = None
    fidelity: Literal["measured", "simulated"] | None = None
    device: Text | None = None
    user: Text | None = None
    verified: bool | None = None
    label: list[LabelPair] = Field(default=[], max_length=32, description="KEY=VALUE")
    option: list[LabelPair] = Field(default=[], max_length=32, description="KEY=VALUE")
    branch: Text | None = Field(default=None, description="`main` also finds `.../refs/heads/main`")
    name: Text | None = Field(default=None, description="Text in the case's name")
    retracted: bool | None = None
    include: Include = None
    since: TypedTime | None = Field(default=None, description="At or after; UTC if it has no zone")
    until: TypedTime | None = Field(default=None, description="Before")


class PagedFilter(ResultFilter):
    limit: int = Field(default=100, ge=1, le=1000)
    cursor: Text | None = None


class PointFilter(ResultFilter):
    max_points: int = Field(default=1000, ge=10, le=10_000)
    line: list[Text] = Field(default=[], max_length=100, description="Only these lines, by id")


class ChangeFilter(PagedFilter):
    """The conditions on results apply to a change's first result."""

    expected: bool | None = Field(
        default=None, description="True also lists the marked changes that have vanished"
    )


class ExportFilter(ResultFilter):
    format: Literal["jsonl", "csv"] = "jsonl"


class CompareQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    base: Selector
    head: Selector
    threshold: float = Field(default=0.05, ge=0, le=100, description="0.05 is 5%")
    confidence: float = Field(default=0.95, ge=0.5, le=0.9999)
    across: bool = Field(default=False, description="Pair cases across devices and options")
    include: Include = None


class ImportQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    as_me: bool = Field(default=False, description="Record every result under the caller's name")
    undated: bool = Field(
        default=False,
        description="Give lines with no `created_at` the time when this file was first imported",
    )
