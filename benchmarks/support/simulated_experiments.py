"""Experiments on made-up figures, with the product's own order of rounds and rule for stopping."""

import numpy as np
from scipy.signal import lfilter

from ttbench.analysis import paired
from ttbench.experiments.tally import Run, Tally
from ttbench.models.experiments import ExperimentSettings, Round
from ttbench.models.results import Metric


def _drift(random, shape):
    """A random walk, a warming trend, and a gain for whichever side goes second."""
    runs = np.arange(shape[1])
    walk = np.cumsum(random.normal(0, 0.01, shape), axis=1)
    return walk + 0.2 * np.exp(-runs / 30) - 0.01 * (runs % 2) + random.normal(0, 0.01, shape)


def _heavy_tails(random, shape):
    """A run is only ever held up, and sometimes for many times its length."""
    return np.log1p(0.01 * np.abs(random.standard_cauchy(shape)))


def _correlated(random, shape):
    """Each run is like the one before, and all the metrics of a run are alike."""
    shocks = random.normal(0, 0.015, shape) + random.normal(0, 0.015, shape[1])
    return lfilter([1], [1, -0.7], shocks, axis=1)


NOISES = {
    "drift": _drift,
    "heavy tails": _heavy_tails,
    "correlated": _correlated,
    "all three": lambda *args: _drift(*args) + _heavy_tails(*args) + _correlated(*args),
}


def simulate(seed, noise, metrics=1, ratio=1.0, **settings):
    """The tally once it has ended. Head's figures are `ratio` times what base's would be."""
    tally = Tally(ExperimentSettings(**settings), ["case"], exact=False)
    shape = metrics, 2 * tally.settings.max_rounds
    in_order = np.exp(NOISES[noise](np.random.default_rng(seed), shape))
    names = [f"m{number}" for number in range(metrics)]
    for number, (first, second) in enumerate(in_order.T.reshape(-1, 2, metrics)):
        head_first = paired.head_goes_first(seed, number)
        base, head = (second, first * ratio) if head_first else (first, second * ratio)
        if number == 0:
            runs = (Run(list(map(_time, names, side))) for side in (base, head))
            tally.add({0: tuple(runs)}, head_first=head_first)
        else:  # the same, without making models of millions of figures
            pairs = dict(zip(names, zip(base.tolist(), head.tolist(), strict=True), strict=True))
            tally.rounds.append(Round.model_construct(pairs=pairs))
        if tally.review():
            break
    return tally


def _time(name, value):
    return Metric(name=name, value=value, unit="s", better="lower")


def raises_alarm(tally):
    """In either direction."""
    return any(metric.verdict in ("slower", "faster") for metric in tally.metrics)


def covers(tally, ratio):
    return all((m.low or 0) <= ratio <= (m.high or np.inf) for m in tally.metrics)
