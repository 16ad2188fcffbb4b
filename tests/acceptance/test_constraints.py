"""Constraints and topology, from ttnn on mock clusters."""

import pytest

from tests.support import clusters
from tests.support.needs import need_simulator
from tests.support.ops import case, install_ops, tensor
from tests.support.stack import Embedded
from ttbench.topology.descriptor import read_descriptor

# Only a process that has ttnn open aborts, as it would if ttnn crashed on the query.
CRASH = """Op(name="crash", summary="", function="clone", reference=np.copy, tolerance=copied,
    shape=lambda call: os.abort() if "ttnn" in sys.modules else call.shapes[0])"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    need_simulator()
    folder = tmp_path_factory.mktemp("mocks")
    specs = f"mock:{clusters.n300(folder)}", f"mock:{clusters.t3k(folder)}"
    with pytest.MonkeyPatch.context() as patch:
        install_ops(folder / "site", {"crash": CRASH}, patch)
        with Embedded(folder, *specs) as stack:
            yield stack


def constraints(stack, *cases, mock="t3k"):
    body = {"kind": "op", "cases": list(cases), "target": {"device": f"mock:{mock}.yaml"}}
    return [each.constraints for each in stack.client.check(body).cases]


@pytest.mark.parametrize(
    ("mock", "mesh"), [("n300", [1, 2]), ("t3k", [1, 2]), ("t3k", [2, 4]), ("t3k", [1, 8])]
)
def test_collectives(stack, mock, mesh):
    chips = mesh[1]
    given = tensor(1, 1, 32, 256 * chips, shard_dim=[None, 3])
    ops = ("all_gather", "reduce_scatter", "all_reduce")
    answers = constraints(stack, *(case(op, given, mesh=mesh) for op in ops), mock=mock)
    for answer, width in zip(answers, (256 * chips, 256 // chips, 256), strict=True):
        assert (answer["valid"], answer["reason"]) == (True, None)
        assert (answer["output"]["shape"], answer["output"]["layout"]) == (
            [1, 1, 32, width],
            "tile",
        )
        assert answer["dram_bytes_per_chip"] >= 2 * 32 * (256 + width)
        assert answer["peak_l1_bytes"] > 0


def test_sharded_l1_is_counted_for_one_core(stack):
    memory = {"strategy": "block", "grid": [4, 2]}
    (answer,) = constraints(stack, case("clone", tensor(1024, 1024, memory=memory)), mock="n300")
    assert (answer["output"]["memory"], answer["dram_bytes_per_chip"]) == (memory, 0)
    assert 0 <= answer["peak_l1_bytes"] - 2 * 512 * 256 * 2 < 2**16


def test_each_refusal_has_its_reason(stack):
    refused = {
        "bytes of L1 on a core": case("clone", tensor(16384, 16384, memory="l1")),
        "mesh of 2 x 2 does not fit": case("all_gather", tensor(), mesh=[2, 2]),
        "does not divide among 2": case("all_gather", tensor(32, 33, shard_dim=1), mesh=[1, 2]),
        "ttnn: ": case("concat", tensor(), tensor(dtype="float32")),
    }
    answers = constraints(stack, *refused.values(), mock="n300")
    for reason, answer in zip(refused, answers, strict=True):
        assert answer["valid"] is False
        assert reason in answer["reason"]
        assert "backtrace" not in answer["reason"]


def test_the_query_after_a_crash_works(stack):
    (crashed,) = constraints(stack, case("crash", tensor()), mock="n300")
    assert (crashed["valid"], "signal 6" in crashed["reason"]) == (False, True)
    (answer,) = constraints(stack, case("clone", tensor(64, 64)), mock="n300")
    assert (answer["valid"], answer["dram_bytes_per_chip"]) == (True, 2 * 64 * 64 * 2)


def wiring(topology):
    chips = [chip.model_dump(exclude={"host", "devices"}) for chip in topology.chips]
    return chips, topology.links, topology.outside_links


@pytest.mark.timeout(600)  # five executors each compile their firmware
def test_pinned_workers_give_the_whole_machine(tmp_path):
    need_simulator()
    file, saved = clusters.p150(tmp_path, 4), tmp_path / "saved.yaml"
    with Embedded(tmp_path, *(f"mock:{file}:{chip}" for chip in range(4))) as stack:
        merged = stack.client.topology()
        printed = stack.cli("topology", "--save", saved, check=True).stdout
    assert wiring(merged) == wiring(read_descriptor(file)) == wiring(read_descriptor(saved))
    assert printed.startswith("Mock cluster: 4 chips, 16 links\n")
    with Embedded(tmp_path / "saved", f"mock:{saved}") as stack:
        assert stack.client.devices()[0].description.mesh == (2, 2)
