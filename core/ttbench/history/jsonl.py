"""Reading results from JSON Lines, where nothing can be taken on trust."""

import codecs
import math
import mmap
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from typing import Annotated, Any, BinaryIO, Literal, NamedTuple

from pydantic import ConfigDict, Field, ValidationError
from pydantic_core import to_json

from ttbench.errors import Forbidden, InvalidInput, TooLarge, TTBenchError
from ttbench.hardware import dram_peak_share
from ttbench.history.configs import MAX_STORED_BYTES, Stored, to_stored
from ttbench.history.metrics import MAX_METRICS, checked_metrics
from ttbench.large_json import LazyArray, lift_patterns
from ttbench.models.common import Id, Time
from ttbench.models.results import (
    NAMED_KINDS,
    PROFILE,
    Measurement,
    Metric,
    ResultDevice,
    Retraction,
)
from ttbench.profiles.header import find_header
from ttbench.profiles.rows import MAX_CALL_BYTES, unpack
from ttbench.submission.body import MAX_BODY_BYTES, ValueCounter
from ttbench.validation import invalid_input

MAX_FILE_BYTES = 4 * 2**30
MAX_LINE_BYTES = 4 * MAX_BODY_BYTES  # an export spells out two generated patterns
_SHORT_LINE = 2**16
_LONG_LINE = 2**20  # from here on, a line's patterns stay in the file
_REMEMBERED_BYTES = 2**22  # of configurations that need not be checked again
_CLOCK_SKEW = timedelta(days=1)
_MAX_SAMPLES = 100_000
_NO_NUL = r"^[^\x00]*$"

_Text = Annotated[str, Field(max_length=256, pattern=_NO_NUL)]
_LongText = Annotated[str, Field(max_length=2**14, pattern=_NO_NUL)]  # such as all requirements
_Name = Annotated[_Text, Field(min_length=1)]
_Seconds = Annotated[float, Field(ge=1e-12, le=1e9)]
_Figure = Annotated[float, Field(ge=-1e30, le=1e30)]
_Rate = Annotated[float, Field(ge=0)]
_Chips = Annotated[int, Field(ge=1, le=4096)]
_CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False)


class _Device(ResultDevice):
    model_config = _CHECKED

    name: _Name
    host: _Text | None = None
    backend: Literal["cpu", "tenstorrent", "cuda"]
    arch: _Name
    card: _Name
    mesh: tuple[_Chips, _Chips] = (1, 1)
    firmware: _Text | None = None
    neighbours: Id | None = None


class _Metric(Metric):
    model_config = _CHECKED

    name: _Name
    value: _Figure
    unit: Annotated[_Text, Field(max_length=64)]
    samples: list[_Figure] = Field(default_factory=list, max_length=_MAX_SAMPLES)


class _Retraction(Retraction):
    model_config = _CHECKED

    user: _Name
    note: _Text = ""


class _Line(Measurement):
    model_config = _CHECKED

    # The store that a line came from gave these; this one gives its own.
    id: Any = None
    series: Any = None
    job_id: Any = None
    kernel: Any = None
    summary: Any = None
    branch: Any = None
    runtime: Any = None
    origin: Any = None

    case: Id = 0
    name: _Text = ""
    user: _Text = ""
    created_at: Time | None = None  # type: ignore[assignment]
    error: Annotated[str, Field(max_length=2**16)] | None = None
    bytes: Id
    samples_s: list[_Seconds] = Field(default_factory=list, max_length=_MAX_SAMPLES)
    time_s: _Seconds | None = None
    bandwidth_mb_s: _Rate | None = None
    device_cycles: Id | None = None
    cores: Id | None = None
    flops: _Rate | None = None
    peak_share: _Rate | None = None
    device: _Device
    software: dict[_Name, _LongText] = Field(default_factory=dict, max_length=64)
    metrics: list[_Metric] = Field(default_factory=list, max_length=MAX_METRICS)  # type: ignore[assignment]
    retracted: _Retraction | None = None
    profile: Annotated[str, Field(min_length=1, max_length=MAX_CALL_BYTES)] | None = None


_validate: Callable[[bytes], _Line] = _Line.__pydantic_validator__.validate_json


@dataclass(frozen=True, kw_only=True)
class ImportRules:
    """Who imports a file, and how."""

    user: str
    others: Literal["keep", "adopt", "refuse"]  # what to do with a line that names another user
    now: datetime
    undated_at: datetime | None = None  # the time of lines that have none; else they are refused


class Line(NamedTuple):
    number: int
    size: int  # in the file
    text: bytes
    arrays: Mapping[str, LazyArray] = {}  # by the strings that stand for them in `text`


def lines_of(file: BinaryIO) -> Iterator[Line]:
    for number in count(1):
        if not (text := file.readline(_LONG_LINE)):
            return
        if (size := len(text)) < _LONG_LINE:
            yield Line(number, size, text)
            continue
        while not text.endswith(b"\n") and (text := file.readline(_LONG_LINE)):
            if (size := size + len(text)) > MAX_LINE_BYTES:
                limit = f"it is over the limit of {MAX_LINE_BYTES:,} bytes for one line"
                raise TooLarge(limit, field=f"line {number}")
        source, end = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), file.tell()
        yield Line(number, size, *lift_patterns(source, end - size, end, MAX_STORED_BYTES))


