"""Reading commands out of the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def session(page):
    """Each command of a page's console blocks, with the lines that the page shows under it."""
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)[1:]
    return [(command, shown) for command, *shown in map(str.splitlines, steps)]


def follow_the_tutorial(shell):
    """`shell` runs a command in the second terminal, and gives its output."""
    everything = ""
    for command, shown in session("docs/tutorial.md"):
        everything += (output := shell(command))
        # Times and the host vary. What the text relies on does not, nor does the made-up history.
        for line in shown:
            if re.match(r"job \d|config |case |Differs|Results added|.* example: ", line):
                cells = [cell for cell in re.split("  +", line) if not cell.isdigit()]
                assert re.search(" +".join(map(re.escape, cells)), output), output
    assert "bw(MB/s)" in everything and "job 3 succeeded" in everything
