"""The ops that take many arguments, as far as that needs no ttnn."""

import json
import tracemalloc

import numpy as np
import pytest

from tests.support.model_ops import (
    CHUNKS,
    ON_A_MOCK,
    ON_TTSIM,
    attention,
    conv,
    group_norm,
    pad,
    pool,
    rows,
)
from tests.support.ops import CARD, CPU, case, op_request, settled, tensor
from ttbench.errors import InvalidInput
from ttbench.ops import kind
from ttbench.ops.registry import call_of
from ttbench.ops.requirements import host_bytes
from ttbench.ops.trial import Trial, WrongOutput
from ttbench_backend.cpu import ops as cpu

CASES = ON_TTSIM | ON_A_MOCK


def config_of(given):
    return settled(given, CARD).config


def trial_of(given):
    return Trial(call_of(config_of(given)), seed=1)


@pytest.mark.parametrize("given", CASES.values(), ids=CASES)
def test_a_case_runs_on_the_cpu_and_its_config_is_a_case_too(given):
    outcome = cpu.run(op_request(given | {"nruns": 1}, CPU))
    assert (outcome.verified, outcome.error) == (True, None)
    trial, config = trial_of(given), config_of(given)
    assert trial.expected()[0].shape == trial.call.output_shape
    assert config_of(json.loads(json.dumps(config))) == config
    with pytest.raises(WrongOutput):
        trial.judge([trial.expected()[0] * 1.15])


