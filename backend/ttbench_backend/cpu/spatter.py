"""Measures and verifies a Spatter case on the CPU."""

from itertools import pairwise

from ttbench.spatter import cpu_needs
from ttbench.spatter.workload import Workload
from ttbench_backend.cpu.buffers import Buffers
from ttbench_backend.cpu.case import LaidOutCase
from ttbench_backend.cpu.memory import Arena
from ttbench_backend.cpu.programs import SOURCE_DIGEST, Program, Programs
from ttbench_backend.cpu.team import Stage, Team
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
        sizes = cpu_needs.arrays(request.config, request.options)
        verifier = Verifier(workload, request.seed)
        shares = _divide(verifier.whole, cpu_needs.threads(request.config, request.options))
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
