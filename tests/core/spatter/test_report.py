import ast
import json
from datetime import datetime, timezone

from tests.support.spatter_input import invoke
from ttbench import __version__
from ttbench.models.results import Result, ResultDevice
from ttbench.spatter.report import note_lines, table_lines
from ttbench.spatter.table import Row, read_table

CPU = ResultDevice(name="lab/cpu", backend="cpu", arch="x86_64", card="cpu")
SIMULATOR = ResultDevice(name="lab/sim", backend="tenstorrent", arch="wormhole", card="wolfpine")
HEADER = "config         bytes          time(s)        bw(MB/s)       "


def result(**changes):
    fields = {
        "id": 1,
        "series": "s",
        "kind": "spatter",
        "user": "ada",
        "created_at": datetime(2026, 1, 1, tzinfo=timezone.utc),
        "config": {},
        "options": {"threads": 2},
        "verified": True,
        "fidelity": "measured",
        "bytes": 16384,
        "time_s": 2.1040001e-06,
        "bandwidth_mb_s": 1471694.2,
        "device": CPU,
        "software": {"numba": "0.61"},
    }
    return Result(**fields | changes)


def test_the_default_output_is_spatter_s():
    assert list(table_lines(invoke("-p0,1"), {0: result()})) == [
        "",
        f"Running Spatter version 2.1.0 (ttbench {__version__})",
        "Compiler: Numba ver. 0.61",
        "Backend: OpenMP",
        "Aggregate Results? NO",
        "",
        HEADER,
        "0              16384          2.104e-06      1.47169e+06    ",
    ]


def test_the_listing_has_spatter_s_keys_in_their_order():
    run = invoke("-pUNIFORM:2:3", "-nfirst", "-s4", "-a", "-v2")
    assert list(table_lines(run, {0: result()}))[4:-1] == [
        "Aggregate Results? YES",
        "",
        "Run Configurations",
        "[ {'id': 0, 'name': 'first', 'kernel': 'gather', 'pattern': [0, 3], 'pattern-gather': [], "
        "'pattern-scatter': [], 'delta': 8, 'delta-gather': 8, 'delta-scatter': 8, 'count': 1024, "
        "'seed': 4, 'agg (nruns)': 10, 'wrap': 1, 'threads': 2} ]",
        "",
        HEADER,
    ]


def test_no_name_can_mislead_a_script_that_reads_the_output(tmp_path):
    names = ["config Min \\config", "it's\n0 1 2 3", "café \x1b[0m"]
    path = tmp_path / "suite.json"
    path.write_text(json.dumps([{"name": name, "pattern": "UNIFORM:2000:1"} for name in names]))
    text = "\n".join(table_lines(invoke("-f", path, "-v3"), {0: result()}))
    above, _, _ = text.partition(HEADER)
    assert "config" not in above
    assert "Min" not in above
    assert not any(line[:1].isdigit() for line in above.splitlines())
    assert text.startswith("Elements of case 0: 2000 per iteration, sparse source 10184,")
    listing = ast.literal_eval(above.partition("Run Configurations\n")[2])
    assert [entry["name"] for entry in listing] == names
    assert listing[2]["pattern"] == list(range(2000))


def test_a_wide_number_keeps_its_own_column():
    lines = table_lines(invoke("-p0", "-d0", f"-l{10**15}", "-v0"), {0: result()})
    assert read_table(lines).rows == [Row(0, 8 * 10**15, 2.104e-06, 1.47169e06)]


def test_rows_without_a_figure_print_nan_and_say_why():
    run = invoke("-fstream-sim", "-v0", "--cores=2", "--dense-buffers")
    simulated = {"device": SIMULATOR, "fidelity": "simulated", "options": {"cores": 2}}
    simulated |= {"time_s": None, "bandwidth_mb_s": None}
    results = {
        0: result(**simulated, device_cycles=900, cores=2),
        1: result(**simulated, verified=False, error="element 3 is wrong"),
    }
    header, *rows = table_lines(run, results)
    assert header == HEADER
    assert [row.split()[2:] for row in rows] == [["nan", "nan"]] * 5
    assert list(note_lines(run, results))[:4] == [
        "warning: --dense-buffers has no effect on lab/sim",
        "config 0: 900 cycles on 2 cores, verified, simulated by wolfpine",
        "config 1 failed: element 3 is wrong",
        "config 2 did not run",
    ]


def test_fewer_threads_than_asked_for_give_a_warning():
    assert list(note_lines(invoke("-p0", "-t2"), {0: result()})) == []
    assert list(note_lines(invoke("-p0", "-t64"), {0: result()})) == [
        "warning: 64 threads were asked for, and the CPU allows 2"
    ]
