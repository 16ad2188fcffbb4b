"""The metrics in the files that a command left. `parsers.py` knows each program's format.

The files are untrusted, and are read in the worker's own process. So a file is known by its start,
only one in a known format is read further, and its values are counted before they are parsed.
"""

import json
import mmap
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import median
from typing import Any

from pydantic_core import from_json

from ttbench.command.parsers import (
    FORMATS,
    GOOGLE,
    OWN,
    TT_METAL,
    Facts,
    Figure,
    Format,
    Note,
    fitted,
)
from ttbench.errors import InvalidInput, TooLarge
from ttbench.history.metrics import MAX_METRICS, in_seconds, is_counted, is_time, normalised
from ttbench.models.results import Better, Metric

START_BYTES = 2**16
MAX_SAMPLES = 1000  # that are kept of one metric
RESERVED = ("wall_time", "outcome")

_LARGEST = 1e30
_NAMES_SHOWN = 8
# Of all of a command's files together. Long lists of times are thinned first, and count apart.
_LIMITS = {
    "bytes of JSON": 32 * 2**20,
    "values": 2_000_000,
    "arrays and objects": 250_000,
    "keys": 1_000_000,
    "timed rounds": 20_000_000,
}
_MAX_LIST_BYTES = 64 * 2**20
_TIMES = re.compile(rb'"(?:data|times)"\s*:\s*(\[[-+.,\deE\s]{4096,}\])')
_GROUPED_DIGITS = re.compile(r'(?<=": )\d{1,3}(?:,\d{3}){1,6}(?=,?\r?$)', re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True)
class Reading:
    metrics: list[Metric]
    warnings: list[str]
    facts: dict[str, Facts] = field(default_factory=dict)
    """Of each file that is in a known format."""


def read_metrics(
    files: Mapping[str, Path],
    *,
    simulated: bool,
    lower: Collection[str] = (),
    higher: Collection[str] = (),
) -> Reading:
    """The metrics of those files that are in a known format. The keys are names to show.

    Raises `InvalidInput` or `TooLarge`, naming the file. The paths must be of regular files.
    """
    reader = _Reader()
    for name in sorted(files):
        try:
            reader.read(name, files[name])
        except (InvalidInput, TooLarge) as error:
            raise type(error)(str(error), field=fitted(name)) from None
    metrics, notes = reader.finish()
    notes += _set_directions(metrics, {"lower": lower, "higher": higher})
    if simulated:
        reason = "a simulator gives only cycles, sizes and counts, so these were dropped"
        notes[:0] = [Note(each.name, reason) for each in metrics if not is_counted(each.unit)]
        metrics = [each for each in metrics if is_counted(each.unit)]
    return Reading(metrics, _warnings(notes), reader.facts)


