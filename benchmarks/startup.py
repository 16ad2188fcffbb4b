"""How soon `ttbench --help` answers, against a Typer program that does nothing."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.support.tables import print_table

RUNS = 21
TTBENCH = Path(sys.executable).with_name("ttbench")
PEER = "An empty Typer program's `--help`"
_EMPTY = "import typer; app = typer.Typer(rich_markup_mode=None); app.command()(lambda: 0); app()"
COMMANDS = {
    "Python alone": [sys.executable, "-c", ""],
    PEER: [sys.executable, "-c", _EMPTY, "--help"],
    "`ttbench --help`": [TTBENCH, "--help"],
    "`ttbench submit --help`": [TTBENCH, "submit", "--help"],
}


def milliseconds(command):
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - start) * 1000


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installation has its bytecode
    _warm_up, *rounds = [
        {name: milliseconds(command) for name, command in COMMANDS.items()} for _ in range(RUNS + 1)
    ]
    medians = {name: statistics.median(each[name] for each in rounds) for name in COMMANDS}
    print_table(
        ["Command", f"Median of {RUNS} (ms)", "Against the empty program"],
        [[name, f"{ms:.0f}", f"{ms / medians[PEER]:.2f}"] for name, ms in medians.items()],
    )


if __name__ == "__main__":
    main()
