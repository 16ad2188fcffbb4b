"""Calls about jobs."""

import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ttbench.client.http import Connection
from ttbench.errors import LimitReached, Unavailable
from ttbench.models.jobs import Check, Job, QueueEntry

JobBody = dict[str, Any] | list[Any] | bytes

_LONG_POLL_S = 30
_OUTAGE_S = 60
_JSON = {"Content-Type": "application/json"}


class JobCalls(Connection):
    def submit(self, body: JobBody, *, idempotency_key: str | None = None) -> Job:
        """Queue a job or a bare Spatter suite, given as data or as the bytes of its JSON."""
        key = {"Idempotency-Key": idempotency_key.encode()} if idempotency_key else {}
        reply = self._request("POST", "/jobs", content=_encode(body), headers={**_JSON, **key})
        return Job.model_validate_json(reply.content)

    def check(self, body: JobBody) -> Check:
        """What the job would need. Nothing is run."""
        reply = self._request("POST", "/check", content=_encode(body), headers=_JSON)
        return Check.model_validate_json(reply.content)

    def job(self, job_id: int, *, wait: float | None = None) -> Job:
        """The job as it is when it ends or after `wait` seconds, whichever is first."""
        patience = {"timeout": wait + _LONG_POLL_S} if wait else {}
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
        outage = _Outage()
        while True:
            left = max(deadline - time.monotonic(), 0)
            try:
                job = self.job(job_id, wait=min(left, _LONG_POLL_S))
            except Unavailable as error:
                outage.bear(error, deadline)
                continue
            outage = _Outage()
            if job.ended:
                return job
            if not left:
                raise TimeoutError(f"job {job_id} is still {job.state}")

    def events(self, job_id: int) -> Iterator[Job]:
        """The job now and at each change, until it ends. An outage of a minute is ridden out."""
        outage = _Outage()
        while True:
            try:
                with self._stream("GET", f"/jobs/{job_id}/events") as reply:
                    for line in _lines(reply.iter_bytes()):
                        outage = _Outage()
                        if line.startswith(b"data:"):
                            yield (job := Job.model_validate_json(line.removeprefix(b"data:")))
                            if job.ended:
                                return
            except LimitReached as limit:
                time.sleep(limit.retry_after)
            except Unavailable as error:
                outage.bear(error)

    def cancel(self, job_id: int) -> Job:
        """A running job stays `running`, with `cancel_requested`, until its worker stops it."""
        return Job.model_validate_json(self._request("POST", f"/jobs/{job_id}/cancel").content)

    def log(self, job_id: int) -> str:
        return self._request("GET", f"/jobs/{job_id}/log").text


class _Outage:
    def __init__(self) -> None:
        self._since: float | None = None

    def bear(self, error: Unavailable, deadline: float = float("inf")) -> None:
        self._since = self._since or time.monotonic()
        if time.monotonic() > min(self._since + _OUTAGE_S, deadline):
            raise error
        time.sleep(0.5)


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx's `iter_lines` would also break at a U+2028 in someone's label."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _encode(body: JobBody) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
