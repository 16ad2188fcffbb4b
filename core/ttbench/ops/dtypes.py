"""The element types of tensors, and how NumPy holds their values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class DType:
    size: float  # bytes an element, with its share of a block's exponent
    step: float  # the relative distance between neighbouring values; 0 for integers
    host: type[np.generic] = np.float32
    blocked: bool = False  # 16 elements share one exponent
    limits: tuple[int, int] = (0, 0)  # an integer type's least and greatest value


DTYPES = {
    "bfloat16": DType(2, 2**-7),
    "float32": DType(4, 2**-23),
    "bfloat8_b": DType(17 / 16, 2**-6, blocked=True),
    "bfloat4_b": DType(9 / 16, 2**-2, blocked=True),
    "int32": DType(4, 0, np.int32, limits=(-(2**31), 2**31 - 1)),
    "uint32": DType(4, 0, np.uint32, limits=(0, 2**32 - 1)),
    "uint16": DType(2, 0, np.uint32, limits=(0, 2**16 - 1)),
    "uint8": DType(1, 0, np.uint32, limits=(0, 2**8 - 1)),
}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.step)

_BELOW = 4  # every drawn value is smaller than this
_WHOLE_FLOATS = 2**24  # ttnn takes a value as a float32, which holds every integer up to this


def draw(rng: np.random.Generator, shape: tuple[int, ...], name: str, positive: bool) -> Array:
    """Random values that the type holds exactly, so that any error is the op's own."""
    dtype = DTYPES[name]
    if not dtype.step:
        return rng.integers(0, min(dtype.limits[1] + 1, 2**31), shape).astype(dtype.host)
    values = rng.standard_normal(shape, np.float32)
    if positive:
        values = np.abs(values) + 0.5
    grid = _spacing(_BELOW / 2, dtype)
    return _rounded(values.clip(grid - _BELOW, _BELOW - grid), name, grid)


def draw_within(
    rng: np.random.Generator, shape: tuple[int, ...], name: str, bounds: Sequence[float]
) -> Array:
    """Such values, spread evenly over a range."""
    dtype, (low, high) = DTYPES[name], held_bounds(bounds, name)
    if not dtype.step:
        return rng.integers(int(low), int(high), shape, endpoint=True).astype(dtype.host)
    values = rng.uniform(low, high, shape).astype(np.float32)
    return _rounded(values, name, _spacing(max(map(abs, bounds)), dtype))


def held_bounds(bounds: Sequence[float], name: str) -> tuple[float, float]:
    """The least and the greatest value within these bounds that the type holds."""
    dtype, (low, high) = DTYPES[name], bounds
    if not dtype.step:
        return max(math.ceil(low), dtype.limits[0]), min(math.floor(high), dtype.limits[1])
    sizes = [max(map(abs, bounds))] * 2 if dtype.blocked else bounds
    below, above = (_spacing(size, dtype) for size in sizes)
    return math.ceil(low / below) * below, math.floor(high / above) * above


def check_whole(value: float, name: str, argument: str) -> None:
    """An argument that fills a tensor of integers."""
    low, high = held_bounds([-_WHOLE_FLOATS, _WHOLE_FLOATS], name)
    if not (value == int(value) and low <= value <= high):
        raise ValueError(f"for {name}, {argument} must be an integer from {low} to {high}")


def _spacing(value: float, dtype: DType) -> float:
    """Between the type's values of this size. A chip takes smaller ones than `tiny` for zero."""
    tiny = float(np.finfo(np.float32).tiny)
    return max(math.ldexp(dtype.step, math.frexp(value)[1] - 1), tiny)


def _rounded(values: Array, name: str, grid: float) -> Array:
    """`grid` is the spacing under the largest exponent, which any value of a block may get."""
    if DTYPES[name].blocked:
        return np.asarray(np.round(values / grid) * grid, np.float32)
    if name == "bfloat16":
        return (values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    return values
