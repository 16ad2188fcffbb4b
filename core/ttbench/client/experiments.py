"""Experiments and bisections."""

import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from ttbench.client.calls import JSON, LONG_POLL_S, Calls, JobData, encode
from ttbench.models.bisections import Bisection
from ttbench.models.experiments import Experiment, Round


class ExperimentCalls(Calls):
    def submit_experiment(
        self, base: JobData, head: JobData, *, retry: bool = False, **settings: Any
    ) -> Experiment:
        """Queue two jobs to take turns on one chip. `settings` are `threshold`, `max_rounds`,
        `max_time_s`, `metrics`, `labels` and `priority`. `retry` is as for `submit`."""
        body = encode({"base": base, "head": head, **settings})
        if retry:
            headers = {**JSON, "Idempotency-Key": str(uuid.uuid4())}
            return Experiment.model_validate_json(self._post_again("/experiments", body, headers))
        reply = self._request("POST", "/experiments", content=body, headers=JSON)
        return Experiment.model_validate_json(reply.content)

    def experiment(self, job_id: int, *, wait: float | None = None) -> Experiment:
        """As it is when it ends or after `wait` seconds. `wait` and `cancel` take its id too."""
        patience = {"timeout": wait + LONG_POLL_S} if wait else {}
        reply = self._request("GET", f"/experiments/{job_id}", {"wait": wait}, **patience)
        return Experiment.model_validate_json(reply.content)

    def rounds(self, job_id: int, metric: str) -> list[Round]:
        """An experiment's pairs of one metric, in the order in which they ran."""
        reply = self._request("GET", f"/experiments/{job_id}/rounds", {"metric": metric})
        return list(map(Round.model_validate, reply.json()["items"]))

    def submit_bisection(
        self,
        jobs: Iterable[JobData],
        *,
        idempotency_key: str | None = None,
        retry: bool = False,
        **settings: Any,
    ) -> Bisection:
        """Have the service find the job, in order from good to bad, at which something changed.
        `settings` are those of `submit_experiment`, and `budget_s`."""
        body = encode({"jobs": list(jobs), **settings})
        key = idempotency_key or (str(uuid.uuid4()) if retry else None)
        headers = {**JSON, **({"Idempotency-Key": key.encode()} if key else {})}
        if retry:
            return Bisection.model_validate_json(self._post_again("/bisections", body, headers))
        reply = self._request("POST", "/bisections", content=body, headers=headers)
        return Bisection.model_validate_json(reply.content)

    def bisection(self, bisection_id: int, *, wait: float | None = None) -> Bisection:
        """As it is when it ends or after `wait` seconds, whichever is first."""
        patience = {"timeout": wait + LONG_POLL_S} if wait else {}
        reply = self._request("GET", f"/bisections/{bisection_id}", {"wait": wait}, **patience)
        return Bisection.model_validate_json(reply.content)

    def bisections(
        self, *, user: str | None = None, limit: int | None = None
    ) -> Iterator[Bisection]:
        """Newest first, and without their `experiments`."""
        return self._items(Bisection, "/bisections", {"user": user}, limit)

    def cancel_bisection(self, bisection_id: int) -> Bisection:
        """It ends at once, with the suspects that are left. Its experiment is cancelled too."""
        reply = self._request("POST", f"/bisections/{bisection_id}/cancel")
        return Bisection.model_validate_json(reply.content)
