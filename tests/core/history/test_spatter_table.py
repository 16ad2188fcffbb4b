import json

import pytest

from tests.support.results import SPATTER_SUITE, SPATTER_TABLE
from ttbench.errors import InvalidInput
from ttbench.history.spatter_table import TableOrigin, table_lines


def convert(table, suite=SPATTER_SUITE, **origin):
    lines, _ = table_lines(table.splitlines(), suite.encode(), TableOrigin(**origin))
    return list(map(json.loads, lines))


def listing(first_case):
    return SPATTER_TABLE.replace("\nconfig", f"\nRun Configurations\n[ {{{first_case}}} ]\nconfig")


def test_each_row_becomes_a_result_of_its_case():
    first, second = convert(SPATTER_TABLE, device="node7", threads=4)
    assert (first["name"], first["time_s"], first["bandwidth_mb_s"]) == ("dense", 4e-06, 16384)
    assert (second["config"]["kernel"], len(second["config"]["pattern"])) == ("scatter", 2048)
    assert (second["device"]["name"], second["options"]["threads"]) == ("node7", 4)
    assert second["software"] == {"spatter": "2.1.0", "compiler": "GNU ver. 12.2.0"}


def test_a_row_with_no_figure_is_a_failed_result():
    first, _ = convert(SPATTER_TABLE.replace("4e-06", "0").replace("16384\n", "inf\n"))
    assert not first["verified"] and "time_s" not in first


@pytest.mark.parametrize(
    ("table", "suite", "cause"),
    [
        (SPATTER_TABLE, SPATTER_SUITE.replace("1024", "512"), "config 0 .* suite that was run"),
        (SPATTER_TABLE, '[{"pattern": "UNIFORM:8:1"}]', "config 1 .* ends at case 0"),
        (SPATTER_TABLE.rstrip()[:-2], SPATTER_SUITE, "config 1 .* cut short"),
        (SPATTER_TABLE.replace("OpenMP", "OpenCL"), SPATTER_SUITE, "opencl backend"),
        (listing("'kernel': 'scatter'"), SPATTER_SUITE, "config 0 .* ran scatter, not gather"),
        (listing("'kernel':'Gather', 'delta':16"), SPATTER_SUITE, "its delta was 16, not 8"),
        (listing("'kernel': 'gather', 'pattern': [0, 2]"), SPATTER_SUITE, "its pattern was '0,2'"),
    ],
    ids=["other suite", "short suite", "cut", "opencl", "kernel", "delta", "pattern"],
)
def test_a_table_that_does_not_fit_is_refused(table, suite, cause):
    with pytest.raises(InvalidInput, match=cause):
        convert(table, suite)


def test_a_backend_that_the_banner_contradicts_is_refused():
    with pytest.raises(InvalidInput, match="backend: the table says that it is openmp"):
        convert(SPATTER_TABLE, backend="cuda")


@pytest.mark.parametrize("peak", [0, -1, float("nan"), 2e11])
def test_a_peak_that_is_no_number_of_gigabytes_is_refused(peak):
    with pytest.raises(InvalidInput, match="peak: give GB/s"):
        convert(SPATTER_TABLE, peak_gb_s=peak)


def test_a_sweep_is_ignored_as_spatter_ignored_it():
    suite = SPATTER_SUITE.replace('"count": 1024', '"count": 1024, "sweep": {"stride": [2, 4]}')
    assert convert(SPATTER_TABLE, suite) == convert(SPATTER_TABLE)
    with pytest.raises(InvalidInput, match="`ttbench suites FILE`"):
        convert(SPATTER_TABLE, json.dumps(json.loads(suite)[:1]))
