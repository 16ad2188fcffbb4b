"""Submitting jobs, and following them."""

import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

from ttbench.client.calls import JSON, LONG_POLL_S, Calls, JobBody, Outage, encode
from ttbench.errors import LimitReached, Unavailable
from ttbench.models.jobs import Check, Job, JobOutput, Output, QueueEntry


class JobCalls(Calls):
    def submit(
        self, body: JobBody, *, idempotency_key: str | None = None, retry: bool = False
    ) -> Job:
        """Queue a job or a bare Spatter suite, given as data or as the bytes of its JSON. With
        `retry`, an outage of a minute is ridden out, and the job is still queued only once."""
        key = idempotency_key or (str(uuid.uuid4()) if retry else None)
        headers = {**JSON, **({"Idempotency-Key": key.encode()} if key else {})}
        if retry:
            return Job.model_validate_json(self._post_again("/jobs", encode(body), headers))
        reply = self._request("POST", "/jobs", content=encode(body), headers=headers)
        return Job.model_validate_json(reply.content)

    def check(self, body: JobBody) -> Check:
        """What the job would need. Nothing is run."""
        reply = self._request("POST", "/check", content=encode(body), headers=JSON)
        return Check.model_validate_json(reply.content)

    def job(self, job_id: int, *, wait: float | None = None) -> Job:
        """The job as it is when it ends or after `wait` seconds, whichever is first."""
        patience = {"timeout": wait + LONG_POLL_S} if wait else {}
        reply = self._request("GET", f"/jobs/{job_id}", {"wait": wait}, **patience)
        return Job.model_validate_json(reply.content)

    def jobs(
        self,
        *,
        user: str | None = None,
        state: str | None = None,
        kind: str | None = None,
        device: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        places: bool = False,
    ) -> Iterator[Job]:
        """The jobs that meet every condition given, newest first. With `places`, each that waits
        has its place and estimates in `queue`."""
        pairs = [f"{key}={value}" for key, value in (labels or {}).items()]
        wanted = {"user": user, "state": state, "kind": kind, "device": device, "label": pairs}
        return self._items(Job, "/jobs", {**wanted, "places": places or None}, limit)

    def queue(self, *, limit: int | None = None) -> Iterator[QueueEntry]:
        """Waiting jobs, the next to start first."""
        return self._items(QueueEntry, "/queue", {}, limit)

    def wait(self, job_id: int, *, timeout: float | None = None) -> Job:
        """The job once it has ended, or `TimeoutError`. An outage of a minute is ridden out."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        outage = Outage()
        while True:
            left = max(deadline - time.monotonic(), 0)
            try:
                job = self.job(job_id, wait=min(left, LONG_POLL_S))
            except Unavailable as error:
                outage.wait_or_raise(error, deadline)
                continue
            outage = Outage()
            if job.ended:
                return job
            if not left:
                raise TimeoutError(f"job {job_id} is still {job.state}")

    def events(self, job_id: int) -> Iterator[Job]:
        """The job now and at each change, until it ends. An outage of a minute is ridden out."""
        outage = Outage()
        while True:
            try:
                with self._stream("GET", f"/jobs/{job_id}/events") as reply:
                    for line in _lines(reply.iter_bytes()):
                        outage = Outage()
                        if line.startswith(b"data:"):
                            yield (job := Job.model_validate_json(line.removeprefix(b"data:")))
                            if job.ended:
                                return
            except LimitReached as limit:
                time.sleep(limit.retry_after)
            except Unavailable as error:
                outage.wait_or_raise(error)

    def cancel(self, job_id: int) -> Job:
        """A running job stays `running`, with `cancel_requested`, until its worker stops it."""
        return Job.model_validate_json(self._request("POST", f"/jobs/{job_id}/cancel").content)

    def log(self, job_id: int) -> str:
        return self._request("GET", f"/jobs/{job_id}/log").text

    def output(self, job_id: int, *, after: int = 0) -> Iterator[Output]:
        """The job's log, in pieces as it comes, until the job ends. `after` is a piece's id."""
        outage = Outage()
        while True:
            query = {"after": after, "wait": LONG_POLL_S}
            try:
                reply = self._request("GET", f"/jobs/{job_id}/output", query)
            except Unavailable as error:
                outage.wait_or_raise(error)
                continue
            news, outage = JobOutput.model_validate_json(reply.content), Outage()
            if news.items:
                yield from news.items
                after = news.items[-1].id
            elif news.job.ended:
                return

    def spec(self, job_id: int) -> dict[str, Any]:
        """The job as it was submitted, in the form that `submit` takes."""
        spec: dict[str, Any] = self._request("GET", f"/jobs/{job_id}/spec").json()
        return spec

    def rerun(self, job_id: int) -> Job:
        return Job.model_validate_json(self._request("POST", f"/jobs/{job_id}/rerun").content)


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx's `iter_lines` would also break at a U+2028 in someone's label."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines
