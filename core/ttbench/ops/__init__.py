"""Jobs of kind `op`. A package that adds an op needs only the names exported here.

The executor imports the registry and what it rests on, so those modules cannot use Pydantic.
"""

from ttbench.ops.definition import Arg, Call, Op, Operand, Tolerance, copied, rounded

__all__ = ["Arg", "Call", "Op", "Operand", "Tolerance", "copied", "rounded"]
