"""Statistics on benchmark figures, as pure functions. docs/statistics.md gives the methods."""

from ttbench.analysis.changes import Change, detect_changes
from ttbench.analysis.comparison import HISTORY_RUNS, CaseSamples, Estimate, Verdict, compare_cases
from ttbench.analysis.lines import LineChange, detect_line_changes
from ttbench.analysis.slow_chips import SlowChip, find_slow_chips

__all__ = [
    "HISTORY_RUNS",
    "CaseSamples",
    "Change",
    "Estimate",
    "LineChange",
    "SlowChip",
    "Verdict",
    "compare_cases",
    "detect_changes",
    "detect_line_changes",
    "find_slow_chips",
]
