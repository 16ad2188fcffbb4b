"""Jobs through HTTP, on simulated chips."""

import json

import pytest

from tests.support import clusters
from tests.support.needs import need_simulator
from tests.support.ops import SAMPLES, case, install_ops, tensor
from tests.support.queue import CASE
from tests.support.stack import Embedded

BLACKHOLE = {"arch": "blackhole"}

EXTRA_OPS = {
    "duplicate": """Op(name="duplicate", summary="A copy", function="clone",
        reference=np.copy, tolerance=copied)""",
    # The chip copies, so against this reference its last element is wrong.
    "planted": """Op(name="planted", summary="", function="clone", tolerance=copied,
        reference=lambda x: x + (np.arange(x.size) == x.size - 1).reshape(x.shape) / 1000)""",
    # Allocates its output and never writes it, where the case before left the right answer.
    "idle": """Op(name="idle", summary="", function="empty", inputs=(), tolerance=copied,
        reference=lambda shape: np.ones(shape), shape=lambda call: call.args["shape"],
        args={"shape": Arg("shape", positional=True), "dtype": Arg("dtype", "bfloat16"),
              "layout": Arg("layout", "tile")})""",
    "broken": "1 / 0",
}


def run(stack, *cases, target=BLACKHOLE):
    return stack.run({"kind": "op", "cases": list(cases), "target": target})


@pytest.fixture(scope="module")
def mesh_stack(tmp_path_factory):
    """Two simulated chips as one mesh, the CPU, and an installed package of ops."""
    need_simulator()
    folder = tmp_path_factory.mktemp("mesh")
    with pytest.MonkeyPatch.context() as patch:
        install_ops(folder / "site", EXTRA_OPS, patch)
        with Embedded(folder, "cpu", f"sim:blackhole:{clusters.p150(folder, 2)}") as stack:
            yield stack


def test_spatter_on_simulated_chips_gives_cycles_and_never_a_time(sim_stack):
    cases = [{**CASE, "kernel": kernel, "count": 6} for kernel in ("gather", "scatter")]
    jobs = {
        (arch, cores): sim_stack.client.submit(
            {"cases": cases, "target": {"arch": arch}, "options": {"cores": cores}}
        )
        for arch in ("blackhole", "wormhole")
        for cores in (1, 3)
    }
    for (arch, cores), job in jobs.items():
        results = sim_stack.results(sim_stack.client.wait(job.id, timeout=250))
        assert [(r.verified, r.cores, r.device.arch) for r in results] == [(True, cores, arch)] * 2
        for result in results:
            assert (result.fidelity, result.time_s, result.bandwidth_mb_s) == (
                "simulated",
                None,
                None,
            )
            assert result.device_cycles > 0

    other = [{**case, "pattern": [5, 0, 9], "count": 11} for case in cases]
    _, results = sim_stack.run({"cases": other, "target": {"device": "sim:blackhole"}})
    assert [(result.verified, result.cache) for result in results] == [(True, "warm")] * 2


def test_stock_ops_run_verified(sim_stack):
    names = ["ones", "zeros", "full", "clone", "concat", "transpose", "matmul"]
    job, results = run(sim_stack, *(SAMPLES[name] for name in names))
    assert [(each.config["op"], each.verified, each.error) for each in results] == [
        (name, True, None) for name in names
    ]
    assert job.state == "succeeded"
    for result in results:
        assert (result.fidelity, result.time_s, result.flops) == ("simulated", None, None)
        assert result.verification == "reference"
        assert (result.max_abs_error == 0) == (result.config["op"] not in ("full", "matmul"))
        on_host = result.config["op"] in ("ones", "zeros", "full")
        assert ("no_cycles" in result.software, result.device_cycles is None) == (on_host, on_host)
    assert 0.9999 < results[-1].pcc < 1


def test_a_stock_matmul_has_exact_cycles_and_a_history(sim_stack):
    longer = case("matmul", tensor(32, 64), tensor(64, 32))
    jobs, results = zip(*(run(sim_stack, SAMPLES["matmul"], longer) for _ in range(2)), strict=True)
    first, second = ([each.device_cycles for each in job] for job in results)
    assert first == second and 0 < first[0] < first[1]
    assert [job[1].cache for job in results] == ["cold", "warm"]
    (metric,) = results[1][0].metrics
    assert (metric.name, metric.value, metric.series) == ("cycles", first[0], results[0][0].series)
    compared = sim_stack.cli("compare", *(job.id for job in jobs), "--fail-on-regression")
    assert (compared.returncode, f"{first[1]} simulated cycles" in compared.stdout) == (0, True)


