"""The flags of `ttbench spatter`: Spatter's own, and a few more. Their values are still text."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from ttbench.errors import InvalidInput
from ttbench.spatter.values import shown

# Flags, the name of the value (in brackets if it may be left out), and help.
_CASE_FLAGS = [
    ("-k --kernel", "NAME", "gather (default), scatter, gs, multigather or multiscatter"),
    ("-p --pattern", "PATTERN", "0,4,8, UNIFORM:n:s[:d|:NR], MS1:n:l:g or LAPLACIAN:d:o:n"),
    ("-g --pattern-gather", "PATTERN", "the read side of gs, or multigather's inner pattern"),
    ("-u --pattern-scatter", "PATTERN", "the write side of gs, or multiscatter's inner pattern"),
    ("-d --delta", "N", "how far the pattern moves in each iteration (8)"),
    ("-x --delta-gather", "N", "the same for the read side of gs (8)"),
    ("-y --delta-scatter", "N", "the same for the write side of gs (8)"),
    ("-l --count", "N", "iterations in one run (1024)"),
    ("-w --wrap", "N", "slots in the dense buffer (1)"),
    ("-r --runs", "N", "timed runs, of which the best is reported (10)"),
    ("-j --pattern-size", "N", "keep only the first N indices"),
    ("-e --boundary", "N", "take every index modulo N"),
    ("-n --name", "TEXT", "a name for the case"),
    ("-s --random", "[SEED]", "no effect"),
    ("-z --local-work-size", "N", "no effect"),
]
_RUN_FLAGS = [
    ("-f --file", "SUITE", "a JSON file, - for standard input, or a name from `ttbench suites`"),
    ("-b --backend", "NAME", "serial, openmp or tenstorrent (a card if there is one, else openmp)"),
    ("-t --omp-threads", "N", "threads for openmp (OMP_NUM_THREADS, else every core)"),
    ("-c --compress", "", "close the gaps between the pages that a pattern touches"),
    ("-v --verbosity", "N", "0 the table, 1 a banner too (default), 2 the cases, 3 their sizes"),
    ("-q", "[N]", "as -v0, unless N is 0"),
    ("-a --aggregate", "", "changes two labels, and no figure"),
    ("--atomic-writes", "[0|1]", "never tear an element that several writes hit"),
    ("--dense-buffers", "", "a dense buffer for each thread"),
    ("--atomic-thread-fence", "", "end each run with a release fence"),
    ("-m --shared-memory", "N", "no effect"),
    ("-o --op", "N", "no effect"),
]
_ADDED_FLAGS = [
    ("--device", "DEVICE", "a SPEC such as sim:blackhole, or a name from `ttbench devices`"),
    ("--layout", "NAME", "packed (default) or slot: how elements lie in a chip's DRAM"),
    ("--cores", "N", "Tensix cores, or all (the whole grid; 1 on Wolfpine)"),
    ("--coalesce", "", "on a chip, move neighbouring elements in one transfer"),
    ("--scale", "FRACTION", "shrink every count, such as by 1/32"),
    ("--label", "KEY=VALUE", "stored with the results; may be repeated"),
    ("--with", "REQUIREMENT", "run on this ttnn, such as ttnn==0.80.0, or on a wheel"),
    ("--timeout", "SECONDS", "the limit for each case"),
    ("--json", "", "print the results as JSON in place of the table"),
]
_GROUPS = {
    "one case (ignored with -f)": _CASE_FLAGS,
    "the whole run": _RUN_FLAGS,
    "added by ttbench": _ADDED_FLAGS,
}
# Prefixes that are unique among Spatter's flags, though not among ours.
_PREFIXES = {"--l": "--local-work-size", "--s": "--shared-memory", "--w": "--wrap"}
_REMOVED = {
    "-R": "-r",
    "--kernel-name": "--kernel",
    "--no-print-header": "-v0",
    "--verbose": "-v2",
    **dict.fromkeys(["-i", "--interactive", "--validate", "--vector-len", "--strong-scale"]),
    **dict.fromkeys(["--cl-platform", "--cl-device", "--kernel-file", "--papi"]),
    **dict.fromkeys(["--morton", "--hilbert", "--roblock", "--stride"]),
}

CASE_FLAGS = {flags.split()[-1] for flags, _, _ in _CASE_FLAGS}
_SPELLINGS = {f.split()[-1]: "/".join(f.split()) for rows in _GROUPS.values() for f, _, _ in rows}


@dataclass(frozen=True)
class Flag:
    name: str  # the long form, such as --count
    value: str | None

    @property
    def label(self) -> str:
        """How messages name it, such as -l/--count."""
        return _SPELLINGS[self.name]


def parse_flags(words: Sequence[str]) -> list[Flag]:
    """The flags in the order given, which matters. `--help` prints the help and exits with 0."""
    # Spatter 1 gave the scatter pattern with -h. With no value it still asks for help.
    words = ["--help" if word == "-help" else word for word in words]
    words = [
        f"-u{word[2:]}" if word[:2] == "-h" and (word[2:] or following[:1].isalnum()) else word
        for word, following in zip(words, [*words[1:], ""], strict=False)
    ]
    parsed, strays = _parser().parse_known_args(words, argparse.Namespace(flags=[]))
    if strays:
        raise _stray(strays[0])
    flags: list[Flag] = parsed.flags
    return flags


def flag_for(option: str) -> str:
    """The flag that is named after a job's option."""
    return "--" + option.replace("_", "-")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidInput(message)


class _InOrder(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if values == []:  # a switch, or the value "--", which argparse drops
            values = None if self.nargs == 0 else "--"
        namespace.flags.append(Flag(self.dest, values))


def _parser() -> _Parser:
    parser = _Parser(
        prog="ttbench spatter",
        usage="%(prog)s (-p PATTERN | -f SUITE) [FLAGS]",
        description="Run Spatter's kernels, verify them, and print Spatter's table. "
        "A simulator is used only when --device names one.",
    )
    for title, rows in _GROUPS.items():
        group = parser.add_argument_group(title)
        for flags, value, text in rows:
            group.add_argument(
                *flags.split(),
                action=_InOrder,
                dest=flags.split()[-1],
                nargs="?" if value.startswith("[") else None if value else 0,
                metavar=value.strip("[]") or None,
                help=text,
            )
    for prefix, name in _PREFIXES.items():
        parser.add_argument(prefix, action=_InOrder, dest=name, help=argparse.SUPPRESS)
    return parser


def _stray(word: str) -> InvalidInput:
    if word == "-" or not word.startswith("-"):
        return InvalidInput(f"{shown(word)} is not the value of any flag; a suite goes after -f")
    flag = word.partition("=")[0] if word.startswith("--") else word[:2]
    if flag not in _REMOVED:
        return InvalidInput(f"unknown flag {shown(flag)}; see `ttbench spatter --help`")
    advice = f"use {_REMOVED[flag]}" if _REMOVED[flag] else "leave it out"
    return InvalidInput(f"{flag} is a flag of Spatter 1, which Spatter 2 dropped; {advice}")
