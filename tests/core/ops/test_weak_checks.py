"""Wrong outputs that lie near the right ones, and cases that have no right output."""

import numpy as np
import pytest

from tests.support.ops import CARD, case, settled, tensor
from ttbench.errors import InvalidInput
from ttbench.ops.dtypes import FLOATS
from ttbench.ops.registry import call_of
from ttbench.ops.trial import Trial, WrongOutput


def trial_of(given, seed=1):
    return Trial(call_of(settled(given, CARD).config), seed)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("op", ["layer_norm", "rms_norm"])
def test_a_copy_does_not_pass_for_a_norm(op, dtype):
    for seed in range(12):
        trial = trial_of(case(op, tensor(1, 4096, dtype=dtype)), seed)
        with pytest.raises(WrongOutput):
            trial.judge(trial.inputs[0])


def test_rms_norm_does_not_pass_for_layer_norm():
    layer, rms = (trial_of(case(op, tensor(32, 4096))) for op in ("layer_norm", "rms_norm"))
    with pytest.raises(WrongOutput):
        layer.judge(rms.expected())


@pytest.mark.parametrize(
    "given",
    [
        case("linear", tensor(32, 4096), tensor(4096, 32), tensor(1, 32)),
        case("linear", *[tensor(range=[-100, 100])] * 2, tensor(1, 32)),
        case("conv2d", tensor(1, 8, 8, 256), tensor(32, 256, 3, 3), tensor(1, 1, 1, 32)),
    ],
)
def test_an_output_without_its_bias_fails(given):
    trial = trial_of(given)
    with pytest.raises(WrongOutput):
        trial.judge([trial.expected()[0] - trial.inputs[2][0]])


def test_a_range_whose_results_underflow_is_named_as_the_cause():
    with pytest.raises(WrongOutput, match="underflow"):
        trial_of(case("exp", tensor(range=[-200, -100]))).judge([np.zeros((32, 32))])


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (case("full", args={"shape": [4], "fill_value": 300, "dtype": "uint8"}), "0 to 255"),
        (case("full", args={"shape": [4], "fill_value": -1, "dtype": "uint16"}), "0 to 65535"),
        (case("tilize", tensor(dtype="uint32"), args={"dtype": "uint16"}), "keeps its type"),
    ],
)
def test_integers_that_the_output_cannot_hold_are_refused(given, reason):
    with pytest.raises(InvalidInput, match=reason):
        settled(given, CARD)
