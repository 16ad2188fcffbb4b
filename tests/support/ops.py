"""Op cases for tests."""

import os

from ttbench.hardware import Description
from ttbench.kinds import get_kind
from ttbench_backend.protocol import Request

CPU = Description(
    backend="cpu", arch="x86_64", card="CPU", fidelity="measured", cores=2, host_memory_bytes=2**33
)
CARD = Description(
    backend="tenstorrent",
    arch="blackhole",
    card="p150a",
    fidelity="measured",
    cores=130,
    host_memory_bytes=2**33,
    grid=(13, 10),
    dram_bytes=2**35,
    l1_bytes=1_400_000,
    circular_buffers=64,
)


def tensor(*shape, **more):
    return {"shape": list(shape or (32, 32)), **more}


def case(op, *inputs, args=None, **more):
    return {"op": op, "inputs": list(inputs), "args": args or {}, **more}


_UNARY = "abs neg relu exp log sqrt rsqrt reciprocal tanh sigmoid silu gelu"
_ROWS = "softmax layer_norm rms_norm"
_BINARY = "add subtract multiply divide maximum matmul"

# One small case of every op that needs only one chip.
SAMPLES = {
    each["op"]: each
    for each in [
        case("full", args={"shape": [32, 32], "fill_value": 2.7}),
        case("ones", args={"shape": [32, 32]}),
        case("zeros", args={"shape": [32, 32]}),
        case("clone", tensor()),
        case("concat", tensor(), tensor()),
        case("transpose", tensor(32, 64)),
        case("permute", tensor(2, 1, 32, 32), args={"dims": [1, 0, 2, 3]}),
        case("reshape", tensor(32, 64), args={"shape": [64, 32]}),
        case("repeat", tensor(), args={"repeats": [2, 1]}),
        case("slice", tensor(64, 32), args={"start": [32, 0], "end": [64, 32]}),
        case("to_layout", tensor(), args={"layout": "row_major"}),
        case("typecast", tensor(dtype="float32"), args={"dtype": "bfloat16"}),
        case("tile_copy", tensor()),
        case("linear", tensor(), tensor(), tensor(1, 32)),
        case("embedding", tensor(1, 4), tensor(16, 32)),
        case("tilize", tensor(32, 64)),
        case("untilize", tensor(32, 64)),
        case("pad", tensor(), args={"padding": [[0, 32], [0, 0]], "value": 1.5}),
        case("gather", tensor(32, 64), tensor()),
        case("scatter", tensor(4, 32), tensor(4, 8), tensor(4, 8)),
        case("conv2d", tensor(1, 8, 8, 32), tensor(32, 32, 3, 3), args={"padding": 1}),
        case("max_pool2d", tensor(1, 8, 8, 32), args={"kernel_size": 2, "stride": 2}),
        case("scaled_dot_product_attention", *[tensor(1, 1, 32, 32)] * 3),
        case("group_norm", tensor(1, 1, 32, 64), args={"num_groups": 2}),
        *(case(op, tensor(), tensor()) for op in _BINARY.split()),
        *(case(op, tensor()) for op in [*_UNARY.split(), *_ROWS.split()]),
        *(case(op, tensor(), args={"dim": -1}) for op in ("sum", "mean", "max", "min")),
    ]
}


def settled(given, device):
    kind = get_kind("op")
    return kind.settle(kind.resolve([given], {}).cases[0], device)


def op_request(given, device, seed=1):
    return Request(kind="op", config=settled(given, device).config, options={}, seed=seed)


def install_ops(folder, expressions, monkeypatch):
    """Give the processes started from now on a package with an entry point for each op."""
    metadata = folder / "extra_ops-1.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: extra-ops\nVersion: 1\n")
    entries = "".join(f"{name} = extra_{name}:OP\n" for name in expressions)
    (metadata / "entry_points.txt").write_text(f"[ttbench.ops]\n{entries}")
    imports = "import os, sys\nimport numpy as np\nfrom ttbench.ops import Arg, Op, copied\n"
    for name, expression in expressions.items():
        (folder / f"extra_{name}.py").write_text(f"{imports}OP = {expression}\n")
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
