import contextlib
import json
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.ops import CARD, CPU, SAMPLES, case, settled, tensor
from ttbench.errors import InvalidInput
from ttbench.kinds import series_id
from ttbench.ops import kind
from ttbench.ops.registry import call_of

FP32 = tensor(dtype="float32")
MANY_KEYS = {f"key{number}": 0 for number in range(101)}


def resolve(*cases):
    return kind.resolve(list(cases), {})


def series(given, device=CARD):
    return series_id("op", settled(given, device).config, {}, "measured", "blackhole/p150a")


def refusal(given, device=CARD):
    return kind.fit(settled(given, device), device, 60).refusal


def unpacking(modes):
    return case("tile_copy", FP32, compute={"unpack_to_dest_mode": modes})


def test_defaults_are_filled():
    assert settled({"op": "ones", "args": {"shape": [32, 64]}}, CARD).config == {
        "op": "ones",
        "inputs": [],
        "args": {"shape": [32, 64], "dtype": "bfloat16", "layout": "tile", "memory": "dram"},
        "compute": None,
        "mesh": [1, 1],
        "nruns": 10,
        "timing": "eager",
    }


@pytest.mark.parametrize(
    ("given", "moved", "flops"),
    [
        (case("matmul", tensor(3, 64, 32), tensor(32, 96)), 2 * (6144 + 3072 + 18432), 1179648),
        (case("linear", tensor(), tensor(), tensor(32)), 2 * (3 * 1024 + 32), 1024 * 65),
        (case("clone", tensor(dtype="bfloat8_b")), 2 * 1088, 0),
        (case("embedding", tensor(2, 4), tensor(5000, 32)), 8 * 4 + 2 * 2 * 256, 0),
        (case("add", tensor(64, 32, shard_dim=0), tensor(), mesh=[1, 2]), 2 * 3 * 2048, 2048),
    ],
)
def test_bytes_and_flops(given, moved, flops):
    (found,) = resolve(given).cases
    assert (found.bytes, call_of(found.config).flops) == (moved, flops)


def test_the_cpu_counts_the_floats_that_it_moves():
    assert settled(SAMPLES["clone"], CPU).bytes == 2 * 1024 * 4


def test_a_card_traces_unless_told_otherwise():
    assert settled(SAMPLES["matmul"], CARD).config["timing"] == "trace"
    assert (
        settled(SAMPLES["matmul"], replace(CARD, fidelity="simulated")).config["timing"] == "eager"
    )
    assert series(SAMPLES["matmul"]) != series(SAMPLES["matmul"] | {"timing": "eager"})


WORMHOLE = replace(CARD, arch="wormhole", card="n150")


@pytest.mark.parametrize(
    ("compute", "device", "fidelity", "warning"),
    [
        ({"fp32_dest_acc_en": True}, WORMHOLE, "HiFi3", "defaults to HiFi3"),
        ({"fp32_dest_acc_en": True, "math_fidelity": "HiFi4"}, WORMHOLE, "HiFi4", "advises HiFi3"),
        ({"fp32_dest_acc_en": True, "math_fidelity": "HiFi3"}, WORMHOLE, "HiFi3", None),
        ({"fp32_dest_acc_en": False}, WORMHOLE, "HiFi4", None),
        ({"fp32_dest_acc_en": True}, CARD, "HiFi4", None),
        ({"fp32_dest_acc_en": True, "math_fidelity": "HiFi4"}, CARD, "HiFi4", None),
    ],
)
def test_wormhole_avoids_hifi4_with_a_float32_accumulator(compute, device, fidelity, warning):
    given = SAMPLES["matmul"] | {"compute": compute}
    assert settled(given, device).config["compute"]["math_fidelity"] == fidelity
    warnings = kind.warnings(resolve(given).cases[0], device)
    assert [warning in each for each in warnings] == ([True] if warning else [])


@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter", "all_reduce"])
def test_a_collective_along_a_line_through_a_galaxy_is_refused(op):
    def on(device, mesh, op=op):
        return refusal(case(op, tensor(32, 1024), mesh=mesh), replace(WORMHOLE, mesh=device))

    assert "known to hang" in on((8, 4), [1, 32])
    assert "known to hang" in on((4, 8), [32, 1])
    assert [on((8, 4), [8, 4]), on((8, 4), [1, 8]), on((2, 4), [1, 8])] == [None] * 3
    assert on((8, 4), [1, 32], op="clone") is None


def test_spelling_does_not_make_a_new_series():
    plain = case("sum", tensor(), args={"dim": 1})
    spelled = case(
        "SUM", tensor(dtype="BFLOAT16", memory="DRAM"), args={"dim": -1}, nruns=3, name="x"
    )
    assert series(plain) == series(spelled)
    assert series(unpacking({})) == series(unpacking("default")) == series(case("tile_copy", FP32))
    assert series(unpacking({})) != series(unpacking({"0": "UnpackToDestFp32"}))


@pytest.mark.parametrize("given", SAMPLES.values(), ids=SAMPLES)
def test_a_results_config_is_a_case_too(given):
    config = settled(given, CARD).config
    assert settled(json.loads(json.dumps(config)), CARD).config == config
    assert kind.summary(config).startswith(given["op"])


@pytest.mark.parametrize("buffers", [32, 64])
def test_unpack_modes_are_filled_to_the_devices_buffers(buffers):
    device = replace(CARD, circular_buffers=buffers)

    def modes(given):
        return settled(unpacking(given), device).config["compute"]["unpack_to_dest_mode"]

    assert modes({"1": "UnpackToDestFp32"}) == ["Default", "UnpackToDestFp32"] + ["Default"] * (
        buffers - 2
    )
    assert modes("UnpackToDestFp32") == ["UnpackToDestFp32"] * buffers
    assert refusal(unpacking({str(buffers - 1): "Default"}), device) is None
    assert f"circular buffer {buffers}, but" in refusal(
        unpacking({str(buffers): "Default"}), device
    )


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (case("clone", tensor(16384, 16384, memory="l1")), "bytes of L1 on a core"),
        (case("clone", tensor(1024, 1024, memory={"strategy": "width", "grid": [1, 1]})), "of L1"),
        (case("clone", tensor(memory={"strategy": "block", "grid": [14, 1]})), "a grid of 14 x 1"),
        (case("clone", tensor(2**17, 2**17)), "68,719,476,736 bytes of DRAM"),
        (case("clone", tensor(2**15, 2**15)), "host memory"),
        (case("clone", tensor(), mesh=[2, 2]), "a mesh of 2 x 2"),
        (case("clone", tensor(32, 33, shard_dim=1), mesh=[1, 2]), "33 elements"),
        (case("reduce_scatter", tensor(32, 6, shard_dim=1), mesh=[1, 2]), "3 elements"),
    ],
)
def test_what_does_not_fit_is_refused(given, reason):
    assert reason in refusal(given, replace(CARD, mesh=(2, 1)))


@pytest.mark.parametrize(
    ("meshes", "smallest"),
    [([[1, 1]], (1, 1)), ([[2, 1], [1, 4]], (1, 4)), ([[2, 2], [1, 4]], (2, 2)),
     ([[1, 8], [2, 4]], (2, 4)), ([[2, 2], [1, 3]], (2, 3)), ([[1, 8], [2, 2]], (2, 4))],
)  # fmt: skip
def test_a_suite_names_a_mesh_for_all_its_cases(meshes, smallest):
    assert resolve(case("clone", tensor(), sweep={"mesh": meshes})).mesh == smallest


def test_a_sweep_expands_to_the_product():
    sweep = {"inputs.*.shape": [[32, 32], [64, 64]], "compute.math_fidelity": ["LoFi", "HiFi4"]}
    configs = [each.config for each in resolve(case("matmul", {}, {}, sweep=sweep)).cases]
    assert [
        (
            each["inputs"][0]["shape"][0],
            each["inputs"][1]["shape"][0],
            each["compute"]["math_fidelity"],
        )
        for each in configs
    ] == [(32, 32, "LoFi"), (32, 32, "HiFi4"), (64, 64, "LoFi"), (64, 64, "HiFi4")]
    bracketed = case("add", tensor(), tensor(), sweep={"inputs[1].memory": ["l1"]})
    assert [each["memory"] for each in resolve(bracketed).cases[0].config["inputs"]] == [
        "dram",
        "l1",
    ]


