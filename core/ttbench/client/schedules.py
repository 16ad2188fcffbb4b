"""Schedules."""

from collections.abc import Iterator
from typing import Any

from ttbench.client.calls import Calls, JobData, segment
from ttbench.models.jobs import Job
from ttbench.models.schedules import Firing, Schedule, Side


class ScheduleCalls(Calls):
    """A name means the caller's own schedule, else the only one so named. `user` says whose is
    meant."""

    def add_schedule(self, name: str, cron: str, job: JobData, **settings: Any) -> Schedule:
        """Store a job to be submitted at set times. `settings` are `timezone`, `explain` and
        `budget_s`."""
        body = {"name": name, "cron": cron, "job": job, **settings}
        return Schedule.model_validate_json(self._request("POST", "/schedules", json=body).content)

    def update_schedule(
        self, name: str, job: JobData | None = None, *, user: str | None = None, **settings: Any
    ) -> Schedule:
        """A new job becomes a side. `settings` are those of `add_schedule`, `cron` and `force`."""
        reply = self._request(
            "PATCH", _schedule(name), {"user": user}, json={"job": job, **settings}
        )
        return Schedule.model_validate_json(reply.content)

    def schedules(self, *, user: str | None = None) -> list[Schedule]:
        return list(self._items(Schedule, "/schedules", {"user": user}))

    def schedule(self, name: str, *, user: str | None = None) -> Schedule:
        reply = self._request("GET", _schedule(name), {"user": user})
        return Schedule.model_validate_json(reply.content)

    def schedule_spec(self, name: str, *, user: str | None = None) -> dict[str, Any]:
        """The job that it runs, in the form that `submit` takes."""
        spec: dict[str, Any] = self._request("GET", _schedule(name, "/spec"), {"user": user}).json()
        return spec

    def schedule_sides(
        self, name: str, *, user: str | None = None, limit: int | None = None
    ) -> Iterator[Side]:
        """The kept versions of its job, the last to arrive first."""
        return self._items(Side, _schedule(name, "/sides"), {"user": user}, limit)

    def firings(
        self, name: str, *, user: str | None = None, limit: int | None = None
    ) -> Iterator[Firing]:
        """Newest first, with those that were skipped or refused."""
        return self._items(Firing, _schedule(name, "/firings"), {"user": user}, limit)

    def pause_schedule(self, name: str, *, user: str | None = None) -> Schedule:
        reply = self._request("POST", _schedule(name, "/pause"), {"user": user})
        return Schedule.model_validate_json(reply.content)

    def resume_schedule(self, name: str, *, user: str | None = None) -> Schedule:
        reply = self._request("POST", _schedule(name, "/resume"), {"user": user})
        return Schedule.model_validate_json(reply.content)

    def run_schedule(self, name: str, *, user: str | None = None) -> Job:
        """Submit its job now, even if it is paused or its last job still waits."""
        reply = self._request("POST", _schedule(name, "/run"), {"user": user})
        return Job.model_validate_json(reply.content)

    def remove_schedule(self, name: str, *, user: str | None = None) -> None:
        self._request("DELETE", _schedule(name), {"user": user})


def _schedule(name: str, part: str = "") -> str:
    return f"/schedules/{segment(name)}{part}"
