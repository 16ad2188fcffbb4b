"""Per-op CSV files as tt-metal's profiler spells them, with made-up figures."""

import csv
import io

DURATION, GAP = "DEVICE KERNEL DURATION [ns]", "OP TO OP LATENCY [ns]"
TENSORS = ("INPUT_0", "INPUT_1", "INPUT_2", "OUTPUT_0")
COLUMNS = [
    *("OP CODE", "OP TYPE", "DEVICE ID", "DEVICE ARCH", "ATTRIBUTES", "MATH FIDELITY"),
    *("CORE COUNT", "HOST DURATION [ns]", GAP, DURATION),
    *(
        f"{tensor}_{part}"
        for tensor in TENSORS
        for part in (*(f"{dim}_PAD[LOGICAL]" for dim in "WZYX"), "LAYOUT", "DATATYPE", "MEMORY")
    ),
    *("METAL TRACE ID", "METAL TRACE REPLAY SESSION ID"),
]


def tensor(name, *shape, dtype="BFLOAT16", memory="DRAM_INTERLEAVED", layout="TILE"):
    shape = (1,) * (4 - len(shape)) + shape
    padded = (*shape[:2], *(-(-size // 32) * 32 for size in shape[2:]))
    sizes = zip("WZYX", padded, shape, strict=True)
    return {f"{name}_{dim}_PAD[LOGICAL]": f"{pad}[{size}]" for dim, pad, size in sizes} | {
        f"{name}_LAYOUT": layout,
        f"{name}_DATATYPE": dtype,
        f"{name}_MEMORY": f"DEV_1_{memory}",
    }


def op(code, ns, *, device=0, gap=500, width=64, **attributes):
    text = "; ".join(f"'{name}': '{value}'" for name, value in attributes.items())
    row = {"OP CODE": code, "OP TYPE": "tt_dnn_device", "DEVICE ID": device, "CORE COUNT": 32}
    row |= {"DEVICE ARCH": "wormhole_b0", "ATTRIBUTES": f"{{{text}}}", GAP: gap, DURATION: ns}
    return row | tensor("INPUT_0", 32, width) | tensor("OUTPUT_0", 32, width)


def matmul(ns, m=32, k=1024, n=1024, **more):
    row = op("MatmulDeviceOperation", ns, **more) | {"MATH FIDELITY": "HiFi2"}
    return row | tensor("INPUT_0", m, k) | tensor("INPUT_1", k, n) | tensor("OUTPUT_0", m, n)


def signpost(name):
    return {"OP CODE": name, "OP TYPE": "signpost"}


def on_host(code, ns):
    return {"OP CODE": code, "OP TYPE": "python_fallback", "HOST DURATION [ns]": ns}


def replayed(row, replay):
    return row | {"METAL TRACE ID": 0, "METAL TRACE REPLAY SESSION ID": replay}


def text_of(rows, columns=COLUMNS, **dialect):
    file = io.StringIO()
    writer = csv.DictWriter(file, columns, extrasaction="ignore", **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


def write(folder, rows, name="ops_perf_results.csv"):
    """`rows` may be the file's text or bytes."""
    data = text_of(rows) if isinstance(rows, list) else rows
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder / name


MODEL = [
    signpost("warm-up"),
    matmul(30_000, m=1, gap=0, transpose_a="false", transpose_b="false"),
    matmul(32_000, m=1, gap=0, device=1, transpose_a="false", transpose_b="false"),
    on_host("argmax (torch)", 90_000),
    signpost("start"),
    *(
        replayed(row, replay)
        for replay in (1, 2)
        for row in [
            op("AllGatherAsyncDeviceOperation", 8000 * replay),
            op("AllGatherAsyncDeviceOperation", 12_000, device=1),
            op("UnaryDeviceOperation", 3000),
            op("UnaryDeviceOperation", 4000, device=1, gap=700),
        ]
    ),
]
MODEL_NS = 32_000 + 10_000 + 4000 + 14_000 + 4000

_IN_L1 = {"memory": "L1_WIDTH_SHARDED"}
_SHARDS = (
    "MemoryConfig(memory_layout=TensorMemoryLayout::WIDTH_SHARDED;buffer_type=BufferType::L1;"
    "shard_spec=ShardSpec(grid={[(x=0;y=0) - (x=7;y=0)]};shape={32; 128};"
    "orientation=ShardOrientation::ROW_MAJOR);nd_shard_spec=std::nullopt)"
)
_ONE_D = (
    "MatmulMultiCoreReuseMultiCast1DProgramConfig(compute_with_storage_grid_size=(x=8;y=1);"
    "in0_block_w=4;out_subblock_h=1;out_subblock_w=4;per_core_M=1;per_core_N=4;fuse_batch=1;"
    "fused_activation=UnaryWithParam(op_type=UnaryOpType::RELU;param={});mcast_in0=1;hop_cores={})"
)
_FROM_DRAM = (
    "MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig(in0_block_w=4;per_core_M=1;"
    "per_core_N=4;fused_activation=std::nullopt)"
)
_SHARDED = tensor("INPUT_0", 32, 1024, **_IN_L1) | tensor("OUTPUT_0", 32, 1024, **_IN_L1)
SHARDED_MATMULS = [
    op("InterleavedToSharded", 1, width=1024, output_mem_config=_SHARDS)
    | tensor("OUTPUT_0", 32, 1024, **_IN_L1),
    matmul(1, program_config=_ONE_D) | _SHARDED | tensor("INPUT_2", 1, 1024),
    matmul(1, program_config=_FROM_DRAM)
    | _SHARDED
    | tensor("INPUT_1", 1024, 1024, memory="DRAM_WIDTH_SHARDED"),
]
