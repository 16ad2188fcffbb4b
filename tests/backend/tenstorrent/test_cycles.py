"""The cycles of ttnn's own ops. `test_simulated_chips.py` has those on Wolfpine."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import MagicMock, Mock, patch

import pytest

from tests.support.chip import simulated
from tests.support.needs import need
from tests.support.ops import SAMPLES, case, op_request, tensor
from ttbench_backend.protocol import OpenRequest, Outcome
from ttbench_backend.tenstorrent.ops.runner import _with_cycles
from ttbench_backend.tenstorrent.stamped_root import NoCycles, write_view
from ttbench_backend.tenstorrent.stamps import Core, Stamp, overlapping, total

CALLERS = "tt_metal/hw/firmware/src/tt-1xx"
READ = [
    *(f"{CALLERS}/{risc}risck.cc" for risc in ("b", "nc", "t")),
    "tt_metal/hw/inc/hostdev/dev_msgs.h",
    "tt_metal/hw/inc/hostdev/profiler_common.h",
    "tt_metal/hw/inc/internal/tt-1xx/blackhole/dev_mem_map.h",
    "tt_metal/hw/inc/internal/tt-1xx/wormhole/dev_mem_map.h",
]


def stamp(program, start, end, *, x=0, risc=0, chip=(0, 0)):
    return Stamp(Core(chip, x, 0), risc, 0, program, start, start, end)


def test_programs_add_up_and_cores_need_no_common_clock():
    late = 2**32 - 20
    stamps = [
        stamp(7, 100, 150),
        stamp(7, 110, 190, risc=1),
        stamp(7, late, late + 60, x=1),
        stamp(8, late + 900, late + 930, x=1),  # the first core takes no part in this one
    ]
    assert total(stamps) == (90 + 30, 2)
    assert total([*stamps, stamp(7, 0, 100, chip=(0, 1))]) == (120, 3)
    assert total([stamp(1, late, late + 2**33)]).cycles == 2**33


def test_cores_that_ran_one_after_another_need_not_start_together():
    early, late = stamp(1, 0, 10), stamp(1, 20, 150, risc=1)
    waited_for, alone = stamp(1, 100, 120, x=1), stamp(1, 200, 210, x=2)
    assert overlapping([alone, waited_for, late, early]) == [[early, late, waited_for], [alone]]


def test_stamps_that_cannot_be_added_up_give_no_figure():
    with pytest.raises(NoCycles, match="no kernel"):
        total([])
    with pytest.raises(NoCycles, match="does not number"):
        total([stamp(0, 1, 2), stamp(0, 3, 4)])


@pytest.fixture
def root(tmp_path):
    """Copies of the installed ttnn's files that a view is made from."""
    need(find_spec("ttnn"), "install ttnn")
    for name in READ:
        (tmp_path / "ttnn" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(find_spec("ttnn").origin).parent / name, tmp_path / "ttnn" / name)
    return tmp_path / "ttnn"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_view_follows_ttnn_s_files_and_never_writes_them(root, tmp_path):
    view = tmp_path / "view"
    write_view(root, view, simulated=True)
    caller = root / READ[0]
    caller.write_text(caller.read_text() + "// edited\n")
    before = contents(root)
    write_view(root, view, simulated=False)
    assert contents(root) == before
    assert all(text in (view / READ[0]).read_text() for text in ('"stamps.h"', "// edited"))
    assert (view / READ[-1]).resolve() == root / READ[-1]


