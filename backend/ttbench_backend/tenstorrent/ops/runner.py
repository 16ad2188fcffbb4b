"""Running and verifying one op case."""

from dataclasses import replace

import ttnn

from ttbench.ops import requirements
from ttbench.ops.call import Call
from ttbench.ops.registry import call_of
from ttbench.ops.trial import Trial
from ttbench_backend.op_outcome import judged
from ttbench_backend.protocol import Outcome, Request
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.ops import simulators, tensors, timing
from ttbench_backend.tenstorrent.ops.launch import Launch, bind, function_of, mesh_of, reason
from ttbench_backend.tenstorrent.ops.tile_copy import TileCopy

CALLS_A_TRACE = 16  # spreads the host's round trip, which would hide a small op's own time


def run(chip: Chip, request: Request) -> Outcome:
    call = call_of(request.config)
    if problem := requirements.problem(call, chip.description):  # the job may be older than a rule
        return Outcome(verified=False, error=problem)
    if limit := _simulator_limit(chip, call):
        return Outcome(verified=False, unsupported=True, error=limit)
    trial = Trial(call, request.seed)
    with mesh_of(chip, call) as mesh:
        try:
            return _measure(chip, mesh, trial)
        except RuntimeError as error:
            return Outcome(verified=False, error=reason(error))


def _simulator_limit(chip: Chip, call: Call) -> str | None:
    if call.config["timing"] == "trace" and not chip.fast_dispatch:
        return "trace timing needs fast dispatch, which this device lacks; use eager"
    return simulators.known_failure(call, chip.description)


def _measure(chip: Chip, mesh: ttnn.MeshDevice, trial: Trial) -> Outcome:
    call = trial.call
    inputs = [tensors.upload(*pair, mesh) for pair in zip(trial.inputs, call.inputs, strict=True)]
    if not inputs:  # with no random input, an earlier case may have left the right answer
        tensors.poison(tensors.allocate(call.output, mesh), mesh)
    function = function_of(call, mesh)
    launch = bind(function, call, inputs)
    with chip.watching_cache() as cache:
        output = launch()
        ttnn.synchronize_device(mesh)
    if any(_place(output) == _place(tensor) for tensor in inputs):
        error = "ttnn answers with a view of the input, so there is no work to measure"
        return Outcome(verified=False, error=error)
    if (dtype := tensors.describe(output)["dtype"]) != call.output.dtype:
        error = f"the output's dtype is {dtype}, but its bytes were counted as {call.output.dtype}"
        return Outcome(verified=False, error=error)

    output, samples = _time(chip, mesh, call, launch, output)
    figures = Outcome(verified=False, cache=cache.state, samples_s=samples)
    if isinstance(function, TileCopy):
        figures = replace(figures, **function.figures())
    if call.op.collective and chip.fabric is not None:
        figures = replace(figures, software={"fabric": chip.fabric.name})
    outcome = judged(trial, tensors.download(output), figures)
    if outcome.wrong_answer and (cause := simulators.known_wrong_answer(call, chip.description)):
        return replace(outcome, error=f"{cause}; {outcome.error}")
    return outcome


def _time(
    chip: Chip, mesh: ttnn.MeshDevice, call: Call, launch: Launch, output: ttnn.Tensor
) -> timing.Timed:
    """A simulator's time says nothing, so it runs only what the chosen timing cannot do without."""
    trace, runs = call.config["timing"] == "trace", call.config["nruns"]
    with chip.no_cache_misses():
        if not chip.measured:
            return timing.traced(launch, output, mesh, 1, calls=1)[0] if trace else output, []
        if trace:
            return timing.traced(launch, output, mesh, runs, CALLS_A_TRACE)
        return timing.eager(launch, output, mesh, runs)


def _place(tensor: ttnn.Tensor) -> tuple[ttnn.BufferType, int]:
    return tensor.memory_config().buffer_type, tensor.buffer_address()
