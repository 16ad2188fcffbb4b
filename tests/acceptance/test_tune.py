"""Tuned matmuls, on a simulated chip with a mock cluster to ask."""

import json
import subprocess
import sys

import pytest

from tests.support import clusters
from tests.support.needs import need_simulator
from tests.support.op_keys import ON_BOTH_SIMULATORS, ON_TTSIM, matmul, program
from tests.support.ops import case, tensor
from tests.support.stack import Embedded
from ttbench.errors import InvalidInput

TARGET = {"device": "sim:blackhole"}
# Runs the printed code as far as ttnn's matmul, which needs a device.
SHOW_CALL = """
import ttnn
a = b = None
ttnn.matmul = lambda a, b, **named: print(named["program_config"].to_json())
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    need_simulator()
    folder = tmp_path_factory.mktemp("tune")
    with Embedded(folder, "sim:blackhole", f"mock:{clusters.p150(folder, 1)}") as stack:
        yield stack


def job(*cases):
    return {"kind": "op", "cases": list(cases), "target": TARGET}


def test_a_program_that_ttnn_refuses_does_not_queue(stack):
    good, bad = (matmul(program_config=program("MultiCast", in0_block_w=k)) for k in (1, 3))
    stack.client.check(
        {"kind": "op", "cases": [good]}
    )  # which compiles for longer than a job waits
    with pytest.raises(InvalidInput, match=r"cases\[1\]: on .*mock.*, ttnn: .*in0_block_w"):
        stack.client.submit(job(good, bad))
    assert list(stack.client.jobs()) == []


def test_a_case_that_the_first_release_queued_gets_a_warning(stack):
    queued = stack.client.submit(job(case("concat", tensor(), tensor(dtype="float32"))))
    (warning,) = queued.warnings
    assert warning.startswith("cases[0]: this is likely to fail: ") and "ttnn: " in warning
    assert stack.client.wait(queued.id).state == "failed"


def test_tuned_cases_run_verified(stack):
    not_here = ON_TTSIM["1D"], ON_TTSIM["fused relu"]
    queued = stack.client.submit(job(*ON_BOTH_SIMULATORS.values(), *not_here))
    stack.client.wait(queued.id)
    results = sorted(stack.client.results(job_id=queued.id), key=lambda each: each.case)
    *errors, one_d, relu = (result.error for result in results)
    assert "it runs on ttsim" in one_d and "leave out a fused relu" in relu
    assert errors == [None] * len(ON_BOTH_SIMULATORS)


@pytest.mark.timeout(900)
def test_tune_beats_a_poor_configuration(stack, tmp_path):
    poor = program("MultiCast", grid=[1, 1], per_core_M=2, per_core_N=2)
    (file := tmp_path / "matmul.json").write_text(json.dumps(job(matmul(program_config=poor))))
    run = stack.cli("tune", file, "--limit", 1, "--json", check=True)
    found = json.loads(run.stdout)
    assert "a mock cluster refused 0" in run.stderr and "not a card's" in found["note"]
    swept = sorted(stack.client.results(job_id=found["job_id"]), key=lambda each: each.case)
    assert {each.config["compute"]["math_fidelity"] for each in swept} == {"LoFi"}
    default, own = found["experiments"]
    assert (default["base"]["name"], own["verdict"]) == ("ttnn's default", "faster")
    cycles = swept[1].device_cycles, swept[2].device_cycles
    assert own["metrics"][0]["ratio"] == pytest.approx(cycles[1] / cycles[0], rel=0.01)
    code = [sys.executable, "-c", SHOW_CALL + found["code"]]
    called = json.loads(subprocess.check_output(code, text=True).splitlines()[-1])
    best = found["best"]["config"]["args"]["program_config"]
    assert (called["in0_block_w"], called["per_core_N"]) == (best["in0_block_w"], 1)


def test_tune_lists_candidates_for_bare_sizes(stack):
    listed = stack.cli("tune", "64x64x64", "--list", "--limit", 1, check=True).stdout
    assert "MultiCast(grid=2x2 per_core=1x1 in0_block_w=2" in listed


def test_tune_refuses_a_product_that_no_chip_holds(stack):
    run = stack.cli("tune", "735134400x32x1024", "--list")
    assert run.returncode and "bytes of DRAM on a chip" in run.stderr
