"""`ttbench import` and `ttbench profile` on the profiler's CSV."""

import json

import pytest

from tests.support.profiles import MODEL, op, text_of, write

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_from_a_file_to_the_job_of_one_op(ttbench, tmp_path, monkeypatch):
    monkeypatch.setattr("ttbench.client.profiles.MAX_OPS_A_PAGE", 4)
    file, cut = write(tmp_path, MODEL), write(tmp_path, text_of(MODEL)[:-40], "cut.csv")
    named = "--name", "model", "--device", "lab", "--card", "n300"
    assert "is a profile. Give --name" in ttbench("import", file)[1]
    status, printed = ttbench("import", file, cut, *named)
    assert status == 1 and "cut.csv: line 14" in printed
    assert ttbench("profile")[1].startswith("No profiles")
    assert ttbench("import", file, *named)[1].endswith("`ttbench profile 1`.\n")
    ttbench("import", write(tmp_path, [*MODEL, op("Copy\x1b", 9000)]), *named)

    printed = ttbench("profile", 1)[1]
    assert "2 x n300. 5 device ops in 64 us" in printed and "90 us on host" in printed
    assert len(json.loads(ttbench("profile", 1, "--json")[1])["ops"]) == 6
    assert "2 of 6 ops" in ttbench("profile", 1, "--limit", 2)[1]
    printed = ttbench("profile", 1, 2)[1]
    assert "from 64 us to 73 us (+9 us, +14.1%)" in printed and "added   Copy\\x1b" in printed
    assert "same" in ttbench("profile", 1, 2, "--sort", "order")[1]
    assert "transpose_a" in ttbench("profile", 1, "--op", 1)[1]
    job = json.loads(ttbench("profile", 1, "--op", 1, "--spec")[1])
    assert job["cases"][0]["inputs"][0]["shape"] == [1, 1, 1, 1024]
    assert ttbench("profile", 1, "--op", 2, "--spec") == (
        1,
        "error: op 2 cannot become a job: it ran on the host\n",
    )
