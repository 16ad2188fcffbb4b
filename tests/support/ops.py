"""Op cases for tests."""

from ttbench.kinds import get_kind
from ttbench_backend.protocol import Request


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
