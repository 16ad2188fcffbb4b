from hypothesis import given
from hypothesis import strategies as st

from ttbench.history.thinning import thin


@given(st.lists(st.none() | st.floats(0, 9), min_size=1, max_size=200), st.integers(10, 40))
def test_thinning_keeps_the_ends_the_extremes_and_a_failure(values, limit):
    kept = thin(values, limit)
    assert kept == sorted(set(kept)) and len(kept) <= limit
    assert (kept[0], kept[-1]) == (0, len(values) - 1)
    figures = [value for value in values if value is not None]
    wanted = {min(figures), max(figures)} if figures else set()
    assert wanted | ({None} & set(values)) <= {values[at] for at in kept}


def test_every_lone_spike_stays():
    values = [1.0] * 10_000
    spikes = {at: 2.0 if at % 2 else 0.5 for at in range(13, 10_000, 499)}
    for at, value in spikes.items():
        values[at] = value
    assert spikes.keys() <= set(thin(values, 100))
