"""Running and verifying one op case."""

from dataclasses import replace
from time import perf_counter

import ttnn

from ttbench.hardware import Description
from ttbench.ops import requirements
from ttbench.ops.definition import Call
from ttbench.ops.registry import call_of
from ttbench.ops.trial import Trial
from ttbench.text import printable
from ttbench_backend.op_outcome import judged
from ttbench_backend.protocol import Outcome, Request
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.ops import tensors
from ttbench_backend.tenstorrent.ops.launch import Launch, bind, function_of, mesh_of, reason
from ttbench_backend.tenstorrent.ops.tensors import poison
from ttbench_backend.tenstorrent.ops.tile_copy import TileCopy
from ttbench_backend.tenstorrent.stamped_root import NoCycles
from ttbench_backend.tenstorrent.stamps import CycleCounter, digest

_CALLS_A_TRACE = 16  # spreads the host's round trip, which would hide a small op's own time
_MAX_NOTE = 256  # characters, in a value of a result's `software`

Timed = tuple[ttnn.Tensor, list[float]]

_CRASH_WOLFPINE = ("add", "subtract")
_TILIZE = ("tilize", "scatter", "conv2d")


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
    return _known_failure(call, chip.description)


def _measure(chip: Chip, mesh: ttnn.MeshDevice, trial: Trial) -> Outcome:
    call = trial.call
    inputs = [tensors.upload(*pair, mesh) for pair in zip(trial.inputs, call.inputs, strict=True)]
    if not inputs:  # with no random input, an earlier case may have left the right answer
        tensors.poison(tensors.allocate(call.output, mesh), mesh)
    function = function_of(call, mesh)
    launch = bind(function, call, inputs)
    counter = CycleCounter(chip.stamping, mesh, chip.description.arch)
    with chip.watching_cache() as cache, counter.warming_up():
        output = launch()
        ttnn.synchronize_device(mesh)
    if any(_place(output) == _place(each) for each in inputs if each.device() is not None):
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
    if outcome.wrong_answer and (cause := _known_wrong_answer(call, chip.description)):
        return replace(outcome, error=f"{cause}; {outcome.error}")
    if not outcome.verified or isinstance(function, TileCopy):
        return outcome
    output.deallocate()  # so that the counted calls have the room that the timed ones had
    return _with_cycles(outcome, counter, launch, call)


def _with_cycles(outcome: Outcome, counter: CycleCounter, launch: Launch, call: Call) -> Outcome:
    """Cycles come from further calls, so that no timed call stamps. Without them, it says why."""
    try:
        if call.op.on_host:
            raise NoCycles("ttnn does this op on the host")
        cycles, cores = counter.count(launch, call.config["nruns"])
    except NoCycles as problem:
        return _without_cycles(outcome, str(problem))
    except RuntimeError as error:  # the timed calls ran, and their output was right
        return _without_cycles(outcome, f"a counted call failed: {reason(error)}")
    software = outcome.software | {"stamps": digest()}
    return replace(outcome, device_cycles=cycles, cores=cores, software=software)


def _without_cycles(outcome: Outcome, cause: str) -> Outcome:
    note = {"no_cycles": printable(cause)[:_MAX_NOTE]}
    return replace(outcome, software=outcome.software | note)


def _time(
    chip: Chip, mesh: ttnn.MeshDevice, call: Call, launch: Launch, output: ttnn.Tensor
) -> Timed:
    """A simulator's time says nothing, so it runs only what the chosen timing cannot do without."""
    trace, runs = call.config["timing"] == "trace", call.config["nruns"]
    with chip.no_cache_misses():
        if not chip.measured:
            return traced(launch, output, mesh, 1, calls=1)[0] if trace else output, []
        if trace:
            return traced(launch, output, mesh, runs, _CALLS_A_TRACE)
        return eager(launch, output, mesh, runs)


def _place(tensor: ttnn.Tensor) -> tuple[ttnn.BufferType, int]:
    return tensor.memory_config().buffer_type, tensor.buffer_address()


