"""How much better a step explains a stretch of a series than noise or drift does."""

import numpy as np

from ttbench.analysis.robust import Floats

_CORRELATIONS = np.array([0, 0.15, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97])
_SLOPE_PRICE = 12.0
_ROUNDING = 1e-12
_LEVEL, _SLOPE, _STEP, _SIGNAL = range(4)


def step_evidence(stretch: Floats, split: int, nearby_noise: Floats) -> float:
    """Twice the log likelihood ratio of a step at `split` to no step.

    Each side of the ratio takes the correlation between neighbours (AR(1)) that suits it best, and
    may buy a slope. `nearby_noise` steadies the variance of a short stretch.
    """
    size = np.ptp(stretch)
    if size == 0:
        return 0.0
    count = len(stretch)
    outside = np.sum(np.square(nearby_noise / size)) + _ROUNDING

    def misfit(products: Floats) -> float:
        squares = np.maximum(products[:, _SIGNAL, _SIGNAL], 0) + outside
        freedom = count + len(nearby_noise) - 2
        return float(np.min(freedom * np.log(squares) - np.log1p(-(_CORRELATIONS**2))))

    def best_misfit(products: Floats) -> float:
        return min(misfit(products), misfit(_fit(products, _SLOPE)) + _SLOPE_PRICE)

    time = np.arange(count)
    columns = [np.ones(count), time / count, time >= split, (stretch - stretch[0]) / size]
    flat = _fit(_whitened_products(np.array(columns)), _LEVEL)
    return best_misfit(flat) - best_misfit(_fit(flat, _STEP))


def _whitened_products(columns: Floats) -> Floats:
    """For each correlation, the columns' inner products after the Prais-Winsten transform."""
    rho = _CORRELATIONS[:, None, None]
    lagged = columns[:, 1:] @ columns[:, :-1].T
    inner = columns[:, 1:-1] @ columns[:, 1:-1].T
    products: Floats = columns @ columns.T - rho * (lagged + lagged.T) + rho**2 * inner
    return products


def _fit(products: Floats, column: int) -> Floats:
    """The inner products of what is left once least squares has taken out one column."""
    shared = products[:, column]
    explained: Floats = shared[:, :, None] * shared[:, None, :] / shared[:, column, None, None]
    return products - explained
