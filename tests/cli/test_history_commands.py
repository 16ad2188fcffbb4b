import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.results import (
    SPATTER_SUITE,
    SPATTER_TABLE,
    config,
    measurement,
    store,
    store_job,
)

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

ROOT = Path(__file__).parents[2]
NAME = "[red]<script>|\x1b[2J"


def test_results_label_simulated_rows_and_give_the_cause_of_a_failure(ttbench, database):
    simulated = measurement(0, None, fidelity="simulated", device_cycles=4321, name=NAME)
    job = store_job(database, [simulated, measurement(1, None, verified=False, error="bad index")])
    store(database, [measurement(2, pcc=0.99875, max_abs_error=0.0625, flops=3.5e9)])
    status, text = ttbench("results", "--job", job)
    assert status == 0 and "MB/s" not in text and "\x1b" not in text
    first, second = text.splitlines()[1:3]
    assert all(word in first for word in ("4321", "simulated", r"[red]<script>|\x1b[2J"))
    assert "FAILED" in second and f"Job {job}, case 1: bad index" in text
    figures = {"65.536", "0.99875", "0.0625", "3.5"}
    assert figures <= set(ttbench("results", "--verified")[1].split())
    assert "newest 2: raise --limit" in ttbench("results", "--limit", 2)[1]
    assert [r["error"] for r in json.loads(ttbench("results", "--failed", "--json")[1])] == [
        "bad index"
    ]


def test_the_gate_s_exit_status(ttbench, database):
    store(database, [measurement(n, 1e-3 + n % 3 * 1e-6) for n in range(30)])
    base, same = (store_job(database, [measurement(at)]) for at in (30, 31))
    slower = store_job(database, [measurement(32, 1.5e-3, name=NAME, software={"ttnn": "2"})])
    broken = store_job(database, [measurement(33, None, verified=False, error="bad index")])
    other = store_job(database, [measurement(34, config=config(count=5))])
    gate = ("compare", "--fail-on-regression", base)
    assert [ttbench(*gate, head)[0] for head in (same, slower, broken, other, 99)] == [
        0,
        1,
        1,
        2,
        2,
    ]
    assert ttbench(*gate, slower, "--threshold", "60%")[0] == 0
    assert "write 5%" in ttbench(*gate, slower, "--threshold", "5")[1]
    assert "no longer verifies: bad index" in ttbench(*gate, broken)[1]
    status, text = ttbench("compare", base, slower)
    assert status == 0 and "Differs in ttnn: (none) -> 2" in text and "\x1b" not in text
    markdown = ttbench("compare", base, slower, "--format", "markdown")[1]
    assert r"| 0 | \[red\]&lt;script&gt;\|\\x1b\[2J" in markdown and "| slower |" in markdown


def test_changes_are_listed_and_marked(ttbench, database):
    store(
        database,
        [measurement(n, 1e-3 * (1 + n // 15), labels={"v": str(n // 15)}) for n in range(30)],
    )
    assert "2 ms" in ttbench("series")[1]
    row = ttbench("changes")[1].splitlines()[1]
    assert "+100.0% slower" in row and "label.v: 0 -> 1" in row
    assert ttbench("expect", row.split()[0], "--note", "new kernel")[0] == 0
    assert "by admin: new kernel" in ttbench("changes")[1]
    assert "No changes" in ttbench("changes", "--unexpected")[1]
    assert "either" in ttbench("expect")[1]


def test_import_and_export_through_files(ttbench, tmp_path):
    table, suite, out = (tmp_path / name for name in ("out.txt", "suite.json", "all.jsonl"))
    table.write_text(SPATTER_TABLE)
    suite.write_text(SPATTER_SUITE)
    status, text = ttbench("import", table)
    assert status == 1 and "line 2" in text and "--suite" in text
    assert "added: 2." in ttbench("import", table, "--suite", suite, "--label", "a=b")[1]
    assert "verified" not in ttbench("results")[1]
    assert ttbench("export", "--label", "a=b", "-o", out) == (0, "")
    assert ttbench("export", "--since", "never", "-o", out)[0] == 1
    assert json.loads(ttbench("import", out, "--json")[1]) == {
        "added": 0,
        "duplicates": 2,
        "warnings": [],
    }
    ttbench("export", "-o", tmp_path / "all.CSV")
    assert (tmp_path / "all.CSV").read_text().startswith("id,job_id,")


def test_the_manual_s_worked_example_prints_what_it_shows(ttbench, tmp_path, monkeypatch):
    manual = (
        (ROOT / "docs/history.md").read_text().split("## A worked example")[1].split("\n## ")[0]
    )
    sessions = "".join(re.findall(r"```console\n(.*?)```", manual, re.DOTALL))
    (_, script, _, file), *steps = (
        (shlex.split(command), shown) if command.startswith("ttbench") else command.split()
        for command, *shown in map(str.splitlines, sessions.split("$ ")[1:])
    )
    monkeypatch.chdir(tmp_path)
    Path(file).write_bytes(subprocess.check_output([sys.executable, ROOT / script]))
    assert len(steps) == 5
    for words, shown in steps:
        status, text = ttbench(*words[1:])
        assert status == 0
        for row in shown:
            assert re.search(".*".join(map(re.escape, re.split("  +", row))), text), text
