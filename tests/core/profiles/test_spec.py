"""Rows of a profile as op jobs."""

import pytest

from tests.support.needs import shared_file
from tests.support.profiles import SHARDED_MATMULS, matmul, on_host, op, tensor, write
from ttbench.kinds import get_kind
from ttbench.profiles.rates import chip_of
from ttbench.profiles.reading import read_rows
from ttbench.profiles.spec import job_of
from ttbench.profiles.timeline import timeline_of


def cases(path):
    ops = timeline_of(read_rows(path)[0]).ops
    found = []
    for each in ops:
        job, left_out = job_of(ops, each.number, "op", "wormhole", chip_of("wormhole", "n150", 0))
        assert job is None or get_kind(job["kind"]).resolve(job["cases"], {})
        found.append((job and job["cases"][0], left_out))
    return found


def test_a_real_matmul_is_carried_over_whole():
    found = cases(shared_file("formats/tt-perf-report/bh_8xp150_deepseek_v3_d_p.csv"))
    case, left_out = found[0]
    assert (case["op"], left_out, case["args"]["memory"]) == ("matmul", [], "l1")
    assert case["inputs"][1]["dtype"] == "bfloat8_b"
    assert case["args"]["program_config"]["compute_with_storage_grid_size"] == [11, 10]
    assert (case["compute"]["math_fidelity"], case["compute"]["packer_l1_acc"]) == ("HiFi2", True)
    assert sum(1 for case, _ in found if case) == 20


def test_an_old_files_padding_is_taken_off_where_it_shows():
    case, _ = cases(shared_file("formats/tt-perf-report/bh20_oft_integral_image_trace.csv"))[4]
    assert (case["op"], case["inputs"][0]["shape"]) == ("permute", [1, 12, 40, 256])


def test_an_inputs_shards_come_from_the_op_that_made_it(tmp_path):
    _, (first, _), (second, left_out) = cases(write(tmp_path, SHARDED_MATMULS))
    shards = {"strategy": "width", "grid": [8, 1], "shape": [32, 128]}
    assert first["inputs"][0]["memory"] == first["args"]["memory"] == shards
    assert (first["op"], first["args"]["program_config"]["fused_activation"]) == ("linear", "relu")
    assert second["inputs"][1]["memory"]["buffer"] == "dram"
    assert left_out == ["INPUT_1's shards, taken to be one on each DRAM bank"]
    ((alone, left_out),) = cases(write(tmp_path, SHARDED_MATMULS[2:]))
    assert "program_config" not in alone["args"]
    assert any("INPUT_0's shards (L1_WIDTH_SHARDED)" in each for each in left_out)


WINDOW = (
    "SlidingWindowConfig(batch_size=2;input_hw=(8;8);window_hw=(3;3);stride_hw=(1;1);"
    "padding=((1;1);(1;1));dilation_hw=(1;1))"
)
IMAGE = tensor("INPUT_0", 200, 64) | tensor("OUTPUT_0", 128, 64)
SECOND = tensor("INPUT_1", 32, 64)
OTHERS = {
    "gelu": op("Unary", 1, op_chain="{UnaryWithParam(op_type=UnaryOpType::GELU;param={0})}"),
    "multiply": op("BinaryNgDeviceOperation", 1, binary_op_type="BinaryOpType::MUL") | SECOND,
    "softmax": op("Softmax", 1, numeric_stable="true"),
    "max": op("Reduce", 1, math_op="ReduceOpMath::MAX") | tensor("OUTPUT_0", 32, 1),
    "untilize": op("Untilize", 1) | tensor("OUTPUT_0", 32, 64, layout="ROW_MAJOR"),
    "reshape": op("ReshapeViewDeviceOperation", 1) | tensor("OUTPUT_0", 64, 32),
    "embedding": op("Embeddings", 1)
    | tensor("INPUT_0", 1, 32, dtype="UINT32", layout="ROW_MAJOR")
    | tensor("INPUT_1", 100, 64, layout="ROW_MAJOR"),
    "scaled_dot_product_attention": op("SDPAOperation", 1, is_causal="true", scale="0.125")
    | SECOND
    | tensor("INPUT_2", 32, 64),
    "conv2d": op("Conv2d", 1, sliding_window_config=WINDOW, has_bias="true") | IMAGE,
    "max_pool2d": op("Pool2D", 1, sliding_window_config_=WINDOW, pool_type_="MAX_POOL2D") | IMAGE,
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_ops(tmp_path, name):
    ((case, left_out),) = cases(write(tmp_path, [OTHERS[name]]))
    assert case, left_out
    assert (case["op"], len(left_out)) == (name, int(name.endswith("2d")))


def test_what_cannot_be_carried_over_is_named(tmp_path):
    rows = [
        matmul(1, untilize_out="true", compute_kernel_config="Config(dst_full_sync_en=1)"),
        on_host("argmax", 1),
        op("Rotary", 1),
        op("Unary", 1, op_chain="{UnaryOpType::ERF}"),
        op("Binary", 1, binary_op_type="BinaryOpType::ADD"),
        matmul(1) | tensor("INPUT_1", 64, 64),
    ]
    (_, left_out), *refused = cases(write(tmp_path, rows))
    assert left_out == ["compute_kernel_config.dst_full_sync_en = 1", "untilize_out = true"]
    causes = ["on the host", "ttbench run", "`erf`", "scalar", "would be refused"]
    for (case, (reason,)), cause in zip(refused, causes, strict=True):
        assert case is None and cause in reason
