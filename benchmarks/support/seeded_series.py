"""Series of timings with known steps, for judging change detection."""

import numpy as np
from scipy.signal import lfilter

POINTS = 200
NOISE = 0.02


def normal(rng):
    return NOISE * rng.standard_normal(POINTS)


def heavy_tails(rng):
    """Student's t with 3 degrees of freedom and a deviation of 2%, and three slow outliers."""
    return NOISE / np.sqrt(3) * rng.standard_t(3, POINTS) + outliers(rng)


def wide_heavy_tails(rng):
    """The same with 2% as the scale, which makes the deviation 3.5%."""
    return NOISE * rng.standard_t(3, POINTS) + outliers(rng)


def outliers(rng):
    spikes = np.zeros(POINTS)
    spikes[rng.choice(POINTS, 3, replace=False)] = rng.uniform(0.1, 0.5, 3)
    return spikes


def drift(rng):
    return heavy_tails(rng) + np.linspace(0, rng.choice([-0.05, 0.05]), POINTS)


def correlated(rho):
    def noise(rng):
        shocks = NOISE * np.sqrt(1 - rho**2) * rng.standard_normal(2 * POINTS)
        return lfilter([1], [1, -rho], shocks)[POINTS:]

    return noise


NOISES = {
    "heavy tails, outliers": heavy_tails,
    "wider heavy tails, outliers": wide_heavy_tails,
    "normal": normal,
    "drift of 5%": drift,
    "correlated, 0.5": correlated(0.5),
    "correlated, 0.8": correlated(0.8),
}


def make(noise, seed, step):
    """A series, and the index from which it is `step` higher."""
    rng = np.random.default_rng(seed)
    index = int(rng.integers(30, POINTS - 30))
    values = np.exp(noise(rng))
    values[index:] *= 1 + step
    return values.tolist(), index
