import math

import numpy as np
import pytest

from tests.support.ops import CARD, CPU, SAMPLES, case, op_request, settled, tensor
from ttbench.ops.registry import call_of, registered
from ttbench.ops.trial import Trial, WrongOutput
from ttbench_backend.cpu import ops as cpu

COLLECTIVES = {
    op: case(op, tensor(64, 256, shard_dim=[0, 1]), mesh=[2, 4])
    for op in ("all_gather", "reduce_scatter", "all_reduce")
}
EVERY_OP = SAMPLES | COLLECTIVES


def trial_of(given, seed=1):
    return Trial(call_of(settled(given, CARD).config), seed)


def test_every_op_has_a_sample():
    assert EVERY_OP.keys() == registered().keys()


@pytest.mark.parametrize("given", SAMPLES.values(), ids=SAMPLES)
def test_the_cpu_runs_the_reference(given):
    outcome = cpu.run(op_request(given | {"nruns": 3}, CPU))
    assert (outcome.verified, outcome.error, len(outcome.samples_s)) == (True, None, 3)
    assert outcome.max_abs_error < 1e-4


@pytest.mark.parametrize("given", EVERY_OP.values(), ids=EVERY_OP)
def test_the_reference_has_the_shape_that_bytes_are_counted_by(given):
    trial = trial_of(given)
    assert {output.shape for output in trial.expected()} == {trial.call.output_shape}


def one_element(change):
    def plant(output):
        output = output.copy()
        output.flat[-1] = change(output)
        return output

    return plant


FAULTS = {
    "zeros": np.zeros_like,
    "a twentieth too large": lambda output: output * 1.05,
    "a NaN": one_element(lambda output: np.nan),
    "an infinity": one_element(lambda output: np.inf),
    "one stray element": one_element(lambda output: output.flat[-1] + np.abs(output).max()),
    "a row short": lambda output: output[:-1],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_the_last_chip_fails_every_op(fault):
    for op in EVERY_OP.keys() - {"zeros"}:
        trial = trial_of(EVERY_OP[op])
        *others, last = trial.expected()
        assert trial.judge([*others, last]).max_abs_error == 0
        with pytest.raises(WrongOutput):
            print(op, trial.judge([*others, FAULTS[fault](last)]))


def test_another_cases_output_fails_every_op_with_inputs():
    for given in (each for each in EVERY_OP.values() if each["inputs"]):
        with pytest.raises(WrongOutput):
            print(given, trial_of(given, seed=1).judge(trial_of(given, seed=2).expected()))


@pytest.mark.parametrize("op", ["zeros", "ones", "clone", "concat", "transpose", "embedding"])
def test_moving_values_must_be_exact(op):
    trial = trial_of(SAMPLES[op])
    (output,) = trial.expected()
    with pytest.raises(WrongOutput, match=r"1 of [\d,]+ elements are off"):
        trial.judge([one_element(lambda values: values.flat[-1] + 1e-7)(output)])


def test_the_tolerance_follows_the_fidelity():
    def judge(fidelity):
        fp32 = tensor(dtype="float32")
        trial = trial_of(case("matmul", fp32, fp32, compute={"math_fidelity": fidelity}))
        return trial.judge([trial.expected()[0] * 0.99])

    assert judge("LoFi").pcc == pytest.approx(1)
    with pytest.raises(WrongOutput):
        judge("HiFi4")


def test_zeros_fail_even_at_the_lowest_precision():
    narrow = tensor(32, 8192, dtype="bfloat4_b")
    trial = trial_of(case("matmul", narrow, narrow, args={"transpose_b": True}))
    with pytest.raises(WrongOutput):
        trial.judge([np.zeros((32, 32))])


def test_collectives_join_the_chips_of_a_row_or_a_column():
    def outputs(op, **args):
        trial = trial_of(case(op, tensor(2, 4, shard_dim=[0, 1]), args=args, mesh=[2, 2]))
        return [shard.astype(float) for shard in trial.inputs[0]], trial.expected()

    (a, b, c, d), gathered = outputs("all_gather", dim=1)
    np.testing.assert_equal(gathered, [np.hstack([a, b])] * 2 + [np.hstack([c, d])] * 2)
    (a, b, c, d), reduced = outputs("all_reduce", cluster_axis=0)
    np.testing.assert_equal(reduced, [a + c, b + d, a + c, b + d])
    (a, b, c, d), parts = outputs("reduce_scatter", dim=1)
    np.testing.assert_equal(parts, [*np.hsplit(a + b, 2), *np.hsplit(c + d, 2)])


def test_gelu_agrees_with_the_error_function():
    values = np.linspace(-4, 4, 101)
    exact = [x * (1 + math.erf(x / math.sqrt(2))) / 2 for x in values]
    np.testing.assert_allclose(registered()["gelu"].reference(values), exact, atol=1e-6)


FEW_OUTPUTS = {
    "sum": case("sum", tensor(256, 256)),
    "mean": case("mean", tensor(256, 256)),
    "long rows": case("sum", tensor(8, 16384), args={"dim": 1}),
    "dot product": case("matmul", tensor(1, 65536), tensor(65536, 1)),
    "four bits": case("multiply", *[tensor(8, dtype="bfloat4_b")] * 2),
}


@pytest.mark.parametrize("given", FEW_OUTPUTS.values(), ids=FEW_OUTPUTS)
def test_a_few_coarse_outputs_may_be_rounded_but_not_zeros(given):
    for seed in range(10):
        trial = trial_of(given, seed)
        (output,) = trial.expected()
        assert trial.judge([output * 1.1]).max_abs_error > 0
        with pytest.raises(WrongOutput):
            trial.judge([np.zeros_like(output)])
