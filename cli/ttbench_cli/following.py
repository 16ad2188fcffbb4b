"""Following a command's job: its output as it comes, then its metrics and its exit status."""

import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ttbench.client import Client
from ttbench.history.report import quantity
from ttbench.models.jobs import Job
from ttbench.models.results import Result
from ttbench.text import displayable
from ttbench_cli.terminal import complain, print_json, print_table, say

_INTERRUPTED = 130
_SHOWN_METRICS = 100
# Of the worker's notes, those that say where the output comes from. The rest repeat the report.
_MOVE = re.compile(r"\S+ ((?:attempt \d+ started|resumed|left|lost) .*)")


def submit_and_follow(client: Client, body: dict[str, Any], *, as_json: bool) -> int:
    """Returns the exit status. Ctrl-C cancels the job, and a second stops waiting for its end."""
    # On a thread, as Ctrl-C in the middle of submitting would lose the id of a job that then runs.
    with ThreadPoolExecutor(1) as pool:
        submitted = pool.submit(client.submit, body, retry=True)
        follower = Follower(client, as_json=as_json)
        try:
            return follower.report(follower.follow(submitted.result()))
        except KeyboardInterrupt:
            job = client.cancel(submitted.result().id)
            complain(f"job {job.id} is being cancelled")
            follower.follow(job)
            return _INTERRUPTED


class Follower:
    def __init__(self, client: Client, *, as_json: bool = False) -> None:
        """With `as_json`, standard output has nothing but the JSON."""
        self._client, self._as_json = client, as_json
        self._seen: dict[int, int] = {}  # each job's last piece
        self._in_mid_line = False

    def follow(self, job: Job) -> Job:
        """Print what has not been printed yet, until the job ends. Its children take turns."""
        if job.waiting and not job.waiting.startswith("a device is free"):
            complain(f"job {job.id} waits: {job.waiting}")
        for job_id in job.children or [job.id]:
            for piece in self._client.output(job_id, after=self._seen.get(job_id, 0)):
                self._seen[job_id] = piece.id
                if piece.stream:
                    self._write(piece.text, to_stdout=piece.stream == "stdout")
                elif move := _MOVE.match(piece.text):
                    self._end_line()
                    complain(f"job {job_id}: {move[1].removeprefix('attempt 1 ')}")
        self._end_line()
        return self._client.wait(job.id)

    def report(self, job: Job) -> int:
        """Print the metrics, and return the status to exit with."""
        results = sorted(self._client.results(job_id=job.id), key=lambda r: (r.job_id, r.case))
        if self._as_json:
            print_json({**job.model_dump(mode="json"), "results": results})
        else:
            print_metrics(results)
        members = [self._client.job(child) for child in job.children] or [job]
        for warning in dict.fromkeys(text for each in members for text in each.warnings):
            complain(f"warning: {warning}")
        errors = [result.error for result in results if result.error]
        cause = errors[0] if len(results) == len(errors) == 1 else job.error
        complain(f"job {job.id} {job.state}" + (f": {cause}" if cause else ""))
        statuses = (each.exit_status for each in members)
        return next(filter(None, statuses), int(job.state != "succeeded"))

    def _write(self, text: str, *, to_stdout: bool) -> None:
        stream = sys.stdout if to_stdout and not self._as_json else sys.stderr
        print(displayable(text), end="", file=stream, flush=True)
        self._in_mid_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._in_mid_line:
            complain("")
        self._in_mid_line = False


def print_metrics(results: Sequence[Result]) -> None:
    for result in results:
        if result.verified:
            simulated = ", simulated" if result.fidelity == "simulated" else ""
            say(f"\n{result.name}, on {result.device.name}{simulated}")
            rows = [
                (each.name, quantity(each.value, each.unit), each.better)
                for each in result.metrics[:_SHOWN_METRICS]
            ]
            empty = "It has no metric: a simulator gives only cycles, sizes and counts."
            print_table(("metric", "value", "better"), rows, empty)
            if more := len(result.metrics) - len(rows):
                say(f"and {more:,} more, which --json gives")
            if result.profile:
                say(f"`ttbench profile {result.id}` shows its ops.")
