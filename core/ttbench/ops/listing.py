"""The registry as users see it."""

from ttbench.models.ops import OpArgument, OpInfo, OpInput
from ttbench.ops.definition import REQUIRED, Op
from ttbench.ops.registry import registered


def list_ops() -> list[OpInfo]:
    return [_info(op) for _, op in sorted(registered().items())]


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