def recognise(start: bytes) -> Format | None:
    """The format of a file that begins with these bytes."""
    text = start[:START_BYTES].decode(json.detect_encoding(start), "replace").lstrip()
    while text.startswith(("{", "[")):
        try:
            data = from_json(text, allow_partial=True)
        except ValueError:  # what comes before the fault may still show a format
            text = text[: len(text) * 7 // 8]
        else:
            return next((each for each in FORMATS if each.recognises(data)), None)
    return None


class _Reader:
    """Gathers the figures of one command's files, within the limits that they share."""

    def __init__(self) -> None:
        self.facts: dict[str, Facts] = {}
        self._figures: dict[str, list[Figure]] = {}
        self._sources: dict[str, str] = {}  # the file of each metric
        self._notes: list[Note] = []
        self._pickles: list[str] = []
        self._formats: set[Format] = set()
        self._left = dict(_LIMITS)

    def read(self, name: str, path: Path) -> None:
        with path.open("rb") as file:
            start = file.read(START_BYTES)
            if (found := recognise(start)) is None:
                self._pass_over(name, start)
                return
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as source:
                text = self._text(source, json.detect_encoding(start))
        data = _documents(text) if found is OWN else _document(text, found)
        entries = 0
        for entry in found.figures(data):
            entries += 1
            if isinstance(entry, Note):
                self._notes.append(entry)
            else:
                self._add(entry, name, may_repeat=found is OWN)
        if not entries:
            self._notes.append(Note(name, "these files list no benchmark"))
        self._formats.add(found)
        self.facts[name] = found.facts(data)

    def finish(self) -> tuple[list[Metric], list[Note]]:
        metrics, notes = [], self._notes
        for name, figures in self._figures.items():
            if metric := _metric(name, figures):
                metrics.append(metric)
            else:
                notes.append(Note(name, "these are NaN, infinite or over 1e30, and were dropped"))
        if TT_METAL not in self._formats:
            reason = (
                "ttbench never loads a pickle. Have the command turn tt-metal's partial runs into "
                "complete_run_*.json, as tt-metal's CI does, or call ttbench.report"
            )
            notes += [Note(name, reason) for name in self._pickles]
        return metrics, notes

    def _pass_over(self, name: str, start: bytes) -> None:
        if fnmatchcase(Path(name).name, "partial_run_*.pkl"):
            self._pickles.append(name)
        elif name.lower().endswith(".json") and len(start) < START_BYTES and not start.strip():
            raise InvalidInput(
                "the file is empty. Did the program crash, or its filter match no benchmark?"
            )
        elif b'"mhz_per_cpu":' in start:
            reason = "other text hides Google Benchmark's JSON; write it with --benchmark_out"
            self._notes.append(Note(name, reason))

    def _text(self, source: mmap.mmap, encoding: str) -> str:
        """With its long lists of times thinned, as pytest-benchmark's can take megabytes each."""
        kept, position = bytearray(), 0
        for found in _TIMES.finditer(source):
            start, end = found.span(1)
            self._spend("bytes of JSON", start - position)
            kept += source[position:start]
            if end - start > _MAX_LIST_BYTES:
                raise TooLarge(f"one list of times is over {_MAX_LIST_BYTES:,} bytes")
            times = self._thinned_list(source[start:end])
            self._spend("bytes of JSON", len(times))
            kept += times
            position = end
            source.madvise(mmap.MADV_DONTNEED)  # or its pages count as this process's memory
        self._spend("bytes of JSON", len(source) - position)
        kept += source[position:]
        self._spend("values", kept.count(b","))
        self._spend("arrays and objects", kept.count(b"[") + kept.count(b"{"))
        self._spend("keys", kept.count(b":"))
        try:
            return kept.decode(encoding)
        except UnicodeDecodeError:
            raise InvalidInput("this is not UTF-8 text: save the file as UTF-8") from None

    def _thinned_list(self, text: bytes) -> bytes:
        if (count := text.count(b",")) > _LIMITS["values"]:
            raise TooLarge(f"one list has over {_LIMITS['values']:,} times")
        self._spend("timed rounds", count)
        try:
            times = json.loads(text, parse_int=float)
        except ValueError:
            raise InvalidInput("a list of times is not valid JSON") from None
        return json.dumps(_thinned(times), separators=(",", ":")).encode()

    def _spend(self, what: str, amount: int) -> None:
        self._left[what] -= amount
        if self._left[what] < 0:
            raise TooLarge(
                f"the files of metrics hold over {_LIMITS[what]:,} {what}. Report fewer metrics "
                f"or samples: a result keeps {MAX_METRICS - 1} metrics of {MAX_SAMPLES:,} samples"
            )

    def _add(self, figure: Figure, file: str, *, may_repeat: bool) -> None:
        name = fitted(figure.name)
        if name in RESERVED:
            reason = "the service gives these itself, so yours have `user.` before their names"
            self._notes.append(Note(name, reason))
            name = f"user.{name}"
        if name not in self._figures:
            if len(self._figures) == MAX_METRICS - 1:
                raise TooLarge(
                    f"a result may have at most {MAX_METRICS - 1} metrics. "
                    "Report fewer, or split the benchmarks over several runs"
                )
            self._figures[name], self._sources[name] = [figure], file
            return
        if (other := self._sources[name]) != file:
            raise InvalidInput(
                f"{name!r} is also in {fitted(other)}. Name the two apart, or leave one file out"
            )
        if not may_repeat:
            raise InvalidInput(f"{name!r} is given twice")
        first = self._figures[name][0]
        if first.unit != figure.unit and not (is_time(first.unit) and is_time(figure.unit)):
            raise InvalidInput(
                f"the unit of {name!r} changes from {first.unit!r} to {figure.unit!r}"
            )
        self._figures[name].append(figure)


def _document(text: str, found: Format) -> Any:
    if found is GOOGLE:  # before 1.9.5, it groups an integer's digits as the locale does
        text = _GROUPED_DIGITS.sub(lambda digits: digits[0].replace(",", ""), text)
    documents = _documents(text, found)
    data = next(documents)
    if any(True for _ in documents):
        raise InvalidInput(f"more JSON follows {found.title}'s. Give each run a file of its own")
    return data


def _documents(text: str, found: Format = OWN) -> Iterator[Any]:
    decode, position = json.JSONDecoder(parse_int=float).raw_decode, 0
    while start := _NOT_SPACE.search(text, position):
        try:
            data, position = decode(text, start.start())
        except RecursionError:
            raise InvalidInput("the JSON is nested too deeply") from None
        except json.JSONDecodeError as error:
            cut = error.msg.startswith("Unterminated") or not _NOT_SPACE.search(text, error.pos)
            fault = "is cut short. Did the program crash?" if cut else "is not valid"
            place = "" if cut else f": {error.msg.removesuffix(' at')} at line {error.lineno}"
            raise InvalidInput(f"{found.title}'s JSON {fault}{place}") from None
        yield data


def _metric(name: str, figures: Sequence[Figure]) -> Metric | None:
    """One metric from a name's figures, or None if one of its numbers cannot be stored."""
    first, numbers = figures[0], [each.value for each in figures if each.value is not None]
    samples = [
        in_seconds(sample, each.unit)
        for each in figures
        for sample in each.samples or ([each.value or 0.0] if len(figures) > 1 else [])
    ]
    if not all(abs(number) <= _LARGEST for number in [*numbers, *samples]):
        return None
    value = in_seconds(numbers[0], first.unit) if len(numbers) == 1 else median(samples)
    unit = "s" if is_time(first.unit) else first.unit
    better = next((each.better for each in figures if each.better), None)
    samples = _thinned(samples)
    return normalised(Metric(name=name, value=value, unit=unit, better=better, samples=samples))


def _thinned(samples: list[float]) -> list[float]:
    """Evenly spaced quantiles from the least to the greatest, in the order that they came."""
    if len(samples) <= MAX_SAMPLES:
        return samples
    import numpy as np  # it would slow the start of `ttbench import`

    ranks = np.linspace(0, len(samples) - 1, MAX_SAMPLES).round().astype(int)
    return [samples[at] for at in np.sort(np.argsort(samples, kind="stable")[ranks])]


def _set_directions(metrics: list[Metric], wishes: Mapping[Better, Collection[str]]) -> list[Note]:
    """A metric's exact name overrules a wildcard."""
    names, notes = [each.name for each in metrics] + ["wall_time"], []
    exact: dict[str, set[Better]] = defaultdict(set)
    matched: dict[str, set[Better]] = defaultdict(set)
    for better, patterns in wishes.items():
        for pattern in patterns:
            if pattern in names:
                exact[pattern].add(better)
                continue
            found = _matching(names, pattern.replace("[", "[[]")) or _matching(names, pattern)
            for name in found:
                matched[name].add(better)
            if not found:
                notes.append(Note(pattern, f"--{better} matches no metric"))
    for metric in metrics:
        ways = exact[metric.name] or matched[metric.name]
        if len(ways) > 1:
            notes.append(Note(metric.name, "both --lower and --higher match, so neither applies"))
        elif ways:
            (metric.better,) = ways
    return notes


def _matching(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if fnmatchcase(name, pattern)]


def _warnings(notes: Iterable[Note]) -> list[str]:
    """One for each reason, of which there are few."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for name, reason in notes:
        names[reason][name] = None
    return [f"{reason}: {listed(list(some))}" for reason, some in names.items()]


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(f"'{fitted(name, 100)}'" for name in names[:_NAMES_SHOWN]) + more
