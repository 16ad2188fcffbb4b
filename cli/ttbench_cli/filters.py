"""The options that select results, which several commands take."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ttbench_cli.options import Label

if TYPE_CHECKING:
    from ttbench.client import Client

Filters = dict[str, Any]


def _text(flag: str, metavar: str, about: str) -> Any:
    return Annotated[str | None, typer.Option(flag, metavar=metavar, help=about)]


_OPTIONS = {
    "job_id": Annotated[int | None, typer.Option("--job", metavar="ID", help="Of this job.")],
    "series": _text("--series", "ID", "In this series."),
    "kind": _text("--kind", "KIND", "spatter or op."),
    "kernel": _text("--kernel", "NAME", "A Spatter kernel or an op, such as gather."),
    "backend": _text("--backend", "NAME", "cpu or tenstorrent."),
    "arch": _text("--arch", "NAME", "Such as blackhole."),
    "card": _text("--card", "MODEL", "Such as p150a."),
    "fidelity": _text("--fidelity", "NAME", "measured or simulated."),
    "device": _text("--device", "NAME", "As `ttbench devices` names it."),
    "user": _text("--user", "NAME", "Submitted by this user."),
    "verified": Annotated[
        bool | None, typer.Option("--verified/--failed", help="Only right, or only failed, cases.")
    ],
    "retracted": Annotated[
        bool | None,
        typer.Option("--retracted/--not-retracted", help="Only those retracted, or the others."),
    ],
    "label": Label,
    "option": Annotated[
        list[str] | None,
        typer.Option("--option", metavar="KEY=VALUE", help="Such as cores=8. May be repeated."),
    ],
    "branch": _text("--branch", "NAME", "With this label `branch`, or else `ref`."),
    "name": _text("--name", "TEXT", "With this text in the case's name."),
    "since": _text("--since", "TIME", "At or after this ISO date or time; UTC by default."),
    "until": _text("--until", "TIME", "Before this ISO date or time."),
}


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the filter options, which reach it together as `filters`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        filters = {name: arguments.pop(name) for name in _OPTIONS}
        command(filters=filters, **arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "filters"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return run


def why_nothing(client: "Client", filters: Filters, otherwise: str) -> str:
    """What to say of an empty list: a label or branch that no result has is the likely cause."""
    from ttbench.history.lines import branch_names
    from ttbench.history.report import unknown_label

    if not (filters["label"] or filters["branch"]):
        return otherwise
    known = client.labels()
    for label in filters["label"] or []:
        key, _, value = label.partition("=")
        if value not in known.get(key, []):
            return unknown_label(label, known)
    branches = [*known.get("branch", []), *known.get("ref", [])]
    if filters["branch"] and not any(filters["branch"] in branch_names(b) for b in branches):
        return unknown_label(
            f"branch={filters['branch']}", {"branch": branches} if branches else known
        )
    return otherwise
