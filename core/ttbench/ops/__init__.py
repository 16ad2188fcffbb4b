"""Jobs of kind `op`. The executor imports all but `kind` and `schema`, so only they use Pydantic.

A package that adds an op needs the names exported here.
"""

from ttbench.ops.call import Call
from ttbench.ops.definition import Arg, Op, Operand
from ttbench.ops.tolerance import Tolerance, copied, rounded

__all__ = ["Arg", "Call", "Op", "Operand", "Tolerance", "copied", "rounded"]
