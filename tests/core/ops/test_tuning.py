from math import ceil, prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.op_keys import matmul, program, sharded, tuned_cases
from tests.support.ops import CARD, SAMPLES, case, settled, tensor
from ttbench.errors import InvalidInput
from ttbench.ops import requirements, tuning
from ttbench.ops.registry import call_of

SIZE = st.integers(1, 400) | st.sampled_from([1024, 4096, 11_008])


@settings(max_examples=20)
@given(SIZE, SIZE, SIZE)
def test_every_candidate_covers_the_product_and_fits(m, k, n):
    cases = tuned_cases(matmul(m, k, n), CARD)
    assert cases and len({str(each) for each in cases}) == len(cases)
    for each in cases[:: len(cases) // 20 + 1]:
        assert requirements.problem(call_of(settled(each, CARD).config), CARD) is None
        config = each["args"]["program_config"]
        rows, columns, depth = config["per_core_M"], config["per_core_N"], config["in0_block_w"]
        parts = ceil(m / 32 / rows) * ceil(n / 32 / columns)
        assert parts <= prod(config["compute_with_storage_grid_size"]) <= CARD.cores
        height, width = config["out_block_h"], config["out_block_w"]
        assert ceil(k / 32) % depth == rows % height == columns % width == 0
        assert height % config["out_subblock_h"] == width % config["out_subblock_w"] == 0
        assert 2048 * (depth * (height + width) + height * width) <= CARD.l1_bytes


def test_each_way_of_sharing_the_work_comes_among_the_first():
    first = [
        each["args"]["program_config"] for each in tuned_cases(matmul(512, 512, 512), CARD)[:3]
    ]
    assert [each.get("mcast_in0") for each in first] == [None, True, False]


@pytest.mark.parametrize(
    ("given", "fidelity"),
    [
        (matmul(), "HiFi2"),
        (matmul(core_grid=[2, 2]), "LoFi"),
        (matmul(compute={"math_fidelity": "HiFi3"}), "HiFi3"),
    ],
)
def test_every_candidate_keeps_the_fidelity_that_the_call_had(given, fidelity):
    assert {each["compute"]["math_fidelity"] for each in tuned_cases(given, CARD)} == {fidelity}


def test_the_default_keeps_an_activation_that_was_fused():
    given = matmul(program_config=program("MultiCast", fused_activation="gelu"))
    args = tuning.args_with(call_of(settled(given, CARD).config), None)
    assert args["activation"] == "gelu" and "program_config" not in args


def test_only_a_product_is_tuned():
    with pytest.raises(InvalidInput, match="not clone"):
        tuned_cases(SAMPLES["clone"], CARD)


@pytest.mark.timeout(20)
def test_sizes_with_many_divisors_are_listed_quickly():
    assert tuning.candidates(call_of(settled(matmul(161_280, 23_040, 40_320), CARD).config), CARD)


def test_shards_of_less_than_a_tile_suit_no_program():
    rows = tensor(4, 64, layout="row_major", memory=sharded("height", 2, 1))
    assert tuned_cases(case("matmul", rows, tensor(64, 64)), CARD) == []
