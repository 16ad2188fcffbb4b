"""Cases of the ops that take many arguments, called as models call them."""

from tests.support.op_keys import sharded
from tests.support.ops import SAMPLES, case, tensor


def conv(image=(1, 8, 8, 32), weight=(32, 32, 3, 3), *, bias=False, **args):
    image, weight = (each if isinstance(each, dict) else tensor(*each) for each in (image, weight))
    biases = [tensor(1, 1, 1, weight["shape"][0])] * bias
    return case("conv2d", image, weight, *biases, args=args)


def pool(image=(1, 8, 8, 32), kernel_size=2, stride=2, **args):
    image = image if isinstance(image, dict) else tensor(*image)
    return case("max_pool2d", image, args={"kernel_size": kernel_size, "stride": stride, **args})


def attention(q=(1, 2, 64, 32), kv=None, mask=None, each=None, **args):
    shapes = filter(None, [q, kv or q, kv or q, mask])
    inputs = [tensor(*shape, **each or {}) for shape in shapes]
    return case("scaled_dot_product_attention", *inputs, args=args)


def group_norm(shape=(1, 1, 32, 64), num_groups=2, *, affine=0, first=None, **args):
    inputs = [tensor(*shape, **first or {}), *[tensor(shape[-1])] * affine]
    return case("group_norm", *inputs, args={"num_groups": num_groups, **args})


def pad(given, padding, value=0):
    return case("pad", given, args={"padding": padding, "value": value})


def rows(*shape, **more):
    return tensor(*shape, layout="row_major", **more)


CHUNKS = {"compute_with_storage_grid_size": [2, 2], "q_chunk_size": 32, "k_chunk_size": 64}
HIFI = {"compute": {"math_fidelity": "HiFi2", "fp32_dest_acc_en": True}}

ON_WOLFPINE = {op: SAMPLES[op] for op in ("tilize", "untilize", "pad", "gather")} | {
    "scatter rows": case("scatter", rows(4, 32), tensor(4, 8), rows(4, 8)),
    # ttnn makes a product of this, which needs no newer compiler.
    "pointwise conv2d": conv(weight=(64, 32, 1, 1), bias=True),
}
ON_TTSIM = ON_WOLFPINE | {
    "scatter": SAMPLES["scatter"],
    "tilize to blocks": case("tilize", tensor(), args={"dtype": "bfloat8_b"}),
    "untilize blocks": case("untilize", tensor(dtype="bfloat8_b"), args={"use_multicore": False}),
    "pad rows in front": pad(rows(2, 3, 16), [[1, 0], [2, 1], [8, 8]], -0.25),
    "pad part of a tile": pad(tensor(2, 32, 32), [[0, 30], [0, 5]], 3),
    "pad integers": pad(rows(4, 16, dtype="int32"), [[0, 16]], -7),
    "gather down": case("gather", tensor(64, 32), tensor(dtype="uint16"), args={"dim": 0}),
    "scatter down": case(
        "scatter", rows(8, 32), tensor(4, 16, dtype="uint16"), rows(6, 32), args={"dim": 0}
    ),
}
ON_A_MOCK = {
    "conv2d": conv(padding=1, bias=True) | HIFI,
    "a stem": conv((2, 30, 26, 3), (16, 3, 7, 7), stride=2, padding=3),
    "uneven conv2d": conv((1, 9, 12, 16), (48, 16, 3, 2), stride=[2, 1], padding=[0, 1, 2, 0]),
    "dilated groups": conv(weight=(64, 8, 3, 3), groups=4, dilation=[2, 1], padding=[2, 1]),
    "depthwise": conv(weight=(32, 1, 3, 3), groups=32, bias=True),
    "flat, in blocks": conv(
        tensor(1, 1, 128, 32, dtype="bfloat8_b", memory="l1"),
        tensor(32, 32, 3, 3, dtype="bfloat8_b"),
        batch_size=2,
        input_height=8,
        input_width=8,
        dtype="bfloat16",
    ),
    "configured": conv(
        conv_config={
            "activation": "relu",
            "shard_layout": "HEIGHT_SHARDED",
            "act_block_h_override": 32,
            "output_layout": "row_major",
        },
        slice_config={"slice_type": "L1Full"},
    ),
    "sliced": conv(
        (1, 16, 16, 32), slice_config={"slice_type": "DRAMSliceHeight", "num_slices": 2}
    ),
    "max_pool2d": pool((2, 9, 12, 32), 3, 2, padding=1),
    "ceil_mode": pool((1, 8, 5, 32), [3, 2], 2, padding=[0, 1], ceil_mode=True),
    "uneven pool": pool(kernel_size=3, stride=1, padding=[0, 1, 1, 0], dilation=[1, 2]),
    "flat pool to tiles": pool(
        tensor(1, 1, 64, 32, dtype="bfloat8_b"),
        input_h=8,
        input_w=8,
        applied_shard_scheme="height",
        dtype="bfloat8_b",
        output_layout="tile",
    ),
    "causal": attention(),
    "shared heads": attention((2, 4, 64, 32), (2, 2, 64, 32), scale=0.1, program_config=CHUNKS)
    | HIFI,
    "masked": attention(kv=(1, 1, 96, 32), mask=(1, 1, 64, 96), is_causal=False),
    "a window behind": attention(sliding_window_size=20, each={"dtype": "bfloat8_b"}),
    "a window around": attention(sliding_window_size=21, is_causal=False),
    "group_norm": group_norm((2, 1, 64, 320), 32, affine=2, epsilon=1e-3) | HIFI,
    "part of a tile": group_norm((1, 1, 50, 64), 4, affine=1),
    "on a grid": group_norm((1, 1, 128, 64), core_grid=[2, 2], num_out_blocks=2, use_welford=True),
    "sharded groups": group_norm(
        (1, 1, 64, 320),
        32,
        affine=2,
        first={"layout": "row_major", "memory": sharded("block", 4, 2)},
    ),
}
