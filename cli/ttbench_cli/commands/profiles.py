"""Looking at profiles."""

from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import InvalidInput
from ttbench_cli.options import AsJson
from ttbench_cli.terminal import complain, print_json

if TYPE_CHECKING:
    from ttbench.models.profiles import OpDetail

app = typer.Typer()

_ROWS = 50


class Order(str, Enum):
    order = "order"
    time = "time"
    gap = "gap"
    difference = "difference"


@app.command()
def profile(
    ids: Annotated[
        list[int] | None,
        typer.Argument(metavar="[ID [ID]]", help="A result, or base and head. None lists them."),
    ] = None,
    op: Annotated[int | None, typer.Option(metavar="N", help="Show this op in full.")] = None,
    spec: Annotated[
        bool, typer.Option("--spec", help="With --op: write the op job that repeats it.")
    ] = False,
    signpost: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the ops from it to the next signpost.")
    ] = None,
    replay: Annotated[
        int | None, typer.Option(metavar="N", help="Only this replay of each trace.")
    ] = None,
    code: Annotated[
        str | None, typer.Option(metavar="TEXT", help="List only ops whose code holds this.")
    ] = None,
    sort: Annotated[
        Order | None,
        typer.Option(help="One profile: order, time or gap. Two: difference or order."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help=f"List this many: by default {_ROWS}, or all as JSON."
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List every op.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show where a model's time went, op by op, or why two profiles differ."""
    from ttbench_cli import profile_view as view
    from ttbench_cli.service import connect

    ids = ids or []
    if len(ids) > 2:
        raise InvalidInput("give one result's id, or two to compare")
    if spec and op is None:
        raise InvalidInput("--spec needs --op, with an op's number from `ttbench profile ID`")
    if op is not None and len(ids) != 1:
        raise InvalidInput("--op goes with one result's id")
    if limit is None and not (everything or as_json):
        limit = _ROWS
    wanted = {"signpost": signpost, "replay": replay, "code": code, "sort": sort and sort.value}
    with connect() as client:
        if not ids:
            listed = list(client.profiles(limit=limit))
            (print_json if as_json else view.print_list)(listed)
        elif op is not None:
            detail = client.profile_op(ids[0], op)
            (_write_job if spec else print_json if as_json else view.print_op)(detail)
        elif len(ids) == 1:
            found = client.profile(ids[0], limit=limit, **wanted)
            (print_json if as_json else view.print_profile)(found)
        else:
            compared = client.compare_profiles(ids[0], ids[1], limit=limit, **wanted)
            if as_json:
                print_json(compared)
            else:
                view.print_comparison(compared, op_by_op=bool(sort or code or everything))


def _write_job(op: "OpDetail") -> None:
    if op.job is None:
        raise InvalidInput(f"op {op.number} cannot become a job: {'; '.join(op.not_carried)}")
    print_json(op.job)
    for left_out in op.not_carried:
        complain(f"not carried over: {left_out}")
