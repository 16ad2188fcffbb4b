"""An experiment: one metric's pairs by round, and each metric's interval as a small bar."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from ttbench.history.report import quantity
from ttbench.models.experiments import SIDES, Experiment, PairedMetric
from ttbench_api.dashboard.plots import parts
from ttbench_api.dashboard.plots.parts import Json
from ttbench_store.experiments import Pair

_REACHES = (1.01, 1.02, 1.05, 1.1, 1.25, 1.5, 2, 4, 10, 100, 1000)  # few, so a live scale holds
_CROWDED = 200


class Scale(NamedTuple):
    """Logarithmic and even about 1, so that twice as fast looks as large as twice as slow."""

    reach: float  # the ratio at its right end

    def place(self, ratio: float) -> float:
        """In percent of its width. A ratio beyond an end is at that end."""
        return round(50 + 50 * min(max(math.log(ratio, self.reach), -1), 1), 1)


def scale(metrics: Sequence[PairedMetric], threshold: float) -> Scale:
    """It holds every ratio and most intervals, so that one noisy metric squeezes no others."""
    bounded = [(m.low, m.ratio, m.high) for m in metrics if m.low and m.ratio and m.high]
    wanted = [(1 + threshold) ** 2, *(max(ratio, 1 / ratio) ** 1.1 for _, ratio, _ in bounded)]
    if bounded:
        wanted.append(median(max(high, 1 / low) for low, _, high in bounded))
    return Scale(next((reach for reach in _REACHES if reach >= max(wanted)), _REACHES[-1]))


def figure(experiment: Experiment, metric: PairedMetric, pairs: Sequence[Pair]) -> Json:
    fidelity = experiment.fidelity or "measured"
    unit = f"simulated {metric.unit}".strip() if fidelity == "simulated" else metric.unit
    rounds = [pair.number + 1 for pair in pairs]
    is_crowded = len(pairs) > _CROWDED
    traces = []
    for index, side in enumerate(SIDES):
        values = [getattr(pair, side) for pair in pairs]
        went_first = [pair.head_first == (side == "head") for pair in pairs]
        hovers = [
            parts.text(
                f"Round {number}: {side} ran {'first' if first else 'second'}",
                parts.shortened(quantity(value, metric.unit, fidelity), 60),
            )
            for number, value, first in zip(rounds, values, went_first, strict=True)
        ]
        name = getattr(experiment, side).name
        shape = ("circle", "diamond")[index]
        marker = {
            "color": parts.colour(index),
            "size": 4 if is_crowded else 8,
            "symbol": [shape if first else f"{shape}-open" for first in went_first],
        }
        traces.append(
            parts.trace(
                side if name == side else f"{side}: {parts.shortened(name, 40)}",
                rounds,
                values,
                mode="markers",
                marker=marker,
                hovertext=hovers,
            )
        )
    return parts.whole(
        f"{metric.name} by round",
        traces if is_crowded else [_joins(pairs), *traces],
        f"Experiment {experiment.id}. A filled point ran first in its round.",
        xaxis=parts.axis("Round", tickformat=",d", **({"dtick": 1} if len(pairs) < 8 else {})),
        yaxis=parts.value_axis(parts.shortened(unit, 40) if unit != "s" else "", "linear", unit),
        uirevision=metric.name,  # a zoom lasts while new rounds arrive
    )


def _joins(pairs: Sequence[Pair]) -> Json:
    return parts.trace(
        "pair",
        [x for pair in pairs for x in (pair.number + 1, pair.number + 1, None)],
        [y for pair in pairs for y in (pair.base, pair.head, None)],
        mode="lines",
        line={"color": parts.GREY + "70", "width": 1},
        showlegend=False,
    )
