"""The steps of `ttbench tune`: candidates, constraints, a sweep, and an experiment to confirm."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

from ttbench.client import Client
from ttbench.errors import InvalidInput, TTBenchError
from ttbench.experiments import report
from ttbench.history.report import quantity
from ttbench.kinds import Case, get_kind
from ttbench.models.experiments import Experiment
from ttbench.models.jobs import JobRequest, Target
from ttbench.models.results import Result
from ttbench.ops import tuning
from ttbench.ops.kind import program_summary
from ttbench.ops.registry import call_of
from ttbench.spatter.suites import read_suite
from ttbench.submission import planning
from ttbench.submission.body import amend, read_request
from ttbench.submission.checking import can_judge, choose_mock, is_refusal
from ttbench.submission.devices import matching_devices, smallest, with_chips, with_gangs
from ttbench_cli import experiment_view, job_tables
from ttbench_cli.terminal import complain, print_json, print_table, say

Args = dict[str, Any]

_CHECKS_AT_ONCE = 8  # a mock compiles each, and a request for them must not time out
_SPARE_REFUSALS = 100  # if the fault is in a tensor, ttnn would refuse thousands, one by one
_SHOWN = 10
_DEFAULT, _GIVEN = "ttnn's default", "the file's own"
_SIMULATED = (
    "These are a simulator's cycles, and its ranking is not a card's: it does not model DRAM or "
    "the NoC. Tune again on a card before you rely on this."
)


def read_matmul(
    what: str, device: str | None, runtime: str | None, labels: Mapping[str, str]
) -> JobRequest:
    if sizes := re.fullmatch(r"(\d{1,9})x(\d{1,9})x(\d{1,9})", what.lower(), re.ASCII):
        case = '{{"op": "matmul", "inputs": [{{"shape": [{0}, {1}]}}, {{"shape": [{1}, {2}]}}]}}'
        body = f'{{"kind": "op", "cases": [{case.format(*map(int, sizes.groups()))}]}}'.encode()
    else:
        body = read_suite(what)
    request = read_request(
        amend(body, target={"device": device, "runtime": runtime}, labels=labels)
    )
    if request.kind != "op" or len(planning.resolve(request.model_dump())[1].cases) != 1:
        raise InvalidInput("give an op job with one case, and no sweep")
    if request.target.each:
        raise InvalidInput("a matmul is tuned for one class of device", field="target.each")
    return request


class Search:
    def __init__(self, client: Client, request: JobRequest, limit: int) -> None:
        self._client, self._request = client, request
        devices, (_, suite) = client.devices(), planning.resolve(request.model_dump())
        if suite.mesh != (1, 1) or request.target.chips:  # the list leaves out the devices' links
            devices = [client.device(each.name) if each.pool else each for each in devices]
        self._case = tuning.with_fixed_compute(call_of(suite.cases[0].config))
        target = with_chips(request.target, suite.mesh, devices)
        found = matching_devices(target, suite.mesh, with_gangs(devices, target.chips))
        # This refuses a product that no chip holds, before its candidates are counted.
        (where,) = planning.plan_job(request.model_dump(), devices).placements
        self._chip = smallest([d for d in found if d.device_class == where.device_class])
        if self._chip.backend == "cpu":
            raise InvalidInput("there is no card to tune for; try --device sim:blackhole")
        self._call = call_of(self._settled(self._case["args"]).config)
        self._mock_target = Target(arch=self._chip.arch, runtime=request.target.runtime)
        self._mock = None if request.source else choose_mock(self._mock_target, suite.mesh, devices)
        self._baselines = {_DEFAULT: tuning.args_with(self._call, None)}
        if self._case["args"] != self._baselines[_DEFAULT]:
            self._baselines[_GIVEN] = self._case["args"]

        programs = tuning.candidates(self._call, self._chip)
        self._dropped: list[tuple[Args, str]] = []
        others = (tuning.args_with(self._call, each) for each in programs)
        self._chosen = list(islice(self._accepted(others, limit), limit))
        checked = f"a mock cluster refused {len(self._dropped)}"
        complain(
            f"{len(programs):,} configurations suit {self._chip.device_class}; "
            f"{checked if self._mock else 'no mock cluster is there to check them'}; "
            f"taking the {len(self._chosen)} most promising"
        )

    def _settled(self, args: Args) -> Case:
        kind = get_kind("op")
        return kind.settle(kind.resolve([self._case | {"args": args}], {}).cases[0], self._chip)

    def _job(self, *each: Args, **labels: str) -> dict[str, Any]:
        case = self._case | {"sweep": {"args": list(each)}}
        whole = self._request.model_dump(exclude_defaults=True)
        return whole | {"cases": [case], "labels": self._request.labels | labels}

    def _accepted(self, candidates: Iterator[Args], limit: int) -> Iterator[Args]:
        """Those that ttnn does not refuse, as far as a mock cluster can tell."""
        mock = self._mock
        while batch := list(islice(candidates, min(limit, _CHECKS_AT_ONCE))):
            if asked := [each for each in batch if mock and can_judge(mock, self._settled(each))]:
                job = self._job(*asked) | {"target": self._mock_target.model_dump()}
                for args, case in zip(asked, self._client.check(job).cases, strict=True):
                    if case.constraints and is_refusal(case.constraints):
                        self._dropped.append((args, case.constraints["reason"]))
                        batch.remove(args)
            yield from batch
            if len(self._dropped) >= limit + _SPARE_REFUSALS:
                return

    def print_candidates(self, *, as_json: bool) -> None:
        listed = [(args, None) for args in self._chosen] + self._dropped
        if as_json:
            print_json([{"program_config": a["program_config"], "refusal": r} for a, r in listed])
        else:
            rows = ((_name(args), refusal) for args, refusal in listed)
            print_table(("configuration", "refused because"), rows, "None suits this matmul.")

    def run(self, settings: Mapping[str, Any], *, as_json: bool) -> None:
        if not self._chosen:
            why = f", as in: {self._dropped[0][1]}" if self._dropped else ""
            raise InvalidInput(f"no configuration suits this matmul{why}")
        swept = [*self._baselines.values(), *self._chosen]
        job = self._client.submit(self._job(*swept))
        for warning in job.warnings:
            complain(f"warning: {warning}")
        with self._cancelled_if_interrupted(job.id):
            job = job_tables.follow(self._client, job)
        results = sorted(self._client.results(job_id=job.id), key=lambda each: each.case)
        ranked = sorted((r for r in results if r.verified and r.metrics), key=_figure)
        best = next((each for each in ranked if each.case >= len(self._baselines)), None)
        if best is None or job.state == "cancelled":
            why = "was cancelled" if best else "has no configuration with a figure"
            raise TTBenchError(f"the sweep {why}: `ttbench show {job.id}` has its cases")
        if not as_json:
            self._print_sweep(ranked, len(swept), job.id)
        # The best of many owes part of its lead to luck, so only a new measurement gives the gain.
        settings = {**settings, "metrics": [best.metrics[0].name]}
        experiments = [
            self._confirm(self._job(args, side=name), swept[best.case], settings)
            for name, args in self._baselines.items()
        ]
        wins = all(each.verdict in ("faster", "fixed") for each in experiments)
        code = tuning.as_code(call_of(best.config)) if wins else None
        if as_json:
            found = {"job_id": job.id, "best": best, "experiments": experiments, "code": code}
            print_json(found | {"note": _SIMULATED if best.fidelity == "simulated" else None})
        else:
            self._print_outcome(best, results, experiments, code)
        if unfinished := [each for each in experiments if each.state != "succeeded"]:
            raise TTBenchError(f"experiment {unfinished[0].id} gave no verdict")

    def _confirm(self, base: dict[str, Any], best: Args, settings: dict[str, Any]) -> Experiment:
        head = self._job(best, side="the best configuration")
        queued = self._client.submit_experiment(base, head, retry=True, **settings)
        with self._cancelled_if_interrupted(queued.id):
            return experiment_view.follow(self._client, queued.id)

    @contextmanager
    def _cancelled_if_interrupted(self, job_id: int) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            complain(f"job {self._client.cancel(job_id).id} is being cancelled")
            raise

    def _print_sweep(self, ranked: list[Result], swept: int, job_id: int) -> None:
        names = dict(enumerate(self._baselines))
        rows = (
            (
                names.get(result.case) or _name(result.config["args"]),
                quantity(_figure(result), result.metrics[0].unit),
                *_accuracy(result),
            )
            for place, result in enumerate(ranked)
            if place < _SHOWN or result.case in names
        )
        figure = "simulated" if ranked[0].fidelity == "simulated" else "time"
        print_table(("configuration", figure, "max error", "PCC"), rows, "")
        say(
            f"{len(ranked)} of {swept} cases gave a figure. `ttbench show {job_id}` has them all.\n"
        )

    def _print_outcome(
        self, best: Result, results: list[Result], experiments: list[Experiment], code: str | None
    ) -> None:
        for experiment in experiments:
            headline = report.headline(experiment)
            say(headline[0].upper() + headline[1:])
        if code:
            accuracy = "Its largest error is {}, and its PCC {}".format(*_accuracy(best))
            if results[0].verified:
                accuracy += "; the default's are {} and {}".format(*_accuracy(results[0]))
            say(f"{accuracy}.\n\n{code}\n")
        else:
            say("No gain was confirmed, so keep the call as it is.")
        if best.fidelity == "simulated":
            say(_SIMULATED)


def _figure(result: Result) -> float:
    return result.metrics[0].value


def _name(args: Args) -> str:
    return program_summary(args["program_config"])


def _accuracy(result: Result) -> tuple[str, str]:
    return f"{result.max_abs_error:.3g}", "-" if result.pcc is None else f"{result.pcc:.6f}"