# The two ways to time a launch. Both take the warm-up's output, and give the last run's.


def eager(launch: Launch, output: ttnn.Tensor, mesh: ttnn.MeshDevice, runs: int) -> Timed:
    """Each sample has one call's dispatch, output allocation and work."""
    poison(output, mesh)  # the allocator gives the next output the same place
    samples = []
    for _ in range(runs):
        output.deallocate()
        ttnn.synchronize_device(mesh)
        start = perf_counter()
        output = launch()
        ttnn.synchronize_device(mesh)
        samples.append(perf_counter() - start)
    return output, samples


def traced(
    launch: Launch, output: ttnn.Tensor, mesh: ttnn.MeshDevice, runs: int, calls: int
) -> Timed:
    """Each sample is one replay of `calls` calls, divided by their number."""
    trace = ttnn.begin_trace_capture(mesh)
    try:
        try:
            for _ in range(calls):
                output.deallocate()
                output = launch()
        finally:
            ttnn.end_trace_capture(mesh, trace)
        poison(output, mesh)
        samples = []
        for _ in range(runs):
            ttnn.synchronize_device(mesh)
            start = perf_counter()
            ttnn.execute_trace(mesh, trace, blocking=True)
            samples.append((perf_counter() - start) / calls)
    finally:
        ttnn.release_trace(mesh, trace)
    return output, samples


# The cases that a simulator is known to crash on, hang on, or get wrong.


def _known_failure(call: Call, device: Description) -> str | None:
    """Why the case must not be launched."""
    if device.fidelity != "simulated":
        return None
    if call.op.collective:
        return f"{call.op.name} needs the fabric, which simulated chips lack; try `ttbench check`"
    if device.card == "wolfpine" and call.op.name in _CRASH_WOLFPINE:
        return f"{call.op.name} crashes or hangs the Wolfpine simulator; it runs on ttsim"
    program = call.args.get("program_config", {}).get("type", "")
    if device.card == "wolfpine" and ("1D" in program or "DRAMSharded" in program):
        return f"{program} crashes or hangs the Wolfpine simulator; it runs on ttsim"
    if (device.card, device.arch) == ("ttsim", "wormhole") and _unpacks_to_dest(call):
        return "UnpackToDestFp32 aborts Wormhole's ttsim; it runs on Blackhole's, and on Wolfpine"
    if (device.card, device.arch) == ("ttsim", "wormhole") and _transposes_int32(call):
        return "a scatter with int32 indices aborts Wormhole's ttsim unless `dim` is the last"
    return None


def _known_wrong_answer(call: Call, device: Description) -> str | None:
    """The likely cause of a wrong output. Such cases still run, as many of them come out right."""
    if (device.card, device.arch) == ("wolfpine", "wormhole") and call.op.name in _TILIZE:
        return "ops that make tiles of rows are known to go wrong on Wolfpine's Wormhole: use ttsim"
    in_l1 = any(tensor.memory != "dram" for tensor in [*call.inputs, call.output])
    if device.card == "wolfpine" and in_l1:
        return (
            "this case is known to go wrong on the Wolfpine simulator, which misroutes transfers "
            "to some cores' L1: use dram, or ttsim"
        )
    fused = call.args.get("program_config", {}).get("fused_activation")
    if device.card == "wolfpine" and "relu" in (fused, call.args.get("activation")):
        return "the Wolfpine simulator is known to leave out a fused relu: use ttsim"
    return None


def _transposes_int32(call: Call) -> bool:
    if call.op.name != "scatter":
        return False
    return call.inputs[1].dtype == "int32" and call.args["dim"] < len(call.output_shape) - 1


def _unpacks_to_dest(call: Call) -> bool:
    modes = call.compute.get("unpack_to_dest_mode", [])
    return modes[:1] == ["UnpackToDestFp32"] and call.output.dtype == "float32"
