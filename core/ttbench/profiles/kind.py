"""An imported profile as a kind of result. No job has it, so it lacks what concerns devices."""

from collections.abc import Mapping, Sequence
from typing import Any

from ttbench.errors import InvalidInput
from ttbench.kinds import Suite


def resolve(cases: Sequence[object], options: Mapping[str, object]) -> Suite:
    raise InvalidInput(
        "a profile is no job: import its CSV, or run a command that leaves one", field="kind"
    )


def expanded_size(cases: Sequence[object]) -> int:
    return 0


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": config["name"]}


def kernel(config: Mapping[str, Any]) -> str:
    return "profile"


def summary(config: Mapping[str, Any]) -> str:
    return f"profile of {config['ops']:,} op{'s' * (config['ops'] != 1)}"
