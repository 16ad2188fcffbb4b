import pytest

from benchmarks.support import chaos
from tests.support.needs import need, need_program
from tests.support.servers import postgres_programs


@pytest.mark.timeout(600)
def test_a_cluster_loses_nothing_to_any_fault(tmp_path):
    need(postgres_programs(), "install PostgreSQL")
    need_program("redis-server")
    with chaos.broken_cluster(tmp_path) as system:
        counts, broken = chaos.run(system, jobs=70, rounds=1, seed=1)
    assert (broken, counts["jobs"]) == ([], 70)


@pytest.mark.timeout(600)
def test_the_embedded_stack_loses_nothing_to_sigkill(tmp_path):
    with chaos.broken_embedded(tmp_path) as system:
        counts, broken = chaos.run(system, jobs=30, rounds=1, seed=1)
    assert (broken, counts["jobs"]) == ([], 30)


def test_the_audit_sees_two_jobs_on_one_device():
    def log(start, end, device):
        return f"T{start}Z attempt 1 started on {device}\nT{end}Z case 0 verified\n"

    logs = {1: log(1, 3, "a"), 2: log(2, 4, "b"), 3: log(3, 5, "a")}
    assert chaos.overlaps(logs) == []
    assert chaos.overlaps(logs | {4: log(4, 6, "a")}) == ["jobs 3 and 4 overlapped on a"]