def test_unpacking_straight_to_dest_is_exact(sim_stack):
    sweep = {"compute.unpack_to_dest_mode": [{"0": "UnpackToDestFp32"}, "Default"]}
    _, (direct, default) = run(sim_stack, case("tile_copy", tensor(dtype="float32"), sweep=sweep))
    assert (direct.verified, default.verified) == (True, True)
    assert direct.max_abs_error == 0 < default.max_abs_error
    assert direct.series != default.series
    assert len(direct.config["compute"]["unpack_to_dest_mode"]) == 64
    assert (direct.device_cycles > 0, direct.cores) == (True, 1)


def test_what_cannot_be_simulated_fails_only_its_case(sim_stack):
    job, (add, trace, view, ones) = run(
        sim_stack,
        SAMPLES["add"],
        SAMPLES["clone"] | {"timing": "trace"},
        case("reshape", tensor(), args={"shape": [1, 32, 32]}),
        SAMPLES["ones"],
    )
    assert (job.state, job.attempts, ones.verified) == ("failed", 1, True)
    assert "Wolfpine" in add.error
    assert "needs fast dispatch" in trace.error
    assert "no work to measure" in view.error


def test_a_wrong_output_in_wolfpine_s_l1_is_blamed_on_wolfpine(sim_stack):
    args = {"dims": [0, 3, 1, 2], "memory": "l1"}
    _, (result,) = run(
        sim_stack, case("permute", tensor(1, 1, 32, 9, layout="row_major"), args=args)
    )
    assert result.error.startswith("this case is known to go wrong on the Wolfpine simulator")
    assert "64 of 288 elements are off" in result.error


def test_the_cpu_gives_a_baseline(mesh_stack):
    given = case("matmul", tensor(64, 32), tensor(32, 96), nruns=3)
    _, (result,) = run(mesh_stack, given, target={"backend": "cpu"})
    assert (result.verified, len(result.samples_s)) == (True, 3)
    assert result.flops == pytest.approx(2 * 64 * 32 * 96 / result.time_s)
    assert result.verification == "none"
    table = mesh_stack.cli("results", "--job", str(result.job_id), check=True).stdout
    assert ("unchecked" in table, "verified" in table) == (True, False)


def test_a_job_with_no_target_says_under_its_table_that_it_timed_numpy(mesh_stack, tmp_path):
    given = case("matmul", tensor(32, 32), tensor(32, 32), compute={"math_fidelity": "LoFi"})
    (file := tmp_path / "job.json").write_text(json.dumps({"kind": "op", "cases": [given]}))
    shown = mesh_stack.cli("submit", file, "--wait", check=True)
    assert "unchecked" in shown.stdout
    warnings = " ".join(shown.stderr.split())
    assert "times NumPy on the CPU, not ttnn" in warnings and "ignores compute" in warnings


def test_a_mesh_runs_each_chips_part_and_single_chip_jobs_too(mesh_stack):
    _, results = run(
        mesh_stack,
        case("clone", tensor(32, 64, shard_dim=1), mesh=[1, 2]),
        case("clone", tensor(), mesh=[2, 1]),
        SAMPLES["clone"],
        case("all_gather", tensor(), mesh=[1, 2]),
        target={},
    )
    assert [(each.verified, each.bytes) for each in results[:3]] == [
        (True, 8192),
        (True, 8192),
        (True, 4096),
    ]
    assert [each.cores for each in results[:3]] == [2, 2, 1]
    assert len({each.device_cycles for each in results[:3]}) == 1
    assert "fabric" in results[3].error


def test_one_registry_entry_adds_an_op(mesh_stack):
    listed = mesh_stack.cli("ops").stdout
    assert ("duplicate" in listed, "broken" in listed) == (True, False)
    for target in (BLACKHOLE, {"backend": "cpu"}):
        _, (result,) = run(mesh_stack, case("duplicate", tensor()), target=target)
        assert (result.verified, result.max_abs_error) == (True, 0)


def test_a_planted_wrong_output_fails(mesh_stack):
    job, (result,) = run(mesh_stack, case("planted", tensor()))
    assert (job.state, result.verified, result.max_abs_error) == ("failed", False, None)
    assert "1 of 1,024 elements are off; the first, at [31, 31]" in result.error


def test_a_stale_output_fails(mesh_stack):
    _, (ones, idle) = run(mesh_stack, SAMPLES["ones"], SAMPLES["ones"] | {"op": "idle"})
    assert (ones.verified, idle.verified) == (True, False)
    assert "1,024 of 1,024 elements are off" in idle.error


def test_an_op_that_keeps_being_wrong_leads_to_a_probe_and_no_quarantine(mesh_stack):
    job, results = run(mesh_stack, *[case("planted", tensor())] * 4)
    assert (job.state, [each.verified for each in results]) == ("failed", [False] * 4)
    assert "3 of its last 20 answers were wrong" in mesh_stack.client.log(job.id)
    assert "quarantined" not in [device.state for device in mesh_stack.client.devices()]
