"""Comparing what a user's function gave with their reference."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ttbench.errors import InvalidInput
from ttbench.measuring.errors import WrongAnswer

Array = NDArray[Any]

_FLOAT_TOLERANCE = 0.05  # leaves room for a few ops in bfloat16


def _on_host(output: Any) -> list[Array]:
    return [np.asarray(output)]


@dataclass(frozen=True)
class Reference:
    arrays: list[Array]
    several: bool  # the function gives a tuple, with one of the arrays for each item
    tolerance: float | None
    pcc: float | None

    @classmethod
    def of(cls, given: Any, tolerance: float | None, pcc: float | None) -> "Reference | None":
        if given is None:
            if tolerance is not None or pcc is not None:
                raise InvalidInput("tolerance and pcc need a reference to compare with")
            return None
        if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= tolerance < np.inf):
            raise InvalidInput(f"tolerance must be a number of at least 0, not {tolerance!r}")
        if pcc is not None and not (isinstance(pcc, Real) and 0 < pcc <= 1):
            raise InvalidInput(f"pcc must be above 0 and at most 1, not {pcc!r}")
        given = given() if callable(given) else given
        several = isinstance(given, tuple)
        # Copies, as the function may write into the very array that it is compared with.
        arrays = [np.array(each) for each in (given if several else [given])]
        if not arrays or not all(_is_numeric(each) and each.size for each in arrays):
            raise InvalidInput("reference must be an array of real numbers, or a tuple of them")
        if pcc is not None and not all(_varies(each) for each in arrays):
            raise InvalidInput("pcc needs a finite reference whose values differ: use tolerance")
        return cls(arrays, several, tolerance, pcc)

    def check(self, name: str, output: Any, read: Callable[[Any], list[Array]] = _on_host) -> None:
        """`read` gives an output's values, as one array for each chip that holds a part."""
        outputs = output if self.several and isinstance(output, tuple | list) else [output]
        if len(outputs) != len(self.arrays):
            counts = f"{len(self.arrays)} arrays, but {name} gave {len(outputs)}"
            raise WrongAnswer(f"the reference has {counts}")
        for index, (each, expected) in enumerate(zip(outputs, self.arrays, strict=True)):
            parts = read(each)
            got = parts[0] if len(parts) == 1 else np.stack(parts)
            if len(parts) > 1 and expected.shape == parts[0].shape:
                expected = np.broadcast_to(expected, got.shape)
            if fault := self._fault(got, expected):
                where = f" in output {index}" if self.several else ""
                raise WrongAnswer(
                    f"{name} gave a wrong answer{where}, so it has no figure: {fault}"
                )

    def _fault(self, got: Array, expected: Array) -> str | None:
        if not _is_numeric(got):
            return "it is not an array of real numbers; the function must return its output"
        if got.shape != expected.shape:
            return f"its shape is {list(got.shape)}, not {list(expected.shape)}"
        if self.pcc is not None:
            if not _varies(got):
                return "its values are all the same, or some are not finite"
            found = np.corrcoef(got.ravel(), expected.ravel())[0, 1]
            if not found >= self.pcc - 1e-12:  # equal arrays can round to just under 1
                return f"its PCC is {found:.6g}, and at least {self.pcc:g} is needed"
            if self.tolerance is None:
                return None
        default = _FLOAT_TOLERANCE if expected.dtype.kind == "f" else 0
        tolerance = default if self.tolerance is None else self.tolerance
        wrong = ~_close(got, expected, tolerance)
        if not wrong.any():
            return None
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        return (
            f"{wrong.sum():,} of {wrong.size:,} elements are outside the tolerance of "
            f"{tolerance:g}; the first, at {[int(i) for i in at]}, is {got[at]} and should be "
            f"{expected[at]}"
        )


def _close(got: Array, expected: Array, tolerance: float) -> Array:
    """An element near zero is a difference of larger ones, so it may be off by as much as they."""
    if not tolerance:
        return np.asarray(got == expected)
    wide = expected.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    typical = float(np.sqrt(np.mean(finite**2))) if finite.size else 0.0
    return np.asarray(np.isclose(got, wide, rtol=tolerance, atol=tolerance * typical))


def _is_numeric(values: Array) -> bool:
    return values.dtype.kind in "biuf"


def _varies(values: Array) -> bool:
    return bool(np.isfinite(values).all() and values.min() != values.max())
