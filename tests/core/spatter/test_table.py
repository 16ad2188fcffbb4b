import pytest

from ttbench.errors import InvalidInput
from ttbench.spatter.table import Row, Table, read_table

BANNER = """
Running Spatter version 2.1.0
Compiler: GNU ver. 13.1.0
Backend: OpenMP
Aggregate Results? NO

"""
TABLE = """\
config         bytes          time(s)        bw(MB/s)
0              4096           2e-06          2048
1              8000000        0.0005         1.6e+04
"""
ROWS = [Row(0, 4096, 2e-06, 2048), Row(1, 8_000_000, 0.0005, 16_000)]


def read(text):
    return read_table(text.splitlines(keepends=True))


def test_reads_rows_and_the_banner_s_facts():
    listing = "Run Configurations\n[ {'id': 0, 'wrap': 1, 'threads': 12} ]\n\n"
    assert read(BANNER + listing + TABLE) == Table(
        rows=ROWS, version="2.1.0", compiler="GNU ver. 13.1.0", backend="openmp", threads=12
    )


def test_a_bare_table_has_no_facts():
    assert read(TABLE) == Table(rows=ROWS, version=None, compiler=None, backend=None, threads=None)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE,
        TABLE.replace("\n", "  \r\n\r\n"),
        TABLE.replace("    ", "\t").upper(),
        "srun: job 7 queued\nconfig loaded\n1 2 3 4\n" + BANNER + TABLE,
    ],
)
def test_the_table_as_it_is_really_kept(text):
    assert read(text).rows == ROWS


def test_text_among_the_rows_is_skipped_and_a_summary_is_no_row():
    header, first, second = TABLE.splitlines()
    table = read("\n".join([header, first, "srun: step done", second, "H.Mean H.StdErr", "3 4"]))
    assert (table.rows, table.skipped) == (ROWS, ["line 3"])


def test_ranks_come_from_the_exact_total():
    header = "config  average bytes per rank  total bytes  average time per rank(s)  "
    header += "average bw per rank(MB/s)  total bw(MB/s)\n"
    table = read(header + "0 1.23457e+07 37037016 0.5 30 90\nBytes per rank\n1 2 3\n")
    assert table.rows == [Row(0, 12345672, 0.5, 30, ranks=3)]
    with pytest.raises(InvalidInput, match="line 2: its total bytes are no multiple"):
        read(header + "0 nan 64 0.5 30 90")


def test_a_row_without_figures_has_none():
    rows = read(TABLE + "2 64 nan nan\n3 64 0 inf\n").rows
    assert rows[2:] == [Row(2, 64, None, None), Row(3, 64, None, None)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 64 0.5", "not a row"),
        ("2 64 0.5 1 9", "not a row"),
        ("2 64 0,5 1", "not a row"),
        ("2 64 -0.5 1", "not a row"),
        ("2 6.4e+07 0.5 1", "bytes: must be a whole number"),
        (f"2 {2**64} 0.5 1", "bytes: must be at most"),
        ("1 64 0.5 1", "config 1 has a row already"),
        ("Running Spatter version 2.1.0", "a second run"),
        (TABLE, "a second run"),
    ],
)
def test_anything_else_below_the_header_is_named_by_line(line, cause):
    with pytest.raises(InvalidInput, match=r"^line 5\b") as caught:
        read(f"{TABLE}\n{line}")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BANNER, "no Spatter table"),
        (TABLE.splitlines()[0], "no rows"),
    ],
)
def test_output_without_a_readable_table(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(text)
