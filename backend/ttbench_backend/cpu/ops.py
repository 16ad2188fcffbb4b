"""The baseline for ops: the NumPy reference, timed on 4-byte elements."""

from time import perf_counter

import numpy as np

from ttbench.ops.dtypes import Array
from ttbench.ops.registry import call_of
from ttbench.ops.trial import Trial
from ttbench_backend.op_outcome import judged
from ttbench_backend.protocol import Outcome, Request


def run(request: Request) -> Outcome:
    call = call_of(request.config)
    trial = Trial(call, request.seed)
    inputs, args = [shards[0] for shards in trial.inputs], call.reference_args

    def launch() -> Array:
        # A reference may answer with a view, which has moved nothing yet.
        output: Array = np.require(call.op.reference(*inputs, **args), requirements=("C", "O"))
        return output

    output, samples = launch(), []
    for _ in range(call.config["nruns"]):
        del output
        start = perf_counter()
        output = launch()
        samples.append(perf_counter() - start)
    return judged(trial, [output], Outcome(verified=False, samples_s=samples))
