"""Ops on each element by itself. Each counts as one operation an element."""

from collections.abc import Callable
from math import prod

import numpy as np

from ttbench.ops.definition import Op, Operand, rounded
from ttbench.ops.dtypes import Array

_ANY, _POSITIVE = Operand(), Operand(values="positive")
_OTHER, _DIVISOR = Operand("other"), Operand("other", values="positive")

# Abramowitz and Stegun 7.1.26, good to 1.5e-7. NumPy has no error function.
_ERFC_P = 0.3275911
_ERFC_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


def _gelu(x: Array) -> Array:
    z = np.abs(x) * 0.5**0.5
    t = 1 / (1 + _ERFC_P * z)
    series = np.zeros_like(x)
    for term in _ERFC_TERMS:
        series = (series + term) * t
    tail = series * np.exp(-z * z) / 2
    return np.asarray(x * np.where(x < 0, tail, 1 - tail))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": _gelu,
}


def _op(
    name: str, summary: str, reference: Callable[..., Array], steps: float, *inputs: Operand
) -> Op:
    return Op(
        name=name,
        summary=summary,
        reference=reference,
        tolerance=rounded(steps),
        flops=lambda call: prod(call.output_shape),
        inputs=inputs,
    )


OPS = [
    _op("add", "a + b, with broadcasting", np.add, 1, _ANY, _OTHER),
    _op("subtract", "a - b, with broadcasting", np.subtract, 1, _ANY, _OTHER),
    _op("multiply", "a * b, with broadcasting", np.multiply, 1.5, _ANY, _OTHER),
    _op("divide", "a / b, with broadcasting", np.divide, 2, _ANY, _DIVISOR),
    _op("maximum", "The larger of a and b", np.maximum, 1, _ANY, _OTHER),
    _op("abs", "The absolute value", np.abs, 1, _ANY),
    _op("neg", "-x", np.negative, 1, _ANY),
    _op("relu", "The larger of x and 0", ACTIVATIONS["relu"], 1, _ANY),
    _op("exp", "e to the power x", np.exp, 2, _ANY),
    _op("log", "The natural logarithm", np.log, 2, _POSITIVE),
    _op("sqrt", "The square root", np.sqrt, 2, _POSITIVE),
    _op("rsqrt", "1 / sqrt(x)", lambda x: 1 / np.sqrt(x), 2, _POSITIVE),
    _op("reciprocal", "1 / x", np.reciprocal, 2, _POSITIVE),
    _op("tanh", "The hyperbolic tangent", np.tanh, 2, _ANY),
    _op("sigmoid", "1 / (1 + exp(-x))", lambda x: 1 / (1 + np.exp(-x)), 2, _ANY),
    _op("silu", "x * sigmoid(x)", ACTIVATIONS["silu"], 2, _ANY),
    _op("gelu", "x times the normal distribution's share below x", _gelu, 2, _ANY),
]
