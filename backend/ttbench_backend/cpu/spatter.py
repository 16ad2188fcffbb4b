"""Measures and verifies a Spatter case on the CPU."""

from itertools import pairwise

import numpy as np

from ttbench.spatter import requirements
from ttbench.spatter.workload import ELEMENT_BYTES, KERNEL_PATTERNS, Workload
from ttbench_backend.cpu.kernels import DENSE, INDIRECT, SIDES, Call
from ttbench_backend.cpu.memory import Arena, Buffers
from ttbench_backend.cpu.programs import (
    SOURCE_DIGEST,
    KernelFunction,
    Program,
    Programs,
    Stage,
    Team,
)
from ttbench_backend.protocol import Outcome, Request
from ttbench_backend.verify import Share, Verifier, WrongAnswer

WARM_UP_RUNS = 10


class SpatterRunner:
    def __init__(self, programs: Programs, arena: Arena) -> None:
        self._programs = programs
        self._arena = arena
        self._team = Team()

    def run(self, request: Request) -> Outcome:
        workload = Workload.from_config(request.config, request.blobs)
        program = self._programs.load(workload.kernel)
        software = {"kernel": SOURCE_DIGEST}
        try:
            samples = self._measure(request, workload, program)
        except WrongAnswer as wrong:
            return Outcome(
                verified=False,
                wrong_answer=True,
                error=str(wrong),
                cache=program.cache,
                software=software,
            )
        return Outcome(verified=True, cache=program.cache, samples_s=samples, software=software)

    def _measure(self, request: Request, workload: Workload, program: Program) -> list[float]:
        sizes = requirements.cpu_arrays(request.config, request.options)
        verifier = Verifier(workload, request.seed)
        shares = _divide(verifier.whole, requirements.cpu_threads(request.config, request.options))
        verifier.check_shares(shares)
        with self._arena.lend(Buffers.elements(sizes)) as block:
            buffers = Buffers(block, sizes, verifier)
            case = LaidOutCase(
                workload, verifier, buffers, shares, request.options["dense_buffers"]
            )
            case.fill()
            calls = case.calls()
            stages = [
                Stage(calls, WARM_UP_RUNS),
                Stage([case.as_wipe(call) for call in calls], 1),
                Stage(calls, workload.nruns),
            ]
            samples = self._team.run(program, stages, fence=request.options["atomic_thread_fence"])
            case.check_output()
            for call, share in zip(calls, shares, strict=True):
                case.check_unwrapped(program, call, share)
            buffers.check_margins()
        return samples


def _divide(whole: Share, threads: int) -> list[Share]:
    """Consecutive iterations for each thread, as OpenMP's static schedule gives."""
    edges = [len(whole.iterations) * thread // threads for thread in range(threads + 1)]
    return [Share(range(first, stop), whole.elements) for first, stop in pairwise(edges)]


# One Spatter case in memory: its data, its kernel's arguments and the checks of its output.


class LaidOutCase:
    """A workload laid out in its buffers, which `cpu_arrays` names."""

    def __init__(
        self,
        workload: Workload,
        verifier: Verifier,
        buffers: Buffers,
        shares: list[Share],
        dense_buffers: bool,
    ) -> None:
        self._workload = workload
        self._verifier = verifier
        self._buffers = buffers
        self._shares = shares
        self._reads, self._writes = SIDES[workload.kernel]
        dense = [f"dense {thread if dense_buffers else 0}" for thread in range(len(shares))]
        self._sources = dense if self._reads == DENSE else ["source"] * len(shares)
        self._targets = dense if self._writes == DENSE else ["destination"] * len(shares)

    def fill(self) -> None:
        for key in KERNEL_PATTERNS[self._workload.kernel]:
            self._buffers[key].view(np.int64)[:] = getattr(self._workload, key)
        self._buffers["identity"][:] = np.arange(self._workload.length, dtype=np.uint64)
        for name in set(self._sources):
            self._verifier.fill_source(self._buffers[name])
        for name in {*self._targets, "chunk source"}:
            self._buffers[name].fill(self._verifier.poison)

    def calls(self) -> list[Call]:
        workload, address = self._workload, self._buffers.address
        patterns = [address(key) for key in KERNEL_PATTERNS[workload.kernel]]
        gs = workload.kernel == "gs"
        deltas = (workload.delta_gather, workload.delta_scatter) if gs else (workload.delta,) * 2
        return [
            Call(
                source=address(source),
                target=address(target),
                read_pattern=patterns[0],
                write_pattern=patterns[1 if gs else 0],
                inner_pattern=patterns[-1],
                length=workload.length,
                read_delta=workload.length if self._reads == DENSE else deltas[0],
                write_delta=workload.length if self._writes == DENSE else deltas[1],
                wrap=1 if gs else workload.wrap,
                first=share.iterations.start,
                stop=share.iterations.stop,
            )
            for share, source, target in zip(
                self._shares, self._sources, self._targets, strict=True
            )
        ]

    def as_wipe(self, call: Call) -> Call:
        """The call that puts poison back where the warm-up wrote, so that the timed runs' own
        output is what gets checked. Filling the whole array would undo the warm-up.
        """
        identity = self._buffers.address("identity")
        return call._replace(
            source=self._buffers.address("chunk source"),
            read_pattern=identity,
            inner_pattern=identity if self._reads == INDIRECT else call.inner_pattern,
            read_delta=0,
        )

    def check_output(self) -> None:
        verifier, serial = self._verifier, len(self._shares) == 1
        if self._writes != DENSE:
            verifier.check_sparse(self._buffers["destination"], ordered=serial)
        elif len(set(self._targets)) == len(self._shares):
            for target, share in zip(self._targets, self._shares, strict=True):
                verifier.check_dense(self._buffers[target], share, ordered=True)
        else:
            verifier.check_dense(self._buffers[self._targets[0]], verifier.whole, ordered=False)

    def check_unwrapped(self, program: Program, call: Call, share: Share) -> None:
        """Run a share again, a chunk at a time, with a place of its own for every move."""
        kernel, length = KernelFunction(program.kernel), call.length
        source, output = self._buffers["chunk source"], self._buffers["chunk output"]
        output_address = self._buffers.address("chunk output")
        rows = len(output) // length
        call = self._as_unwrapped(call, rows)
        # A chunk ends at a multiple of its size, so iteration i has row i mod rows, as in a wrap.
        for base in range(call.first - call.first % rows, call.stop, rows):
            first, stop = max(base, call.first), min(base + rows, call.stop)
            output.fill(self._verifier.poison)
            if self._reads == DENSE:
                self._verifier.fill_source(source, base * length)
            # A sparse side does not wrap, so it is given the address that iteration 0 would have.
            rewind = 0 if self._writes == DENSE else base * length * ELEMENT_BYTES
            kernel(*call._replace(target=output_address - rewind, first=first, stop=stop))
            start, end = (first - base) * length, (stop - base) * length
            chunk = Share(range(first, stop), share.elements)
            self._verifier.check_unwrapped(output[start:end], chunk)
            self._verifier.check_untouched(output[:start], f"the output before iteration {first}")
            self._verifier.check_untouched(output[end:], f"the output after iteration {stop - 1}")

    def _as_unwrapped(self, call: Call, rows: int) -> Call:
        identity = self._buffers.address("identity")
        return call._replace(
            source=self._buffers.address("chunk source") if self._reads == DENSE else call.source,
            write_pattern=identity,
            inner_pattern=identity if self._writes == INDIRECT else call.inner_pattern,
            write_delta=call.length,
            wrap=rows,
        )
