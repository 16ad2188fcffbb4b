"""Two builds on one device, compared in one queue."""

import json
import sys
import venv

from tests.support.queue import CASE
from tests.support.stack import Embedded


def other_python(folder):
    """A second installation, which borrows this one's packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text("\n".join(sys.path))
    return str(folder / "bin/python")


def test_one_worker_runs_a_suite_under_two_runtimes_and_compare_names_them(tmp_path):
    runtimes = json.dumps({"nightly": other_python(tmp_path / "nightly")})
    suite = {"cases": [CASE, {**CASE, "pattern": [3, 1, 4]}], "options": {"threads": 1}}
    with Embedded(tmp_path / "stack", "cpu", runtimes=runtimes) as stack:
        base, old = stack.run(suite)
        head, new = stack.run(suite | {"target": {"runtime": "nightly"}})
        compared = stack.cli("compare", base.id, head.id)
        found = stack.client.compare(base.id, head.id)
    assert [(r.verified, r.software["runtime"]) for r in old + new] == (
        [(True, "default")] * 2 + [(True, "nightly")] * 2
    )
    assert len({r.device.name for r in old + new}) == 1
    assert compared.returncode == 0, compared.stderr
    assert "runtime: default -> nightly" in compared.stdout
    assert (found.compared, found.unmatched) == (2, [])
