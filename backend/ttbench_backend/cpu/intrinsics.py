"""Machine operations that Numba has no words for. Each is called from compiled code only."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _numba_intrinsic

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _numba_intrinsic
_WORD = ir.IntType(64)
_INT = ir.IntType(32)


@_intrinsic
def move(_: Any, target: Any, source: Any) -> Any:
    """`*target = *source`, as one whole load and one whole store.

    A relaxed atomic access is an ordinary instruction, but LLVM never drops it or merges it with
    another, however soon its result is overwritten. It also cannot tear when threads collide.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = builder.load_atomic(values[1], "monotonic", 8)
        builder.store_atomic(value, values[0], "monotonic", 8)

    return types.void(target, source), emit


@_intrinsic
def move_together(_: Any, target: Any, sources: Any) -> Any:
    """`target[k] = *sources[k]` for each k, as a load for each and one wide store.

    Follow this with `keep_rolled`, so that the store is never dropped.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        # As doubles, which x86 loads straight into a part of a vector. No bit changes.
        vector = ir.VectorType(ir.DoubleType(), len(sources))
        row = ir.Constant(vector, ir.Undefined)
        for k, source in enumerate(cgutils.unpack_tuple(builder, values[1])):
            element = builder.load(builder.bitcast(source, vector.element.as_pointer()))
            row = builder.insert_element(row, element, _INT(k))
        # The fence is no instruction. Without it, LLVM would store the row's halves separately.
        name = f"llvm.arithmetic.fence.v{len(sources)}f64"
        prototype = ir.FunctionType(vector, [vector])
        row = builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), [row])
        builder.store(row, builder.bitcast(values[0], vector.as_pointer()), align=8)

    return types.void(target, sources), emit


@_intrinsic
def keep_rolled(_: Any) -> Any:
    """Keep LLVM from unrolling the loop round this: its way costs more than short patterns gain.

    LLVM must also assume that this reads and writes any memory.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        nothing = builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        nothing.attributes.add("convergent")

    return types.void(), emit


@_intrinsic
def advanced(_: Any, pointer: Any, elements: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return pointer(pointer, elements), emit


@_intrinsic
def call(_: Any, function: Any, arguments: Any, count: Any) -> Any:
    """Call the C function at an address, with a constant number of words from an array.

    The optimiser cannot see into it, so every call is made.
    """
    if not isinstance(count, types.IntegerLiteral):
        return None  # Numba then asks again, with the constant

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        places = [builder.gep(values[1], [_WORD(n)]) for n in range(count.literal_value)]
        prototype = ir.FunctionType(ir.VoidType(), [_WORD] * len(places))
        callee = builder.inttoptr(values[0], prototype.as_pointer())
        builder.call(callee, [builder.load(place) for place in places])

    return types.void(function, arguments, count), emit


@_intrinsic
def add_atomically(_: Any, counter: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.atomic_rmw("add", values[0], values[1], "acq_rel")

    return types.void(counter, types.int64), emit


@_intrinsic
def load_acquire(_: Any, counter: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(values[0], "acquire", 8)

    return types.int64(counter), emit


@_intrinsic
def release_fence(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("release")

    return types.void(), emit


@_intrinsic
def yield_core(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _call_libc(builder, "sched_yield", [])

    return types.void(), emit


@_intrinsic
def nanoseconds(_: Any, clock: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        timespec = cgutils.alloca_once(builder, ir.ArrayType(_WORD, 2))
        _call_libc(builder, "clock_gettime", [builder.trunc(values[0], _INT), timespec])
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(timespec), 2)
        return builder.add(builder.mul(seconds, _WORD(10**9)), rest)

    return types.int64(types.int64), emit


def _call_libc(builder: Any, name: str, arguments: list[Any]) -> None:
    # Linked by name: an address in the code would keep Numba from caching it.
    prototype = ir.FunctionType(_INT, [argument.type for argument in arguments])
    builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)