@pytest.mark.parametrize(
    ("given", "elements", "flops"),
    [
        (conv(weight=(64, 8, 3, 3), groups=4, stride=2, bias=True), 2048 + 4608 + 64 + 576, 83520),
        (pool(), 2048 + 512, 2048),
        (attention((1, 4, 64, 32), (1, 1, 64, 32)), 2 * 8192 + 2 * 2048, 4 * 128 * 64 * 65 // 2),
        (attention(kv=(1, 2, 32, 32), is_causal=False), 2 * 4096 + 2 * 2048, 2 * 128 * 64 * 32),
        (attention(sliding_window_size=2), 4 * 4096, 2 * 128 * (64 + 63)),
        (attention(sliding_window_size=2, is_causal=False), 4 * 4096, 2 * 128 * (64 + 2 * 63)),
        (group_norm(affine=2), 2 * 2048 + 2 * 64, 7 * 2048),
        (pad(tensor(), [[0, 32]]), 1024 + 2048, 0),
        (case("gather", tensor(32, 999), tensor(32, 4, dtype="uint16")), 3 * 128, 0),
        (case("scatter", tensor(), tensor(32, 4, dtype="uint16"), tensor()), 2048 + 2 * 128, 0),
    ],
)
def test_bytes_and_flops(given, elements, flops):
    call = call_of(config_of(given))
    assert (call.bytes_moved(), call.flops) == (2 * elements, flops)


def test_to_spell_out_what_would_hold_anyway_makes_no_new_series():
    sizes = {"in_channels": 32, "out_channels": 32, "batch_size": 1, "input_height": 8}
    usual = {"kernel_size": 3, "stride": [1, 1], "groups": 1, "conv_config": {"activation": None}}
    assert config_of(conv(padding=[1, 1, 1, 1], **sizes, **usual)) == config_of(conv(padding=1))
    assert config_of(pool(padding=[1, 0])) == config_of(pool(padding=[1, 1, 0, 0], channels=32))
    assert config_of(pad(tensor(), [[0, 1]])) == config_of(pad(tensor(), [[0, 0], [0, 1]]))


def test_a_summary_names_what_is_unusual():
    def summary(given):
        return kind.summary(config_of(given))

    assert "stride=2x2 padding=[1,1,0,0] activation=relu trace" in summary(
        conv(stride=2, padding=[1, 0], conv_config={"activation": "relu"})
    )
    assert "is_causal=false grid=2x2 q_chunk_size=32 k_chunk_size=64" in summary(
        attention(is_causal=False, program_config=CHUNKS)
    )


def test_a_convolution_is_a_sum_over_its_window():
    args = {"groups": 2, "stride": [2, 1], "dilation": [1, 2], "padding": [1, 0, 0, 2]}
    trial = trial_of(conv((2, 5, 4, 4), (6, 2, 3, 2), bias=True, **args))
    (image,), (weight,), (bias,) = trial.inputs
    image = np.pad(image.astype(float), [(0, 0), (1, 0), (0, 2), (0, 0)])
    output = trial.expected()[0].reshape(2, 2, 4, 6)
    for sample, y, x, out in np.ndindex(output.shape):
        first = out // 3 * 2
        window = image[sample, 2 * y : 2 * y + 3, x : x + 3 : 2, first : first + 2]
        right = np.einsum("hwc,chw", window, weight[out]) + bias.flat[out]
        assert output[sample, y, x, out] == pytest.approx(right)


@pytest.mark.parametrize(
    ("given", "mistake"),
    [
        (conv(padding=[0, 1, 0, 1]), {"padding": [1, 0, 1, 0]}),
        (conv(conv_config={"activation": "relu"}), {"conv_config": {}}),
        (pool(kernel_size=3, padding=1), {"kernel_size": [2, 3], "padding": [0, 0, 1, 1]}),
        (attention((1, 1, 1024, 64)), {"is_causal": False}),
        (attention((1, 1, 1024, 64)), {"scale": 0.1}),
        (attention((1, 1, 256, 64), sliding_window_size=32), {"sliding_window_size": 33}),
        (group_norm((1, 1, 4096, 64), 8), {"num_groups": 4}),
        (pad(tensor(), [[0, 1]], -(2.0**100)), {"value": 0}),
    ],
)
def test_the_output_for_other_arguments_fails(given, mistake):
    trial = trial_of(given)
    inputs = [shards[0] for shards in trial.inputs]
    wrong = trial.call.op.reference(*inputs, **trial.call.reference_args | mistake)
    with pytest.raises(WrongOutput, match=r"are off|relative error"):
        trial.judge([wrong])


@pytest.mark.parametrize("name", ["conv2d", "masked", "group_norm"])
def test_to_ignore_the_last_input_fails(name):
    trial = trial_of(CASES[name])
    inputs = [shards[0] for shards in trial.inputs[:-1]]
    with pytest.raises(WrongOutput):
        trial.judge([trial.call.op.reference(*inputs, **trial.call.reference_args)])


def test_a_group_norm_that_only_copies_fails():
    trial = trial_of(group_norm((1, 1, 4096, 32), 1))
    with pytest.raises(WrongOutput):
        trial.judge(trial.inputs[0])


def cut_to_bfloat16(values):
    return (values.astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


@pytest.mark.parametrize("scale", [1 / 8, 1])
def test_attention_in_16_bits_passes(scale):
    trial = trial_of(attention((1, 1, 1024, 64), scale=scale))
    q, k, v = (shards[0][0, 0] for shards in trial.inputs)
    scores = np.where(np.tri(1024), cut_to_bfloat16(q @ k.T), -np.inf)
    powers = cut_to_bfloat16(np.exp(scale * cut_to_bfloat16(scores - scores.max(1)[:, None])))
    output = cut_to_bfloat16(powers @ v) / cut_to_bfloat16(powers.sum(1))[:, None]
    assert trial.judge([cut_to_bfloat16(output)[None, None]]).max_abs_error > 0


def test_a_pool_may_keep_its_images_apart():
    trial = trial_of(pool((2, 8, 8, 32)))
    assert trial.judge([trial.expected()[0].reshape(2, 4, 4, 32)]).max_abs_error == 0


def test_no_chip_scatters_to_one_place_twice():
    each = tensor(16, 5, shard_dim=0)
    trial = trial_of(case("scatter", each, each, each, args={"dim": 0}, mesh=[1, 2]))
    for index in trial.inputs[1]:
        assert (np.sort(index, 0) == np.arange(8)[:, None]).all()


@pytest.mark.parametrize(
    "given",
    [
        attention((1, 1, 2048, 32)),
        conv((1, 64, 64, 32), (1, 32, 7, 7)),
        conv((1, 2, 2, 32), (1, 32, 1, 1), padding=100),
        pool((1, 64, 64, 32), 64, 64, padding=32),
        group_norm((1, 1, 2048, 64), affine=2),
        case("scatter", tensor(64, 4096), tensor(64, 1), tensor(64, 1)),
    ],
    ids=lambda given: given["op"],
)
def test_checking_stays_within_the_host_memory_that_was_promised(given):
    call = call_of(config_of(given))
    tracemalloc.start()
    try:
        trial = Trial(call, seed=1)
        trial.judge(trial.expected())
        assert tracemalloc.get_traced_memory()[1] <= host_bytes(call) < 2**26
    finally:
        tracemalloc.stop()


BAD = {
    "must be [batch, height, width, channels]": conv((8, 8, 32)),
    "the weight must be [out_channels": conv(weight=(32, 32)),
    "the weight must be [32, 16, 3, 3]": conv(groups=2),
    "the weight must be [32, 32, 5, 5]": conv(kernel_size=5),
    "must both divide into 3 groups": conv(groups=3),
    "the bias must be [1, 1, 1, 32]": conv() | {"inputs": [*conv()["inputs"], tensor(32)]},
    "the kernel spans 9, but the padded width is only 8": conv(dilation=[1, 4]),
    "[1, 4, 8, 32] or [1, 1, 32, 32], not [1, 8, 8, 32]": conv(input_height=4),
    "leave out its layout and memory": conv(weight=tensor(32, 32, 3, 3, memory="l1")),
    "[top, bottom, left, right]": conv(padding=[1, 1, 1]),
    "give one number, or [height, width]": conv(stride=[1]),
    "give a multiple of 32": conv(conv_config={"act_block_h_override": 5}),
    "whose keys may be activation": conv(conv_config="relu"),
    "half of kernel_size at most": pool(padding=2),
    "may meet only padding": pool((1, 1, 1, 32), padding=1, dilation=2),
    "bfloat8_b exists only in tiles": pool(dtype="bfloat8_b"),
    "must have 4 dimensions": attention((64, 32)),
    "k and v must have the same shape": attention(kv=(1, 2, 64, 64)),
    "a multiple of 32, not 40": attention((1, 1, 64, 40)),
    "2 heads must divide among the 3": attention(kv=(1, 3, 64, 32)),
    "64 positions and k's has 96": attention(kv=(1, 2, 96, 32)),
    "with attn_mask, set is_causal to false": attention(mask=(1, 1, 64, 64)),
    "attn_mask must be [1, 2, 64, 64]": attention(mask=(1, 1, 1, 64), is_causal=False),
    "takes no range": attention(mask=(1, 1, 64, 64), each={"range": [0, 1]}),
    "scale must be above 0": attention(scale=0),
    "[batch, 1, height * width, channels]": group_norm((1, 8, 8, 64)),
    "into 5 groups": group_norm(num_groups=5),
    "multiples of 32; to_layout pads them": case("tilize", tensor(20, 32)),
    "layout must be row_major": case("tilize", tensor(layout="tile")),
    "layout must be tile": case("untilize", rows()),
    "more pairs than": pad(tensor(), [[0, 1]] * 3),
    "pads tiles only at the end": pad(tensor(), [[1, 0]]),
    "use 0.099609375 or 0.10009765625": pad(tensor(), [[0, 1]], 0.1),
    "an integer from 0 to 65535": pad(tensor(dtype="uint16"), [[0, 1]], -1),
    "pad it only with 0": pad(tensor(dtype="bfloat8_b"), [[0, 1]], 1),
    "must have 2 dimensions": case("gather", tensor(), tensor(32)),
    "only in dimension 1": case("gather", tensor(), tensor(64, 32)),
    "cannot reach 65,537 places": case("gather", tensor(65537), tensor(8, dtype="uint16")),
    "written twice": case("scatter", tensor(), tensor(32, 64), tensor(32, 64)),
    "at least as large as index": case("scatter", tensor(), tensor(), tensor(32, 8)),
    "the input's dtype": case("scatter", tensor(), tensor(), tensor(dtype="int32")),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_case_that_does_not_suit_its_op_says_why(cause):
    with pytest.raises(InvalidInput) as caught:
        config_of(BAD[cause])
    assert cause in str(caught.value)


@pytest.mark.parametrize("value", [0, -1, 2**31 - 1, 1e38, "", [], [0], [[0]], [2**31 - 1] * 2, {}])
def test_any_argument_is_resolved_or_refused(value):
    for given in {each["op"]: each for each in CASES.values()}.values():
        for name in call_of(config_of(given)).op.args:
            try:
                found = settled(given | {"args": given["args"] | {name: value}}, CARD)
            except InvalidInput:
                continue
            assert kind.fit(found, CARD, 60).host_bytes > 0
            assert kind.summary(found.config)
