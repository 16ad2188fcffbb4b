"""Tuned ops on ttsim, which runs every program configuration."""

from tests.support.chip import simulated
from tests.support.op_keys import ON_BOTH_SIMULATORS, ON_TTSIM, TUNED, tuned_cases
from tests.support.ops import op_request


def errors(chip, cases):
    requests = {name: op_request(each, chip.supervisor.open()) for name, each in cases.items()}
    outcomes = {name: chip.supervisor.run(each, timeout_s=120) for name, each in requests.items()}
    return {name: each.error for name, each in outcomes.items() if not each.verified}


def test_every_key_runs_verified(ttsim, tmp_path):
    with simulated(ttsim, tmp_path) as chip:
        assert errors(chip, ON_BOTH_SIMULATORS | ON_TTSIM) == {}


def test_the_first_candidates_for_tuning_run_verified(ttsim, tmp_path):
    with simulated(ttsim, tmp_path) as chip:
        for name, given in TUNED.items():
            first = tuned_cases(given, chip.supervisor.open())[:4]
            assert first and errors(chip, dict(enumerate(first))) == {}, name