@pytest.mark.parametrize(
    ("file", "old", "new", "reason"),
    [
        (READ[2], "DeviceZoneScopedMainChildN", "Zone", "no kernel zone in trisck.cc"),
        (READ[3], "profiler_msg_t profiler;", "profiler_msg_t profiler; int more;", "no profiler"),
        (READ[3], "host_assigned_id", "id", "no host_assigned_id"),
        (READ[4], "OPTIONAL_MARKER_COUNT = 250", "OPTIONAL_MARKER_COUNT = 50", "too little L1"),
        (READ[5], "MAILBOX_BASE 96", "MAILBOX_BASE 96 + MORE", "no MEM_MAILBOX_BASE"),
        (READ[6], None, None, "has no tt_metal/hw/inc/internal/tt-1xx/wormhole"),
    ],
)
def test_headers_that_do_not_suit_are_named(root, tmp_path, file, old, new, reason):
    if old:
        (root / file).write_text((root / file).read_text().replace(old, new))
    else:
        (root / file).unlink()
    with pytest.raises(NoCycles, match=reason):
        write_view(root, tmp_path / "view", simulated=True)
    assert not (tmp_path / "view").exists()


def test_a_cache_that_cannot_hold_links_only_costs_the_cycles(root, tmp_path):
    refusal = PermissionError(1, "Operation not permitted")
    with (
        patch.object(Path, "symlink_to", side_effect=refusal),
        pytest.raises(NoCycles, match="not permitted"),
    ):
        write_view(root, tmp_path / "view", simulated=True)


def test_a_counted_call_that_fails_leaves_the_result_whole():
    counter = Mock(**{"count.side_effect": RuntimeError("out of L1 " * 100)})
    timed, call = Outcome(verified=True, samples_s=[1.0]), MagicMock(**{"op.on_host": False})
    outcome = _with_cycles(timed, counter, Mock(), call)
    assert (outcome.verified, outcome.samples_s, outcome.device_cycles) == (True, [1.0], None)
    assert "out of L1" in outcome.software["no_cycles"]
    assert len(outcome.software["no_cycles"]) <= 256


def run(chip, given, seed=1):
    outcome = chip.supervisor.run(op_request(given, chip.supervisor.open(), seed), timeout_s=280)
    assert (outcome.error, outcome.verified) == (None, True)
    return outcome


def test_without_stamps_a_result_says_why_and_has_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("TTBENCH_STAMPS", "off")
    with simulated("sim:blackhole", tmp_path) as chip:
        outcome = run(chip, SAMPLES["clone"])
    assert (outcome.device_cycles, outcome.cache, outcome.max_abs_error) == (None, "cold", 0)
    assert outcome.software == {"no_cycles": "the worker has TTBENCH_STAMPS=off"}


def matmul(rows=32, inner=32, **more):
    return case("matmul", tensor(rows, inner, **more), tensor(inner, 32))


@pytest.mark.parametrize("dispatch", ["slow", "fast"])
def test_a_matmul_has_exact_cycles_on_ttsim(ttsim, dispatch, tmp_path, monkeypatch):
    monkeypatch.setenv("TTBENCH_TTSIM_DISPATCH", dispatch)
    with simulated(ttsim, tmp_path) as chip:
        cold, warm = run(chip, matmul()), run(chip, matmul(), 2)
        longer = run(chip, matmul(inner=128))  # at 64, Wormhole gains more from ttnn's wider block
        spread = [run(chip, matmul(rows=256, memory="l1"), seed) for seed in range(3)]
        chip.supervisor.close()
        disk = run(chip, matmul(), 3)
    assert [each.cache for each in (cold, warm, disk)] == ["cold", "warm", "disk"]
    assert 0 < cold.device_cycles == warm.device_cycles == disk.device_cycles < longer.device_cycles
    assert (cold.cores, cold.samples_s, list(cold.software)) == (1, [], ["stamps"])
    assert {(each.device_cycles, each.cores) for each in spread} == {(spread[0].device_cycles, 8)}


def test_a_card_s_kernels_stamp_once_they_are_armed(ttsim, tmp_path, monkeypatch):
    def as_a_card(**fields):
        return OpenRequest(**fields | {"fidelity": "measured"})

    monkeypatch.setattr("ttbench_worker.executor.supervisor.OpenRequest", as_a_card)
    with simulated(ttsim, tmp_path) as chip:
        outcome = run(chip, SAMPLES["clone"] | {"nruns": 2})
    assert (outcome.device_cycles > 0, outcome.cores, len(outcome.samples_s)) == (True, 1, 2)
