"""`ttbench ops`."""

import json
from typing import TYPE_CHECKING

import typer

from ttbench_cli.options import AsJson
from ttbench_cli.terminal import print_json, print_table

if TYPE_CHECKING:
    from ttbench.models.ops import OpInfo

app = typer.Typer()


@app.command()
def ops(as_json: AsJson = False) -> None:
    """List the ops that a job may name."""
    from ttbench_cli.service import connect

    with connect() as client:
        found = client.ops()
    if as_json:
        print_json(found)
    else:
        print_table(("op", "inputs", "args", "what it is"), map(_op_row, found), "No ops.")


def _op_row(op: "OpInfo") -> tuple[str, ...]:
    inputs = [f"[{each.name}]" if each.optional else each.name for each in op.inputs]
    args = [
        arg.name if arg.required else f"{arg.name}={json.dumps(arg.default)}"
        for arg in op.args
        if arg.name != "memory"
    ]
    return op.name, " ".join(inputs) + "..." * op.variadic, " ".join(args), op.summary
