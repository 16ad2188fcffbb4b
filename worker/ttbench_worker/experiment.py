"""Running an experiment: its two sides take turns, a round at a time."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from ttbench.analysis import paired
from ttbench.errors import InvalidInput
from ttbench.experiments.tally import Run, Tally, case_names
from ttbench.hardware import Description
from ttbench.history.metrics import first_metric, first_value
from ttbench.kinds import Case, get_kind
from ttbench.models.experiments import SIDES
from ttbench.models.results import Metric
from ttbench_backend.protocol import Outcome
from ttbench_store import attempts, experiments
from ttbench_store.attempts import Claim
from ttbench_store.experiments import Resumed
from ttbench_worker.attempt import Attempt, CaseRunner
from ttbench_worker.commands.output import LiveOutput
from ttbench_worker.commands.runners import CommandOutcome
from ttbench_worker.errors import CaseTimedOut, DeviceBusy, ExecutorFailed, Interrupted
from ttbench_worker.measurement import measurement

_ESTIMATING_SHARE = 0.02  # of the time, for the intervals that are shown between two looks
_MAX_NOTES = 20
_SAME_ANYWAY = ("source", "ttnn_digest")  # digests, which say no more than the sides' names do


class _ChipFailed(Exception):
    """A side failed, and then so did the probe."""


@dataclass(frozen=True)
class _Side:
    name: str
    claim: Claim  # as if the side were a job of its own
    runner: CaseRunner
    description: Description
    cases: Sequence[Case]


@dataclass(kw_only=True)
class ExperimentAttempt(Attempt):
    """`runner` is the operator's executor. `runner_for` gives each side its own."""

    runner_for: Callable[[Claim, str], CaseRunner]
    output: LiveOutput
    _warnings: dict[str, None] = field(default_factory=dict)

    def _run_job(self) -> None:
        state = self.store.write(experiments.resume, self.claim, self.device_name)
        base, head = sides = self._open_sides(state)
        tally = Tally(
            state.settings,
            case_names(_case_name(base.claim.kind, case) for case in base.cases),
            exact=False,
            fidelity=base.description.fidelity,
            focus=state.focus,
            metrics=state.metrics,
            rounds=self.store.read(experiments.rounds, self.claim.job_id),
            notes=state.notes or _differences(base.description, head.description),
        )
        try:
            why = self._take_turns(sides, tally, state)
        except (InvalidInput, _ChipFailed) as error:
            self.store.write(experiments.fail, self.claim, str(error))
            return
        if self.claim.source and base.description.backend != "cpu":
            self._suspect(f"job {self.claim.job_id} ran a user's code on it")
        if why:
            self._hand_back(why)

    def _open_sides(self, state: Resumed) -> list[_Side]:
        cases, sides = [case for _, case in self._cases(0)], []
        for number, (name, side) in enumerate(zip(SIDES, state.sides, strict=True)):
            own = {key: getattr(side, key) for key in ("kind", "runtime", "source", "timeout_s")}
            claim = replace(self.claim, **own)
            runner = self.runner_for(claim, name)
            description = runner.open(side.runtime, self.interrupt.is_set)
            runner.end_process()
            its_cases = cases[number * side.cases : (number + 1) * side.cases]
            sides.append(_Side(name, claim, runner, description, its_cases))
        self.description = sides[0].description
        return sides

    def _take_turns(self, sides: Sequence[_Side], tally: Tally, state: Resumed) -> str | None:
        """Until the experiment has ended, or has to leave the device for the reason returned."""
        began, settings, estimate_at = time.monotonic() - state.spent_s, state.settings, 0.0
        warm_ups = {}
        for side in sides:
            self.output.note(f"warming up {side.name}")
            warm_ups[side.name] = self._run_side(side, tally.open_cases, is_shown=not tally.rounds)
        while True:
            round_began = time.monotonic()
            head_first = paired.head_goes_first(state.seed, len(tally.rounds))
            order = sides[::-1] if head_first else sides
            runs = {side.name: self._run_side(side, tally.open_cases) for side in order}
            pairs = {case: (runs["base"][case], runs["head"][case]) for case in runs["base"]}
            if tally.fidelity == "simulated" and not tally.rounds:
                tally.exact = _other_than_cycles(runs) == _other_than_cycles(warm_ups)
            tally.add(pairs, head_first=head_first)
            now = time.monotonic()
            is_out_of_time = (now - began) + (now - round_began) > settings.max_time_s
            ends = tally.review(is_out_of_time=is_out_of_time, refresh=now >= estimate_at)
            estimate_at = max(estimate_at, now + (time.monotonic() - now) / _ESTIMATING_SHARE)
            tally.notes = list(dict.fromkeys([*tally.notes, *self._warnings]))[:_MAX_NOTES]
            self.store.write(experiments.record, self.claim, tally, now - began, ends=ends)
            if ends:
                return None
            if why := self._reason_to_leave():
                return why

    def _run_side(
        self, side: _Side, numbers: Collection[int], *, is_shown: bool = False
    ) -> dict[int, Run]:
        """In a new process, so that one process's luck does not count as the side's."""
        runs, deadline = {}, time.monotonic() + side.claim.timeout_s
        try:
            for number in numbers:
                if time.monotonic() > deadline:  # it can give way only between rounds
                    raise InvalidInput(
                        f"one run of all of {side.name}'s cases takes longer than its timeout of "
                        f"{side.claim.timeout_s:g} s: split the suite, or raise --timeout"
                    )
                runs[number] = self._run_case(side, number, is_shown)
            return runs
        finally:
            side.runner.end_process()

    def _run_case(self, side: _Side, number: int, is_shown: bool) -> Run:
        if self.interrupt.is_set():
            raise Interrupted("the round was stopped")
        case, claim = side.cases[number], side.claim
        with self.output.holding(not is_shown):
            outcome, is_clean = self._outcome(side, case)
            printed = side.runner.take_log()
            if is_shown or not outcome.verified:
                self.output.release(printed)
        if not is_clean and side.description.backend != "cpu":
            self._probe(side)
        unbuilt = False
        if isinstance(outcome, CommandOutcome):
            unbuilt = outcome.unbuilt
            self._warnings |= dict.fromkeys(f"{side.name}: {w}" for w in outcome.ending.warnings)
        result = measurement(claim, number, case, outcome, self.device_name, side.description, {})
        if not result.verified:
            return Run(error=result.error, unbuilt=unbuilt)
        name, unit = first_metric(claim.kind, result.fidelity)
        value = first_value(result)
        own = [] if value is None else [Metric(name=name, value=value, unit=unit, better="lower")]
        return Run([*own, *result.metrics])

    def _outcome(self, side: _Side, case: Case) -> tuple[Outcome, bool]:
        """With whether the chip was left as it should be."""
        try:
            outcome = side.runner.run(
                replace(self._request(case), kind=side.claim.kind),
                runtime=side.claim.runtime,
                timeout_s=side.claim.timeout_s,
                interrupted=self.interrupt.is_set,
            )
        except CaseTimedOut as timeout:
            return Outcome(verified=False, error=str(timeout)), False
        except ExecutorFailed as failure:
            if not (failure.final or self.store.read(attempts.follows_a_crash, self.claim)):
                raise
            return Outcome(verified=False, error=failure.cause), False
        needs_probe = isinstance(outcome, CommandOutcome) and outcome.needs_probe
        return outcome, not (needs_probe or outcome.wrong_answer)

    def _probe(self, side: _Side) -> None:
        """Now, or a chip that one side has hung would make the other side fail too."""
        side.runner.end_process()
        self.health.suspect(f"{side.name} of job {self.claim.job_id} failed")
        condition = self.health.probe()
        self.runner.end_process()
        if condition == "busy":
            raise DeviceBusy("the chip was taken while it waited for a probe")
        if condition != "ready":
            raise _ChipFailed(f"{side.name} failed, and then the chip did not pass its probe")


def _case_name(kind: str, case: Case) -> str:
    return case.name or get_kind(kind).summary(case.config)


def _other_than_cycles(runs: dict[str, dict[int, Run]]) -> list[tuple[str, float]]:
    """A size or count that a command reports on a simulator may still vary from run to run."""
    in_order = (run for side in SIDES for run in runs[side].values())
    return [(m.name, m.value) for run in in_order for m in run.metrics if m.unit != "cycles"]


def _differences(base: Description, head: Description) -> list[str]:
    old, new = base.software, head.software
    keys = [key for key in old | new if old.get(key) != new.get(key) and key not in _SAME_ANYWAY]
    found = (f"{key}: {old.get(key, 'none')} -> {new.get(key, 'none')}"[:300] for key in keys)
    return [f"Differs: {'; '.join(found)}."] if keys else []
