import sys

import pytest

from ttbench.errors import InvalidInput, Unavailable
from ttbench_cli.options import parse_duration
from ttbench_cli.service import connect
from ttbench_cli.terminal import print_table

HEADERS = ("device", "config", "time (s)")
ROWS = [
    ("a-host-with-a-long-name/cpu", f"gather UNIFORM:8:{n} delta 8 count 1048576", 0.004917 * n)
    for n in (1, 2)
]


def test_a_narrow_terminal_gets_shared_cells_once_and_figures_whole(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "36")
    print_table(HEADERS, ROWS, "")
    printed = capsys.readouterr().out
    assert printed.count("a-host-with-a-long-name/cpu") == 1
    assert "0.004917" in printed and "0.009834" in printed


def test_a_pipe_gets_one_line_a_row(capsys):
    print_table(HEADERS, ROWS, "")
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        "device",
        *(row[0] for row in ROWS),
    ]


def test_durations_need_a_unit():
    assert [parse_duration(text, "--for") for text in ("90s", "1H 30m", "0.5d")] == [
        90,
        5400,
        43200,
    ]
    with pytest.raises(InvalidInput, match="--for: '30' is not a duration"):
        parse_duration("30", "--for")


def test_a_name_cannot_reorder_the_rest_of_its_row(capsys):
    print_table(["name", "ratio"], [["a\u202eb\u2067", "1.25"]], "")
    assert capsys.readouterr().out.splitlines()[1].split() == [r"a\u202eb\u2067", "1.25"]


def test_a_token_with_no_url_makes_no_private_database(monkeypatch, tmp_path):
    monkeypatch.delenv("TTBENCH_URL", raising=False)
    monkeypatch.setenv("TTBENCH_DATA", str(tmp_path))
    monkeypatch.setenv("TTBENCH_TOKEN", "of-a-team")
    with pytest.raises(Unavailable, match="but not TTBENCH_URL"), connect():
        pass
    assert list(tmp_path.iterdir()) == []
