"""Options that several commands take."""

import re
from enum import Enum
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ttbench.errors import InvalidInput

REGRESSED, NOTHING_COMPARED = 1, 2  # the exit statuses of --fail-on-regression


class Format(str, Enum):
    table = "table"
    markdown = "markdown"
    json = "json"


Output = Annotated[Format, typer.Option("--format", help="markdown suits a pull request.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Label = Annotated[
    list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="May be repeated.")
]
With = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="REQUIREMENT",
        help="A package to lay over the runtime's: ttnn==0.80.0, or a wheel. May be repeated.",
    ),
]
JobId = Annotated[int, typer.Argument(metavar="JOB", min=0)]


def _many(flag: str, metavar: str, about: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{about} May be repeated.")


# The flags of `run`. `sources.given_flags` takes their values, by these parameters' names.
Device = Annotated[str | None, typer.Option("--device", help="A device's name or SPEC.")]
Chips = Annotated[
    int | None,
    typer.Option("--chips", metavar="N", min=1, help="Take N linked chips of one host."),
]
Name = Annotated[
    str | None, typer.Option("--name", help="Runs of one name share their metrics' history.")
]
Setup = Annotated[list[str] | None, _many("--setup", "CMD", "Build with this shell command first.")]
Env = Annotated[list[str] | None, _many("--env", "KEY=VALUE", "Set a variable for it.")]
Lower = Annotated[list[str] | None, _many("--lower", "NAME", "This metric is better lower.")]
Higher = Annotated[list[str] | None, _many("--higher", "NAME", "This metric is better higher.")]
Timeout = Annotated[
    float | None,
    typer.Option("--timeout", help="Seconds for the build, and again for the command."),
]
Runtime = Annotated[str | None, typer.Option("--runtime", help="One of the worker's ttnn builds.")]
Priority = Annotated[int | None, typer.Option("--priority", help="Higher goes first.")]
Each = Annotated[bool, typer.Option("--each", help="Run on every matching device.")]
Detach = Annotated[bool, typer.Option("--detach", help="Print its id, and leave it to run.")]

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = r"(\d{1,9}(?:\.\d{1,9})?) ?([dhms])"


class TakesCommand(TyperCommand):
    """Keeps the words after `--` apart, as `context.meta["argv"]`, so that flags may follow a
    FILE and a one-word command is not taken for one."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["argv"] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])


def parse_pairs(pairs: list[str] | None, flag: str = "--label") -> dict[str, str]:
    parsed = {}
    for pair in pairs or []:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise InvalidInput(f"{pair!r} is not KEY=VALUE", field=flag)
        parsed[key] = value
    return parsed


def parse_share(text: str) -> float:
    """5% or 0.05. A bare 5 is refused, as 500% would let every regression pass."""
    try:
        share = float(text.removesuffix("%"))
    except ValueError:
        raise typer.BadParameter("write it as 5% or 0.05") from None
    if text.endswith("%"):
        return share / 100
    if share >= 1:
        raise typer.BadParameter(f"write {text}% if you mean per cent, or a fraction such as 0.05")
    return share


# Lengths of time, as people type and read them.


def parse_duration(text: str, flag: str) -> float:
    """Seconds, from `90s`, `10m` or `1h30m`. A bare number could be either, so it is refused."""
    spelled = text.strip().lower()
    if not re.fullmatch(f"({_PART} ?)+", spelled):
        raise InvalidInput(f"{text!r} is not a duration such as 90s, 10m or 1h30m", field=flag)
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, spelled))


def format_duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "s")
    return f"{seconds / _UNITS[unit]:.{1 if seconds < 2 else 0}f}{unit}"
