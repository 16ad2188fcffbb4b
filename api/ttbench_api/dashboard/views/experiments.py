"""What an experiment adds to its job's page."""

from math import ceil
from typing import Any

from ttbench.experiments import report
from ttbench.models.experiments import Experiment, PairedMetric
from ttbench_api.dashboard.plots import pairs
from ttbench_store import experiments
from ttbench_store.database import Session

_METRICS_A_PAGE = 100
_LIVE_PAIRS = 200_000  # of all metrics, in the rounds that each refresh of a live page reads


def findings(session: Session, job_id: int, metric: str | None, page: int) -> dict[str, Any]:
    experiment = experiments.get(session, job_id)
    ranked = report.worst_first(experiment)
    pages = max(ceil(len(ranked) / _METRICS_A_PAGE), 1)
    page = min(page, pages)
    shown = ranked[(page - 1) * _METRICS_A_PAGE : page * _METRICS_A_PAGE]
    named = next((each for each in ranked if each.name.strip() == metric), None)
    return {
        "job": experiment.job,
        "experiment": experiment,
        "paired": shown,
        "page": page,
        "pages": pages,
        "scale": pairs.scale(shown, experiment.threshold),
        "unknown_metric": metric if ranked and not named else None,
        **_plot(session, experiment, named or _most_telling(experiment, ranked)),
    }


def _most_telling(experiment: Experiment, ranked: list[PairedMetric]) -> PairedMetric | None:
    """The ranking changes with every round, so a running experiment keeps to its first metric."""
    order = ranked if experiment.job.ended else experiment.metrics
    return min((each for each in order if each.rounds), key=lambda m: not m.gates, default=None)


def _plot(session: Session, experiment: Experiment, metric: PairedMetric | None) -> dict[str, Any]:
    if metric is None:
        return {"chosen": None, "figure": None}
    live_rounds = _LIVE_PAIRS // len(experiment.metrics)
    skipped = 0 if experiment.job.ended else max(experiment.rounds - live_rounds, 0)
    found = experiments.pairs(session, experiment.id, metric.name, skipped)
    figure = pairs.figure(experiment, metric, found) if found else None
    return {"chosen": metric, "figure": figure, "skipped_rounds": skipped}
