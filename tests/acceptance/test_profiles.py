"""A profile that a command leaves, and its matmuls on mock chips."""

import json

import pytest

from tests.support import clusters
from tests.support.commands import need_sandbox
from tests.support.needs import need_simulator, shared_file
from tests.support.profiles import MODEL, MODEL_NS, SHARDED_MATMULS, write
from tests.support.stack import Embedded


def test_a_command_that_leaves_a_profile_gets_it_stored(tmp_path):
    need_sandbox()
    (work := tmp_path / "work").mkdir()
    write(work, MODEL, "ops.csv")
    with Embedded(tmp_path / "stack", "cpu") as stack:
        done = stack.cli("run", "--", "cp", "ops.csv", "ttbench-out", cwd=work)
        (result,) = stack.client.profiles()
        assert f"`ttbench profile {result.id}`" in done.stdout + done.stderr
        assert [each.name for each in result.metrics[:2]] == ["wall_time", "device_time"]
        assert stack.client.profile(result.id).device_time_s == MODEL_NS / 1e9
        assert stack.client.import_results(b"".join(stack.client.export())).duplicates == 1


@pytest.mark.parametrize("mock", [clusters.p150, clusters.n300])
def test_a_mock_accepts_the_jobs_of_matmul_rows(tmp_path, mock):
    need_simulator()
    file = write(tmp_path, SHARDED_MATMULS)
    if mock is clusters.p150:
        file = shared_file("formats/tt-perf-report/bh_8xp150_deepseek_v3_d_p.csv")
    with Embedded(tmp_path, f"mock:{mock(tmp_path)}") as stack:
        (number,) = stack.client.import_profiles([file], name="model").result_ids
        first, *others = stack.client.profile(number, code="matmul").ops
        written = stack.cli("profile", number, "--op", first.number, "--spec", check=True)
        job = json.loads(written.stdout)
        job["cases"] += [
            stack.client.profile_op(number, op.number).job["cases"][0] for op in others
        ]
        job["target"]["device"] = stack.client.devices()[0].name
        answers = [each.constraints for each in stack.client.check(job).cases]
        assert [(each["valid"], each["reason"]) for each in answers] == [(True, None)] * len(
            answers
        )
