"""The keys with which people tune an op, and the public reports that need them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.needs import shared_file
from tests.support.op_keys import ON_BOTH_SIMULATORS, ON_TTSIM, matmul, program, sharded
from tests.support.ops import CARD, CPU, case, op_request, settled, tensor
from ttbench.errors import InvalidInput
from ttbench.kinds import get_kind, series_id
from ttbench.ops.dtypes import DTYPES, draw_within, held_bounds
from ttbench.ops.registry import call_of
from ttbench.ops.requirements import core_shard
from ttbench.ops.trial import Trial, WrongOutput
from ttbench_backend.cpu import ops as cpu

KIND = get_kind("op")
EVERY = ON_BOTH_SIMULATORS | ON_TTSIM


def series(config):
    return series_id("op", config, {}, "measured", CARD.device_class)


def refusal(given, device=CARD):
    return KIND.fit(settled(given, device), device, 60).refusal


@pytest.mark.parametrize(
    ("name", "moved"),
    [
        ("matmul-core-grid", [24_576]),
        ("matmul-program-config", [24_576]),
        ("shard-orientation", [16_384]),
        ("reshape-uint16-uint8", [12_288, 6_144]),
        ("gelu-input-range", [4_096]),
        ("softmax-numeric-stable", [8_192, 8_192]),
        ("collective-topology-links", [147_456, 147_456]),
    ],
)
def test_a_public_report_can_be_written_down(name, moved):
    job = json.loads(shared_file(f"reports/op-{name}.json").read_text())
    cases = KIND.resolve(job["cases"], {}).cases
    assert [each.bytes for each in cases] == moved
    assert len({series(each.config) for each in cases}) == len(moved)
    assert len({KIND.summary(each.config) for each in cases}) == len(moved)
    device = replace(CARD, mesh=(2, 4))
    assert not any(KIND.fit(KIND.settle(each, device), device, 60).refusal for each in cases)


@pytest.mark.parametrize("given", EVERY.values(), ids=EVERY)
def test_each_key_is_in_the_config_which_is_a_case_too(given):
    config = settled(given, CARD).config
    assert settled(config, CARD).config == config
    assert given["args"].keys() <= config["args"].keys()
    assert cpu.run(op_request(given, CPU)).verified


def test_spelling_out_what_a_case_gets_anyway_makes_no_new_series():
    usual = sharded("block", 2, 2, shape=[32, 32], orientation="ROW_MAJOR", buffer="l1")
    pairs = [
        [case("clone", tensor(64, 64, memory=each)) for each in (usual, sharded("block", 2, 2))],
        [
            matmul(compute={"math_fidelity": "LoFi", **more})
            for more in ({}, {"packer_l1_acc": False})
        ],
        [
            matmul(program_config=program("MultiCast", **more))
            for more in ({}, {"out_block_h": 1, "transpose_mcast": False})
        ],
    ]
    for one, other in pairs:
        assert series(settled(one, CARD).config) == series(settled(other, CARD).config)


def test_a_field_of_a_program_can_be_swept():
    sweep = {"args.program_config.per_core_M": [1, 2], "compute.packer_l1_acc": [False, True]}
    cases = KIND.resolve([matmul(program_config=program("MultiCast")) | {"sweep": sweep}], {}).cases
    assert [each.config["args"]["program_config"]["out_block_h"] for each in cases] == [1, 1, 2, 2]
    assert len({series(each.config) for each in cases}) == 4


def test_column_major_shards_go_down_the_tensor_along_x():
    (given,) = call_of(settled(ON_TTSIM["col_major"], CARD).config).inputs
    assert core_shard(given) == (32, 32)


@pytest.mark.parametrize(
    ("given", "field", "cause"),
    [
        (matmul(program_config={"type": "Fast"}), "args.program_config", "as its `type`, use"),
        (matmul(program_config=program("MultiCast1D")), "program_config.mcast_in0", "required"),
        (matmul(program_config=program("", mcast_in0=True)), "mcast_in0", "unknown key"),
        (matmul(program_config=program("", in0_block_w=0)), "in0_block_w", "greater"),
        (matmul(program_config=program(""), core_grid=[1, 1]), "cases[0]", "not both"),
        (case("log", tensor(range=[-1, 1])), "inputs[0].range", "above 0"),
        (case("neg", tensor(range=[2, 1])), "inputs[0].range", "give [low, high]"),
        (case("neg", tensor(range=[1000.1, 1001])), "inputs[0].range", "values of bfloat16"),
        (case("clone", tensor(dtype="uint8", range=[300, 400])), "range", "values of uint8"),
        (case("embedding", tensor(1, 4, range=[0, 3]), tensor()), "range", "indices"),
    ],
)
def test_a_bad_key_names_its_field(given, field, cause):
    with pytest.raises(InvalidInput) as error:
        settled(given, CARD)
    assert error.value.field.endswith(field) and cause in str(error.value)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (matmul(core_grid=[14, 2]), "a grid of 14 x 2 does not fit"),
        (matmul(program_config=program("", grid=[2, 11])), "a grid of 2 x 11 does not fit"),
        (case("clone", tensor(memory=sharded("height", 1, 1, shape=[48, 32]))), "whole tiles"),
        (case("clone", tensor(96, 32, memory=sharded("height", 2, 1, shape=[32, 32]))), "cover"),
        (case("clone", tensor(memory=sharded("width", 9, 1, buffer="dram"))), "[8, 1] at most"),
    ],
)
def test_what_cannot_fit_is_refused(given, reason):
    assert reason in refusal(given, replace(CARD, dram_banks=8))


@pytest.mark.parametrize(
    ("whole", "mesh", "closed"),
    [
        ((2, 4), [1, 8], True),
        ((2, 4), [1, 4], False),
        ((2, 4), [2, 4], False),
        ((1, 2), [1, 2], False),
    ],
)
def test_a_ring_needs_a_cable_to_close_it(whole, mesh, closed):
    given = case("all_reduce", tensor(), mesh=mesh, args={"topology": "ring"})
    assert (refusal(given, replace(CARD, mesh=whole)) is None) == closed


BOUND = st.floats(-(2.0**100), 2.0**100, width=32) | st.floats(-300, 300, width=32)


@given(st.sampled_from(sorted(DTYPES)), BOUND, BOUND)
def test_values_lie_in_their_range_and_their_type_holds_them(dtype, one, other):
    bounds = sorted([one, other])
    low, high = held_bounds(bounds, dtype)
    if low < high:
        values = draw_within(np.random.default_rng(0), (256,), dtype, bounds)
        assert bounds[0] <= float(values.min()) < float(values.max()) <= bounds[1]
        assert dtype != "bfloat16" or not (values.view(np.uint32) & 0xFFFF).any()


def test_the_tail_of_gelu_is_judged_by_its_own_size():
    trial = Trial(call_of(settled(case("gelu", tensor(range=[-5, -2])), CARD).config), 1)
    (expected,) = trial.expected()
    assert expected.min() == pytest.approx(-0.0455, rel=0.1) and -2e-6 < expected.max() < -1.4e-6
    far = Trial(call_of(settled(case("gelu", tensor(range=[-5, -4])), CARD).config), 1)
    assert far.judge(far.expected()).max_abs_error == 0
    with pytest.raises(WrongOutput):
        far.judge([np.zeros((32, 32))])


def test_a_range_that_overflows_is_named_as_the_cause():
    trial = Trial(call_of(settled(case("exp", tensor(range=[0, 1000])), CARD).config), 1)
    with pytest.raises(WrongOutput, match="narrower range"):
        trial.judge([np.ones((32, 32))])
