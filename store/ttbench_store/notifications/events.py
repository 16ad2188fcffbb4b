"""What is said of a job's end and of a quarantine."""

import math
from typing import Any

from ttbench.models.experiments import KIND as EXPERIMENT
from ttbench.models.experiments import PairedMetric
from ttbench_store.database import Session
from ttbench_store.notifications import outbox
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.experiments import ExperimentRow
from ttbench_store.tables.jobs import JobRow

_MAX_METRICS = 20
_MAX_CAUSE = 300
_BAD_VERDICTS = ("broken", "slower", "failing")
_METRIC_FIELDS = {"name", "unit", "verdict", "ratio", "low", "high", "base", "head"}


def job_ended(session: Session, job: JobRow) -> None:
    """For a job that a user submitted. It costs one indexed read if they have no webhook."""
    if not outbox.has_webhook(session, job.user):
        return
    if job.kind == EXPERIMENT:
        _experiment_ended(session, job)
        return
    text = f"Job {job.id} ({job.kind}) {_ending(job)}"
    if job.cases_failed and not job.error:
        text += f", but {job.cases_failed} of its {job.cases_total} cases failed"
    progress = {"done": job.cases_done, "failed": job.cases_failed, "total": job.cases_total}
    outbox.emit(
        session,
        "job.ended",
        text=text,
        data=_about(job) | {"kind": job.kind, "progress": progress},
        path=f"/jobs/{job.id}",
        user=job.user,
        problem=job.state == "failed" or job.cases_failed > 0,
    )


def _experiment_ended(session: Session, job: JobRow) -> None:
    row = session.get_one(ExperimentRow, job.id)
    if row.bisection_id is not None:
        return
    base, head = (side["name"] for side in row.sides)
    verdict = row.verdict if job.state == "succeeded" else None
    gating = [each for each in map(PairedMetric.model_validate, row.metrics) if each.gates]
    gating.sort(key=lambda each: (each.verdict != verdict, -abs(math.log(each.ratio or 1))))
    text = f"Experiment {job.id}, {head} against {base}"
    if verdict is None:
        text += f", {_ending(job)}"
    else:
        text += f": {verdict.replace('_', ' ')}"
        text += _figure(gating[0]) if gating else ""
    metrics = [each.model_dump(include=_METRIC_FIELDS) for each in gating[:_MAX_METRICS]]
    outcome = {"verdict": verdict, "rounds": job.cases_done, "metrics": metrics}
    outbox.emit(
        session,
        "experiment.ended",
        text=text,
        data=_about(job) | {"base": base, "head": head} | outcome,
        path=f"/jobs/{job.id}",
        user=job.user,
        problem=job.state == "failed" or verdict in _BAD_VERDICTS,
    )


def device_quarantined(session: Session, device: DeviceRow) -> None:
    cause = _first_line(device.reason)
    outbox.emit(
        session,
        "device.quarantined",
        text=f"{device.name} is quarantined" + (f": {cause}" if cause else ""),
        data={"device": device.name, "host": device.host, "reason": cause},
        path="/",
        user=None,
    )


def _about(job: JobRow) -> dict[str, Any]:
    names = ("id", "user", "state", "device", "labels")
    derived = {"members": job.members or [], "error": _first_line(job.error)}
    return {name: getattr(job, name) for name in names} | derived


def _ending(job: JobRow) -> str:
    ending = "was cancelled" if job.state == "cancelled" else job.state
    return f"{ending}: {_first_line(job.error)}" if job.error else ending


def _figure(metric: PairedMetric) -> str:
    """A ratio with no interval is left out, as it may be nothing but noise."""
    if metric.ratio is None or metric.low is None or metric.high is None:
        return f" ({metric.name})"
    interval = f", between {metric.low - 1:+.1%} and {metric.high - 1:+.1%}"
    return f" ({metric.name} {metric.ratio - 1:+.1%}{interval * (metric.low < metric.high)})"


def _first_line(text: str | None) -> str | None:
    """The rest may be a program's output, which stays in the service."""
    return text and text.partition("\n")[0][:_MAX_CAUSE]