@pytest.mark.parametrize(
    ("given", "field", "cause"),
    [
        (case("os.system"), "op", "not a registered op"),
        (case("__class__"), "op", "not a registered op"),
        (case("matmull"), "op", "did you mean matmul"),
        (case("clone", tensor(), args={"device": 0}), "args", "unknown argument 'device'"),
        (case("ones", args={"shape": [1], "fill_value": 2}), "args", "unknown argument"),
        (case("full", args={"shape": [1]}), "args.fill_value", "required"),
        (
            case("full", args={"shape": [1], "fill_value": float("nan")}),
            "args.fill_value",
            "finite",
        ),
        (case("ones", args={"shape": [1]}, timing="trace"), "timing", "cannot trace"),
        (case("clone"), "inputs", "takes 1, not 0"),
        (case("clone", tensor(0)), "inputs[0].shape[0]", "greater than or equal to 1"),
        (case("clone", tensor(2**30, 2**30)), "inputs[0].shape", "at most"),
        (case("clone", tensor(dtype="fp64")), "inputs[0].dtype", "use one of bfloat16"),
        (case("clone", tensor(memory="sharded")), "inputs[0].memory", "strategy"),
        (case("clone", tensor(shard_dim=2)), "inputs[0].shard_dim", "2 dimensions"),
        (case("clone", tensor(), count=3), "count", "unknown key"),
        (case("sum", tensor(), args={"dim": 2}), "args.dim", "2 dimensions"),
        (case("matmul", tensor(32, 64), tensor()), "", "a has 64 columns, but b has 32 rows"),
        (case("add", tensor(3), tensor(4)), "", "do not broadcast"),
        (case("clone", tensor(), **MANY_KEYS), "", "at most 100 keys"),
        (case("clone", tensor(**MANY_KEYS)), "inputs[0]", "at most 100 keys"),
        (case("sum", tensor(), compute=MANY_KEYS), "compute", "at most 100 keys"),
        (case("all_gather", tensor()), "mesh", "two or more chips"),
        (unpacking({"-1": "Default"}), "compute.unpack_to_dest_mode", "not the index"),
        (unpacking("Default") | {"op": "sum"}, "compute.unpack_to_dest_mode", "sum takes"),
        (case("clone", tensor(), sweep={"nruns": [1] * 1001}), "sweep", "1,001 cases"),
        (case("clone", tensor(), sweep={"inputs.1.dtype": [1]}), "sweep.inputs.1.dtype", "no 1"),
    ],
)
def test_a_bad_case_names_its_field(given, field, cause):
    with pytest.raises(InvalidInput, match=cause) as caught:
        resolve(SAMPLES["clone"], given)
    assert caught.value.field == f"cases[1].{field}".rstrip(".")


def test_sweeps_are_counted_before_any_is_expanded():
    with pytest.raises(InvalidInput, match="10,000 cases at most"):
        resolve(*[case("no such op", sweep={"nruns": [1] * 1000})] * 11)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 70) | st.integers() | st.floats()
    | st.sampled_from(["float32", "int32", "bfloat4_b", "l1", "row_major", "\ud800", "\0", ""]),
    lambda inner: st.lists(inner, max_size=3)
    | st.dictionaries(st.sampled_from(["shape", "grid", "strategy", "0", "\ud800"]), inner),
    max_leaves=5,
)  # fmt: skip
PATHS = (
    "op name inputs inputs.0 inputs.*.shape inputs.0.shape.0 inputs.0.dtype inputs.0.layout "
    "inputs.0.memory inputs.0.shard_dim args args.dim args.shape args.dtype args.memory "
    "args.fill_value compute compute.unpack_to_dest_mode mesh nruns timing"
)


@given(st.sampled_from(list(SAMPLES.values())), st.sampled_from(PATHS.split()), JSON)
def test_any_value_anywhere_is_resolved_or_refused(sample, path, value):
    with contextlib.suppress(InvalidInput):
        found = settled(sample | {"sweep": {path: [value]}}, CARD)
        assert kind.fit(found, CARD, 60).host_bytes > 0
        json.dumps([found.config, found.name], allow_nan=False, ensure_ascii=False).encode()


def test_the_executors_part_needs_no_pydantic():
    code = "import sys; sys.modules['pydantic'] = None; import ttbench_backend.cpu.ops"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_whole_number_may_be_written_with_a_point():
    def of(shape, dim):
        return case("concat", {"shape": shape}, {"shape": shape}, args={"dim": dim})

    assert series(of([32.0, 6.4e1], 1.0)) == series(of([32, 64], 1))
    with pytest.raises(InvalidInput, match="shape"):
        resolve(of([32.5, 64], 1))
