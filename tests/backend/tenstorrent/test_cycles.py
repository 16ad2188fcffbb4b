"""The cycles of ttnn's own ops, on simulators."""

import pytest

from tests.support.chip import simulated
from tests.support.ops import SAMPLES, case, op_request, tensor
from ttbench_worker.devices.device import Device


def run(chip, given, seed=1):
    outcome = chip.supervisor.run(op_request(given, chip.supervisor.open(), seed), timeout_s=280)
    assert (outcome.error, outcome.verified) == (None, True)
    return outcome


def matmul(rows=32, inner=32, **more):
    return case("matmul", tensor(rows, inner, **more), tensor(inner, 32))


def assert_a_matmul_has_exact_cycles(chip):
    cold, warm, longer = run(chip, matmul()), run(chip, matmul(), 2), run(chip, matmul(inner=64))
    chip.supervisor.close()
    disk = run(chip, matmul(), 3)
    assert [each.cache for each in (cold, warm, disk)] == ["cold", "warm", "disk"]
    assert 0 < cold.device_cycles == warm.device_cycles == disk.device_cycles < longer.device_cycles
    assert (cold.cores, cold.samples_s, list(cold.software)) == (1, [], ["stamps"])


def test_a_matmul_has_exact_cycles_on_wolfpine(tmp_path):
    with simulated("sim:blackhole", tmp_path) as chip:
        assert_a_matmul_has_exact_cycles(chip)


@pytest.mark.parametrize("dispatch", ["slow", "fast"])
def test_a_matmul_has_exact_cycles_on_ttsim(ttsim, dispatch, tmp_path, monkeypatch):
    monkeypatch.setenv("TTBENCH_TTSIM_DISPATCH", dispatch)
    with simulated(ttsim, tmp_path) as chip:
        assert_a_matmul_has_exact_cycles(chip)
        spread = [run(chip, matmul(rows=256, memory="l1"), seed) for seed in range(3)]
        assert {(each.device_cycles, each.cores) for each in spread} == {
            (spread[0].device_cycles, 8)
        }


def test_a_card_s_kernels_stamp_once_they_are_armed(ttsim, tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "fidelity", "measured")
    with simulated(ttsim, tmp_path) as chip:
        outcome = run(chip, SAMPLES["clone"] | {"nruns": 2})
    assert (outcome.device_cycles > 0, outcome.cores, len(outcome.samples_s)) == (True, 1, 2)
