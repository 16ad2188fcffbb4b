"""Turning an op's outputs into an outcome, the same way on every backend."""

from collections.abc import Sequence
from dataclasses import replace

from ttbench.ops.dtypes import Array
from ttbench.ops.trial import Trial, WrongOutput
from ttbench_backend.protocol import Outcome


def judged(trial: Trial, outputs: Sequence[Array], figures: Outcome) -> Outcome:
    """The figures with their accuracy if each chip's output is right, and else none of them."""
    try:
        accuracy = trial.judge(outputs)
    except WrongOutput as error:
        return Outcome(verified=False, wrong_answer=True, error=str(error), cache=figures.cache)
    return replace(
        figures,
        verified=True,
        max_abs_error=accuracy.max_abs_error,
        pcc=accuracy.pcc,
        operations=trial.call.flops,
    )
