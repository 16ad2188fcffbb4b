"""The ops that a job may name."""

from fastapi import APIRouter

from ttbench.models.common import Page
from ttbench.models.ops import OpArgument, OpInfo, OpInput
from ttbench.ops.definition import REQUIRED, Op
from ttbench.ops.registry import registered
from ttbench_api.dependencies import Cursor, Limit
from ttbench_store.paging import slice_page

router = APIRouter(tags=["hardware"])


@router.get("/ops")
def get_ops(limit: Limit = 1000, cursor: Cursor = None) -> Page[OpInfo]:
    """List every op that a job may name, by name."""
    ops = (_info(op) for _, op in sorted(registered().items()))
    items, following = slice_page(ops, limit, cursor)
    return Page(items=items, next=following)


def _info(op: Op) -> OpInfo:
    args = [
        OpArgument(
            name=name,
            type=arg.type,
            required=arg.default is REQUIRED,
            default=None if arg.default is REQUIRED else arg.default,
        )
        for name, arg in op.args.items()
    ]
    return OpInfo(
        name=op.name,
        summary=op.summary,
        inputs=[OpInput.model_validate(operand, from_attributes=True) for operand in op.inputs],
        variadic=op.variadic,
        args=[*args, OpArgument(name="memory", type="memory", required=False)],
        compute=list(op.compute),
        collective=op.collective,
    )
