"""Reading results from JSON Lines, where nothing can be taken on trust."""

import hashlib
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, Any, BinaryIO, Literal

from pydantic import ConfigDict, Field, ValidationError
from pydantic_core import to_json

from ttbench.errors import Forbidden, InvalidInput, TooLarge, TTBenchError
from ttbench.hardware import dram_peak_share
from ttbench.history.configs import Stored, to_stored
from ttbench.models.common import Id, Time
from ttbench.models.results import Measurement, ResultDevice
from ttbench.submission.body import MAX_BODY_BYTES, Tally
from ttbench.validation import invalid_input

MAX_FILE_BYTES = 4 * 2**30
MAX_LINE_BYTES = 2 * MAX_BODY_BYTES
_SHORT_LINE = 2**16
_REMEMBERED_BYTES = 2**24  # of lines whose configurations need not be checked again
_CLOCK_SKEW = timedelta(days=1)
_NO_NUL = r"^[^\x00]*$"

_Text = Annotated[str, Field(max_length=256, pattern=_NO_NUL)]
_Name = Annotated[_Text, Field(min_length=1)]
_Seconds = Annotated[float, Field(ge=1e-12, le=1e9)]
_Rate = Annotated[float, Field(ge=0)]
_Chips = Annotated[int, Field(ge=1, le=4096)]
_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Device(ResultDevice):
    model_config = _CHECKED

    name: _Name
    host: _Text | None = None
    arch: _Name
    card: _Name
    mesh: tuple[_Chips, _Chips] = (1, 1)
    firmware: _Text | None = None
    neighbours: Id | None = None


class _Line(Measurement):
    model_config = _CHECKED

    # The store that a line came from gave these; this one gives its own.
    id: Any = None
    series: Any = None
    job_id: Any = None

    case: Id = 0
    name: _Text = ""
    user: _Text = ""
    created_at: Time | None = None  # type: ignore[assignment]
    error: Annotated[str, Field(max_length=2**16)] | None = None
    bytes: Id
    samples_s: list[_Seconds] = Field(default_factory=list, max_length=100_000)
    time_s: _Seconds | None = None
    bandwidth_mb_s: _Rate | None = None
    device_cycles: Id | None = None
    cores: Id | None = None
    flops: _Rate | None = None
    peak_share: _Rate | None = None
    device: _Device
    software: dict[_Name, _Text] = Field(default_factory=dict, max_length=64)


@dataclass(frozen=True, kw_only=True)
class Terms:
    """Who imports a file, and how."""

    user: str
    others: Literal["keep", "adopt", "refuse"]  # what to do with a line that names another user
    now: datetime
    undated_at: datetime | None = None  # the time of lines that have none; else they are refused


def read_results(file: BinaryIO, terms: Terms) -> Iterator[tuple[Measurement, dict[str, bytes]]]:
    """Each result with its long patterns. An error names the line."""
    configs = _Configs()
    with io.TextIOWrapper(file, "utf-8", "surrogateescape") as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 1), ""), 1):
            try:
                if (result := _parse(line)) is not None:
                    _check_origin(result, terms)
                    _check_figures(result)
                    _derive_figures(result)
                    stored = configs.stored(result)
                    vars(result).update(config=stored.config, job_id=None, imported=True)
                    yield result, stored.blobs
            except TTBenchError as error:
                raise type(error)(str(error), field=f"line {number}") from None


class _Configs:
    """A file repeats a few thousand configurations, and checking one costs more than a line."""

    def __init__(self) -> None:
        self._known: dict[bytes, Stored] = {}
        self._bytes = 0

    def stored(self, result: _Line) -> Stored:
        spelling = to_json([result.kind, result.config, result.options])
        key = hashlib.sha256(spelling).digest()
        if key not in self._known:
            self._bytes += len(spelling)
            if self._bytes > _REMEMBERED_BYTES:
                self._known, self._bytes = {}, len(spelling)
            self._known[key] = to_stored(result.kind, result.config, result.options)
        return self._known[key]


def _parse(line: str) -> _Line | None:
    if len(line) > MAX_LINE_BYTES:
        raise TooLarge(f"it is over the limit of {MAX_LINE_BYTES:,} bytes for one line")
    if len(line) > _SHORT_LINE:
        Tally().add(line.encode(errors="surrogateescape"))
    if not (line := line.lstrip("\ufeff").strip()):
        return None
    try:
        return _Line.model_validate_json(line)
    except ValidationError as error:
        raise _explain(error, line) from None


def _explain(error: ValidationError, line: str) -> InvalidInput:
    complaints = error.errors(include_input=False)
    first = complaints[0]
    if first["loc"]:
        if first["type"] == "string_pattern_mismatch":
            first["msg"] = "text cannot hold a NUL character"
        return invalid_input(complaints)
    if first["type"] == "string_unicode":
        return InvalidInput("this is not UTF-8 text: save the file as UTF-8, uncompressed")
    if not line.startswith("{"):
        return InvalidInput(
            f"{line[:40]!r} is not a JSON object. Give one result a line, as `ttbench export` "
            "writes them, or give a Spatter table with its --suite"
        )
    cause = re.sub(r"at line 1 ", "at ", first["msg"].removeprefix("Invalid JSON: "))
    return InvalidInput(f"not one whole JSON object: {cause}")


def _check_origin(result: _Line, terms: Terms) -> None:
    if result.user != terms.user:
        if not result.user or terms.others == "adopt":
            result.user = terms.user
        elif terms.others == "refuse":
            raise Forbidden(
                f"only an admin can import results as {result.user!r}; "
                "--as-me records them under your own name"
            )
    if result.created_at is None:
        if terms.undated_at is None:
            raise InvalidInput("field required", field="created_at")
        result.created_at = terms.undated_at
    elif result.created_at - terms.now > _CLOCK_SKEW:  # it would stay its series' newest
        raise InvalidInput(f"{result.created_at:%Y-%m-%d} is in the future", field="created_at")


def _check_figures(result: _Line) -> None:
    if result.verified and result.error:
        raise InvalidInput("a verified result has no error", field="error")
    if not result.verified or result.fidelity == "simulated":
        barred = ["samples_s", "time_s", "bandwidth_mb_s", "flops", "peak_share"]
        for field in barred if result.verified else [*barred, "device_cycles"]:
            if getattr(result, field) not in (None, []):
                which = "simulated" if result.verified else "failed"
                raise InvalidInput(f"a {which} result cannot have this figure", field=field)
    best = min(result.samples_s, default=None)
    if best and result.time_s and not math.isclose(result.time_s, best, rel_tol=1e-3):
        raise InvalidInput(f"must be the best of samples_s, {best:g}", field="time_s")


def _derive_figures(result: _Line) -> None:
    """Fill in those that the line leaves out, and that follow from the others."""
    if result.time_s is None and result.samples_s:
        result.time_s = min(result.samples_s)
    given = result.model_fields_set
    if "bandwidth_mb_s" not in given and result.time_s:
        result.bandwidth_mb_s = result.bytes / result.time_s / 1e6
    if "peak_share" not in given:
        device = result.device
        result.peak_share = dram_peak_share(
            device.card, result.bandwidth_mb_s, math.prod(device.mesh)
        )
