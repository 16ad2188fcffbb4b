"""The timed runs that only a card would get, on a simulator."""

import pytest

from tests.support.chip import simulated
from tests.support.ops import SAMPLES, install_ops, op_request

# The executor evaluates this when it loads the registry.
AS_ON_A_CARD = 'setattr(sys.modules["ttbench_backend.tenstorrent.chip"].Chip, "measured", True)'


def test_timing_under_slow_dispatch(tmp_path, monkeypatch):
    assert_every_run_is_a_sample("sim:blackhole", "eager", tmp_path, monkeypatch)


@pytest.mark.parametrize("timing", ["eager", "trace"])
def test_timing_under_fast_dispatch(ttsim, timing, tmp_path, monkeypatch):
    assert_every_run_is_a_sample(ttsim, timing, tmp_path, monkeypatch)


def assert_every_run_is_a_sample(spec, timing, tmp_path, monkeypatch):
    install_ops(tmp_path / "site", {"card": AS_ON_A_CARD}, monkeypatch)
    with simulated(spec, tmp_path) as chip:
        given = SAMPLES["clone"] | {"timing": timing, "nruns": 2}
        for seed, cache in enumerate(["cold", "warm"]):
            request = op_request(given, chip.supervisor.open(), seed)
            outcome = chip.supervisor.run(request, timeout_s=280)
            assert (outcome.error, outcome.cache, len(outcome.samples_s)) == (None, cache, 2)
            assert (outcome.verified, outcome.max_abs_error) == (True, 0)
