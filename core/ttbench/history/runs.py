"""One metric of a result as comparisons see it, and what differs between runs."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from ttbench.history.lines import LineKey, spell_option
from ttbench.kinds import content_digest
from ttbench.models.history import Difference
from ttbench.models.results import COMMAND, NAMED_KINDS

_CLOCK_JITTER = 0.01
_OF_THE_CHIP = ("chip", "firmware", "clock_mhz")
# Older results and imported ones may not record these. That is no sign that they were different.
_NOT_ALWAYS_RECORDED = ({"os", "os_kernel", "governor", "huge_pages"}, {"argv", "env"})
_ARGV_WIDTH = 200

Differing = tuple[str, str | None, str | None]  # a field, and its two values
RunId = tuple[int, str]  # a result's id, and the series of one of its metrics


@dataclass(slots=True, kw_only=True)
class Run:
    result_id: int
    job_id: int | None
    case: int
    number: int  # of the metric in its result. The case's own series has 0
    created_at: datetime
    ordered_at: datetime
    series: str
    line: str | None  # None if it is retracted or dirty
    retracted: bool
    dirty: bool
    line_key: LineKey
    commit: str | None
    workload: str
    device: str
    backend: str
    verified: bool
    error: str | None
    value: float | None
    samples: Sequence[float]
    bandwidth_mb_s: float | None
    peak_share: float | None
    clock_mhz: float | None
    subject: dict[str, Any]  # the fields of ttbench.models.history.Subject
    circumstances: Mapping[str, str]

    @property
    def id(self) -> RunId:
        return self.result_id, self.series

    @property
    def position(self) -> tuple[datetime, int]:
        """Its place in its line."""
        return self.ordered_at, self.result_id

    @property
    def is_command(self) -> bool:
        """An imported profile counts, as it is what someone's command left."""
        return self.subject["kind"] in NAMED_KINDS

    @property
    def is_whole_command(self) -> bool:
        """Whether it is a command's wall time or outcome."""
        return self.subject["kind"] == COMMAND and not self.number

    @property
    def named_case(self) -> tuple[str, ...]:
        """What the series of one case's named metrics have in common."""
        return tuple(self.subject[key] for key in ("kind", "name", "fidelity", "device_class"))


class Transition(NamedTuple):
    """From one point of a line to the next, near a step."""

    offset: int  # of `run` from the step's first point
    run: Run
    previous: Run
    previous_on_chip: Run | None


def circumstances(
    device: Mapping[str, Any],
    software: Mapping[str, str],
    labels: Mapping[str, str],
    options: Mapping[str, Any],
) -> dict[str, str]:
    """Everything about a run that could explain its figure, under the names that people see."""
    found = {
        **software,
        "chip": device["name"],
        "card": device["card"],
        "firmware": device["firmware"],
        **{f"label.{key}": value for key, value in labels.items() if key != "commit_time"},
        **{f"option.{key}": spell_option(value) for key, value in options.items()},
    }
    return {field: value for field, value in found.items() if value is not None}


def invocation(config: Mapping[str, Any]) -> dict[str, str]:
    """A command's further circumstances, as its series depends only on its name."""
    if not (argv := shlex.join(config["argv"])):
        return {}
    if len(argv) > _ARGV_WIDTH:
        argv = f"{argv[:_ARGV_WIDTH]}... #{content_digest(argv)[:6]}"
    return {"argv": argv} | ({"env": " ".join(config["env"])} if config["env"] else {})


def differences(base: Run, head: Run) -> list[Differing]:
    old, new = base.circumstances, head.circumstances
    unknown = {
        field
        for group in _NOT_ALWAYS_RECORDED
        if group.isdisjoint(old) or group.isdisjoint(new)
        for field in group
    }
    found = [
        (field, old.get(field), new.get(field))
        for field in {**old, **new}
        if old.get(field) != new.get(field) and field not in unknown
    ]
    clocks = base.clock_mhz, head.clock_mhz
    if clocks[0] and clocks[1] and not math.isclose(clocks[0], clocks[1], rel_tol=_CLOCK_JITTER):
        found.append(("clock_mhz", f"{clocks[0]:g}", f"{clocks[1]:g}"))
    return found


def causes(transitions: Iterable[Transition]) -> list[Difference]:
    """Each thing that changed where a step may be, at the place nearest to the step."""
    found: dict[str, Difference] = {}
    for transition in sorted(transitions, key=lambda each: (abs(each.offset), each.offset)):
        for field, base, head in _news(transition):
            nearest = Difference(field=field, base=base, head=head, offset=transition.offset)
            found.setdefault(field, nearest)
    if "label.commit" in found:  # the digest of a user's source changes with every commit
        found.pop("source", None)
    return list(found.values())


def _news(transition: Transition) -> Iterator[Differing]:
    """What is new to the line and to the chip too: hosts that take turns differ at every turn."""
    _, run, previous, on_chip = transition
    if on_chip is None:
        return (each for each in differences(previous, run) if each[0] not in _OF_THE_CHIP)
    changed = {field for field, _, _ in differences(on_chip, run)}
    return (each for each in differences(previous, run) if each[0] in changed)
