"""The timed runs that only a card would get, on a simulator."""

import os

import pytest

from tests.support.chip import simulated
from tests.support.ops import SAMPLES, install_ops, op_request

# The executor evaluates this when it loads the registry.
AS_ON_A_CARD = 'setattr(sys.modules["ttbench_backend.tenstorrent.chip"].Chip, "measured", True)'


@pytest.mark.parametrize("timing", ["eager", "trace"])
def test_every_run_is_a_sample_and_the_last_is_verified(tmp_path, monkeypatch, timing):
    simulator = "blackhole"
    if timing == "trace":
        simulator = os.environ.get("TTBENCH_TTSIM") or pytest.skip("set TTBENCH_TTSIM")
        monkeypatch.setenv("TTBENCH_TTSIM_DISPATCH", "fast")
    install_ops(tmp_path / "site", {"card": AS_ON_A_CARD}, monkeypatch)
    with simulated(f"sim:{simulator}", tmp_path) as chip:
        given = SAMPLES["clone"] | {"timing": timing, "nruns": 2}
        for seed, cache in enumerate(["cold", "warm"]):
            request = op_request(given, chip.station.open(), seed)
            outcome = chip.station.run(request, timeout_s=280)
            assert (outcome.error, outcome.cache, len(outcome.samples_s)) == (None, cache, 2)
            assert (outcome.verified, outcome.max_abs_error) == (True, 0)
