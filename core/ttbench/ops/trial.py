"""A case's random inputs, and the judgement of what a device made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ttbench.ops.definition import Call
from ttbench.ops.dtypes import DTYPES, Array, draw, draw_within
from ttbench.ops.mesh import distribute, groups

MAX_RELATIVE_ERROR = 0.5  # an output of zeros is off by 1, whatever the precision
OUTLIER = 4  # one element may be off by this many times the tolerance
_STEADY_ELEMENTS = 16  # fewer than this have no steady mean, of their values or of their errors
_MAX_REDRAWS = 32


class WrongOutput(Exception):
    """An output is outside its op's tolerance."""


@dataclass(frozen=True)
class Accuracy:
    max_abs_error: float
    pcc: float | None  # Pearson's correlation, which inexact constants do not have


class Trial:
    def __init__(self, call: Call, seed: int) -> None:
        self.call = call
        rng = np.random.default_rng(seed)
        #: For each input, each chip's part.
        self.inputs = self._draw_inputs(rng)
        if self.inputs and prod(call.output_shape) < _STEADY_ELEMENTS:
            # A few sums may all lie near zero by chance, and then an output of zeros would pass.
            for _ in range(_MAX_REDRAWS):
                if not self._is_near_zero():
                    break
                self.inputs = self._draw_inputs(rng)

    def judge(self, outputs: Sequence[Array]) -> Accuracy:
        """Compare each chip's output with the reference, and give the worst figures."""
        found = []
        for chip, (got, expected) in enumerate(zip(outputs, self.expected(), strict=True)):
            try:
                found.append(self._compare(np.asarray(got, np.float64), expected))
            except WrongOutput as error:
                where = f" on chip {chip}" if len(outputs) > 1 else ""
                raise WrongOutput(f"wrong output{where}: {error}") from None
        correlations = [each.pcc for each in found if each.pcc is not None]
        return Accuracy(max(each.max_abs_error for each in found), min(correlations, default=None))

    @np.errstate(over="ignore", invalid="ignore")
    def expected(self) -> list[Array]:
        """Each chip's output, in double precision."""
        call = self.call
        reference, args = call.op.reference, call.reference_args
        if call.op.collective:
            outputs: dict[int, Array] = {}
            for chips in groups(call.mesh, call.args["cluster_axis"]):
                shards = [_widen(self.inputs[0][chip]) for chip in chips]
                outputs.update(zip(chips, reference(shards, **args), strict=True))
        else:
            outputs = {
                chip: reference(*(_widen(shards[chip]) for shards in self.inputs), **args)
                for chip in range(prod(call.mesh))
            }
        return [np.asarray(outputs[chip], np.float64) for chip in sorted(outputs)]

    def _is_near_zero(self) -> bool:
        allowed = MAX_RELATIVE_ERROR * self.call.op.tolerance(self.call).magnitude
        return any(_rms(output) <= allowed for output in self.expected())

    def _draw_inputs(self, rng: np.random.Generator) -> list[list[Array]]:
        return [self._draw_parts(rng, index) for index in range(len(self.call.inputs))]

    def _draw_parts(self, rng: np.random.Generator, index: int) -> list[Array]:
        call, tensor = self.call, self.call.inputs[index]
        if (own := call.operands[index].draw) and not tensor.range:
            host = DTYPES[tensor.dtype].host
            return [own(rng, call).astype(host) for _ in range(prod(call.mesh))]
        return distribute(self._draw(rng, index), tensor.shard_dim, call.mesh)

    def _draw(self, rng: np.random.Generator, index: int) -> Array:
        call = self.call
        shape, dtype = tuple(call.config["inputs"][index]["shape"]), call.inputs[index].dtype
        values = call.operands[index].values
        if values == "indices":
            rows = prod(call.shapes[index + 1][:-1])
            return rng.integers(0, rows, shape).astype(DTYPES[dtype].host)
        if bounds := call.inputs[index].range:
            return draw_within(rng, shape, dtype, bounds)
        return draw(rng, shape, dtype, positive=values == "positive")

    def _compare(self, got: Array, expected: Array) -> Accuracy:
        if self.call.op.flattens:
            got = got.reshape(1, 1, -1, got.shape[-1])
        if got.shape != expected.shape:
            raise WrongOutput(f"its shape is {list(got.shape)}, not {list(expected.shape)}")
        tolerance = self.call.op.tolerance(self.call)
        relative = min(tolerance.relative, MAX_RELATIVE_ERROR)
        if not np.abs(expected).max() <= np.finfo(np.float32).max:
            raise WrongOutput("the right values overflow, so give the inputs a narrower range")
        magnitude = tolerance.magnitude
        if relative and any(tensor.range for tensor in self.call.inputs):
            if 0 < np.abs(expected).max() < np.finfo(np.float32).tiny:
                raise WrongOutput("the right values underflow, so give the inputs another range")
            # That is the size for the usual inputs. Here it could let an output of zeros pass.
            magnitude = min(magnitude, _rms(expected) * MAX_RELATIVE_ERROR / relative)
        scale = max(_rms(expected), magnitude)
        errors = np.abs(got - expected)

        # In a block, an element is rounded as coarsely as the largest one.
        blocked = DTYPES[self.call.output.dtype].blocked
        size = np.abs(expected).max() if blocked else np.abs(expected)
        if tolerance.uneven_rows:
            size = np.maximum(size, np.sqrt(np.mean(expected**2, -1, keepdims=True)))
        wrong = ~(errors <= OUTLIER * relative * (size + scale))  # NaN compares false
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            raise WrongOutput(
                f"{wrong.sum():,} of {wrong.size:,} elements are off; the first, at "
                f"{[int(i) for i in at]}, is {got[at]:.10g} and should be {expected[at]:.10g}"
            )
        if errors.size < _STEADY_ELEMENTS:
            relative = min(2 * OUTLIER * relative, MAX_RELATIVE_ERROR)
        if _rms(errors) > relative * scale:
            raise WrongOutput(
                f"its relative error is {_rms(errors) / scale:.3g}, and {relative:.3g} is allowed"
            )
        worst = float(errors.max())
        return Accuracy(worst, _correlation(got, expected) if worst else 1.0)


def _widen(values: Array) -> Array:
    return values.astype(np.float64) if values.dtype.kind == "f" else values


def _rms(values: Array) -> float:
    return float(np.linalg.norm(values.ravel()) / np.sqrt(values.size))


def _correlation(got: Array, expected: Array) -> float | None:
    if np.ptp(got) == 0 or np.ptp(expected) == 0:
        return None
    return float(np.corrcoef(got.ravel(), expected.ravel())[0, 1])
