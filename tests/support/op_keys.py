"""Small cases that use the keys with which people tune an op."""

from tests.support.ops import case, settled, tensor
from ttbench.ops import tuning
from ttbench.ops.registry import call_of


def program(name, **fields):
    sizes = {"in0_block_w": 1, "per_core_M": 1, "per_core_N": 1}
    if "DRAM" not in name:
        sizes |= {"out_subblock_h": 1, "out_subblock_w": 1}
        sizes["compute_with_storage_grid_size"] = fields.pop("grid", [2, 2])
    return {"type": f"MatmulMultiCoreReuse{name}ProgramConfig"} | sizes | fields


def matmul(m=64, k=64, n=64, *, compute=None, **args):
    return case("matmul", tensor(m, k), tensor(k, n), args=args, compute=compute, nruns=1)


def sharded(strategy, *grid, **more):
    return {"strategy": strategy, "grid": list(grid), **more}


ON_BOTH_SIMULATORS = {
    "core_grid": matmul(core_grid=[2, 2]),
    "multicast": matmul(program_config=program("MultiCast"), compute={"packer_l1_acc": True}),
    "uint16": case("clone", tensor(dtype="uint16")),
    "uint8": case("clone", tensor(dtype="uint8")),
}
ON_TTSIM = {
    "reuse": matmul(program_config=program("", per_core_N=2, in0_block_w=2)),
    "1D": matmul(32, program_config=program("MultiCast1D", grid=[2, 1], mcast_in0=True)),
    "fused relu": matmul(program_config=program("MultiCast", fused_activation="relu")),
    "relu": matmul(core_grid=[2, 2], activation="relu"),
    "DRAM-sharded": case(
        "matmul",
        tensor(32, 256, memory=sharded("width", 8, 1)),
        tensor(256, 256, memory=sharded("width", 8, 1, buffer="dram")),
        args={"program_config": program("MultiCastDRAMSharded"), "memory": sharded("width", 8, 1)},
    ),
    "col_major": case(
        "clone", tensor(64, 96, memory=sharded("block", 2, 3, orientation="col_major"))
    ),
    "shard shape": case("clone", tensor(96, 32, memory=sharded("height", 3, 1, shape=[64, 32]))),
    "range": case("matmul", tensor(32, 256, range=[0, 1]), tensor(256, 32, range=[10, 20])),
    "small range": case("matmul", *[tensor(range=[-0.001, 0.001])] * 2),
    "uint16 in rows": case("to_layout", tensor(dtype="uint16"), args={"layout": "row_major"}),
}


def _tuned(a, b, *more, **args):
    return case("linear" if more else "matmul", a, b, *more, args=args, nruns=1)


# Between them, these take every path of the list of candidates.
TUNED = {
    "uneven": _tuned(tensor(90, 64), tensor(64, 160)),
    "bias": _tuned(tensor(2, 32, 64), tensor(64, 64), tensor(1, 64), activation="relu"),
    "batched": _tuned(tensor(2, 64, 32), tensor(2, 32, 64)),
    "transposed": _tuned(tensor(64, 32), tensor(96, 64), transpose_a=True, transpose_b=True),
    "float32": _tuned(tensor(64, 32, dtype="float32"), tensor(32, 128, dtype="float32")),
    "height": _tuned(tensor(128, 64, memory=sharded("height", 2, 1)), tensor(64, 64)),
    "width": _tuned(tensor(32, 128, memory=sharded("width", 2, 1)), tensor(128, 64)),
    "block": _tuned(
        tensor(64, 192, memory=sharded("block", 2, 3, orientation="col_major")),
        tensor(192, 96),
        memory=sharded("block", 2, 3, orientation="col_major"),
    ),
    "DRAM-sharded": ON_TTSIM["DRAM-sharded"],
}


def tuned_cases(given, device):
    """A case for each of the candidates that `ttbench tune` has for a matmul."""
    fixed = tuning.with_fixed_compute(call_of(settled(given, device).config))
    call = call_of(settled(fixed, device).config)
    programs = tuning.candidates(call, device)
    return [fixed | {"args": tuning.args_with(call, each)} for each in programs]
