"""The element types of tensors, and how NumPy holds their values."""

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


DTYPES = {
    "bfloat16": DType(2, 2**-7),
    "float32": DType(4, 2**-23),
    "bfloat8_b": DType(17 / 16, 2**-6, blocked=True),
    "bfloat4_b": DType(9 / 16, 2**-2, blocked=True),
    "int32": DType(4, 0, np.int32),
    "uint32": DType(4, 0, np.uint32),
}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.step)

_BELOW = 4  # every drawn value is smaller than this


def draw(rng: np.random.Generator, shape: tuple[int, ...], name: str, positive: bool) -> Array:
    """Random values that the type holds exactly, so that any error is the op's own."""
    dtype = DTYPES[name]
    if not dtype.step:
        return rng.integers(0, 2**31, shape).astype(dtype.host)
    values = rng.standard_normal(shape, np.float32)
    if positive:
        values = np.abs(values) + 0.5
    grid = _BELOW * dtype.step / 2  # the spacing under the largest exponent
    values = values.clip(grid - _BELOW, _BELOW - grid)
    if dtype.blocked:
        return np.asarray(np.round(values / grid) * grid, np.float32)
    if name == "bfloat16":
        return (values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)
    return values