class Reader:
    """Checks lines. Configurations repeat and are slow to check, so it keeps some."""

    def __init__(self, rules: ImportRules) -> None:
        self._rules = rules
        self._known: dict[bytes, Stored] = {}
        self._known_bytes = 0
        self.warnings: dict[str, str] = {}  # the first of each sort

    def read(self, line: Line) -> tuple[Measurement, dict[str, bytes]] | None:
        """The line's result with its long patterns and its profile, or None for a blank line."""
        try:
            if (result := _parse(line.text)) is None:
                return None
            _check_origin(result, self._rules)
            self._check_date(result, line.number)
            _check_figures(result)
            _derive_figures(result)
            if result.metrics:
                vars(result)["metrics"] = checked_metrics(result)
            stored = _with_arrays(result, line.arrays) if line.arrays else self._stored(result)
            blobs = stored.blobs | _take_profile(result) if result.profile else stored.blobs
        except TTBenchError as error:
            raise type(error)(str(error), field=f"line {line.number}") from None
        # Lines with one setup share its objects, which saves working out its digest for each.
        setup = {"config": stored.config, "options": stored.options}
        vars(result).update(setup, job_id=None, imported=True)
        return result, blobs

    def _check_date(self, result: _Line, number: int) -> None:
        """A result that is dated ahead stays its line's newest. In a file that someone wrote that
        is a slip, but an export, whose lines have ids, says what a store's clock said."""
        if result.created_at is None:
            if self._rules.undated_at is None:
                raise InvalidInput("field required", field="created_at")
            result.created_at = self._rules.undated_at
        elif result.created_at - self._rules.now > _CLOCK_SKEW:
            ahead = f"{result.created_at:%Y-%m-%d} is in the future"
            if result.id is None:
                raise InvalidInput(ahead, field="created_at")
            advice = "such results stay their lines' newest until then, unless they are retracted"
            self.warnings.setdefault("created_at", f"line {number}: {ahead}; {advice}")

    def _stored(self, result: _Line) -> Stored:
        spelling = to_json([result.kind, result.config, result.options])
        if (stored := self._known.get(spelling)) is None:
            self._known_bytes += len(spelling)
            if self._known_bytes > _REMEMBERED_BYTES:
                self._known, self._known_bytes = {}, len(spelling)
            stored = self._known[spelling] = to_stored(result.kind, result.config, result.options)
        return stored


def _with_arrays(result: _Line, arrays: Mapping[str, LazyArray]) -> Stored:
    found = {k: arrays[v] for k, v in result.config.items() if isinstance(v, str) and v in arrays}
    if len(found) < len(arrays):
        raise InvalidInput(f"only a pattern of `config` may be over {MAX_STORED_BYTES:,} bytes")
    return to_stored(result.kind, result.config | found, result.options)


def _take_profile(result: _Line) -> dict[str, bytes]:
    """Check the profile, and leave its digest in its place."""
    try:
        data = b64decode(result.profile or "", validate=True)
    except ValueError:
        raise InvalidInput("give it as `ttbench export` writes it", field="profile") from None
    rows, digest = unpack(data)
    if result.fidelity == "simulated" and rows.has_times:
        raise InvalidInput("a simulated result cannot have times", field="profile")
    result.profile = digest
    return {digest: data}


def _parse(line: bytes) -> _Line | None:
    if len(line) > _SHORT_LINE:
        ValueCounter().add(line)
    if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
        return None
    try:
        return _validate(line)
    except ValidationError as error:
        raise _explain(error, line) from None


def _explain(error: ValidationError, line: bytes) -> InvalidInput:
    complaints: list[Any] = error.errors(include_input=False)
    first = complaints[0]
    if first["type"] == "string_pattern_mismatch":
        first["msg"] = "text cannot hold a NUL character"
    if first["loc"]:
        return invalid_input(complaints)
    try:
        text = line.decode()
    except UnicodeDecodeError:
        return InvalidInput("this is not UTF-8 text: save the file as UTF-8, uncompressed")
    if find_header(line):
        return InvalidInput("this is a profile: send it to POST /profiles, or `import_profiles`")
    if "\r" in text:
        return InvalidInput("lines must end in LF or CRLF, not in a CR alone")
    if not text.startswith("{"):
        return InvalidInput(
            f"{text[:40]!r} is not a JSON object. Give one result a line, as `ttbench export` "
            "writes them, or give a Spatter table with its --suite"
        )
    cause = first["msg"].removeprefix("Invalid JSON: ").replace("at line 1 ", "at ")
    return InvalidInput(f"not one whole JSON object, as each line must be: {cause}")


def _check_origin(result: _Line, rules: ImportRules) -> None:
    if result.user != rules.user:
        if not result.user or rules.others == "adopt":
            result.user = rules.user
        elif rules.others == "refuse":
            raise Forbidden(
                f"only an admin can import results as {result.user!r}; "
                "--as-me records them under your own name"
            )
    if result.retracted and rules.others != "keep":
        result.retracted.user = rules.user


def _check_figures(result: _Line) -> None:
    if result.kind in NAMED_KINDS and not result.name:
        fault = f"a {result.kind}'s series go by its name, so give it one"
        raise InvalidInput(fault, field="name")
    if result.kind == PROFILE and not (result.profile and result.fidelity == "measured"):
        raise InvalidInput("import a card's CSV, or what `ttbench export` wrote", field="profile")
    if result.profile and not (result.verified and result.kind in NAMED_KINDS):
        raise InvalidInput("only a profile or a command that succeeded has one", field="profile")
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
    figures = vars(result)  # far quicker than assigning through Pydantic
    if result.time_s is None and result.samples_s:
        figures["time_s"] = min(result.samples_s)
    given = result.model_fields_set
    if "bandwidth_mb_s" not in given and result.time_s and result.kind not in NAMED_KINDS:
        figures["bandwidth_mb_s"] = result.bytes / result.time_s / 1e6
    if "peak_share" not in given:
        device = result.device
        figures["peak_share"] = dram_peak_share(
            device.card, result.bandwidth_mb_s, math.prod(device.mesh)
        )
