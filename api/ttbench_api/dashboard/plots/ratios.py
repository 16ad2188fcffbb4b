"""A comparison: each case's ratio, with its interval."""

from math import log10

from ttbench.history import report
from ttbench.models.history import ComparedCase, Comparison
from ttbench.models.results import COMMAND
from ttbench_api.dashboard import formatting
from ttbench_api.dashboard.plots import parts
from ttbench_api.dashboard.plots.parts import Json

_ROW_HEIGHT = 24
_WIDEST = 10  # an interval may run off the plot, so that it does not squeeze the others


def figure(comparison: Comparison, cases: list[ComparedCase]) -> Json:
    verdicts = dict.fromkeys(case.verdict for case in cases)
    rows = list(enumerate(cases))
    traces = [_trace([(y, c) for y, c in rows if c.verdict == verdict]) for verdict in verdicts]
    several_devices = len({case.head.device for case in cases}) > 1
    margin = 1 + comparison.threshold
    same = parts.upright_line(1, width=0) | {"type": "rect", "x0": 1 / margin, "x1": margin}
    return parts.whole(
        report.summary(comparison),
        traces,
        height=130 + (_ROW_HEIGHT + 12 * several_devices) * len(cases),
        xaxis=_axis(cases, margin),
        yaxis={
            "tickvals": list(range(len(cases))),
            "ticktext": [_label(case, with_device=several_devices) for case in cases],
            "range": [len(cases) - 0.5, -0.5],
            "fixedrange": True,
            "showgrid": False,
        },
        shapes=[
            same | {"fillcolor": parts.GREY + "30", "layer": "below"},
            parts.upright_line(1, color=parts.GREY, width=1),
        ],
    )


def _trace(rows: list[tuple[int, ComparedCase]]) -> Json:
    """For cases of one verdict."""
    cases = [case for _, case in rows]
    colour = parts.VERDICT_COLOURS.get(cases[0].verdict, parts.GREY)
    spans = list(map(_span, cases))
    return parts.trace(
        cases[0].verdict.replace("_", " "),
        [ratio for _, ratio, _ in spans],
        [y for y, _ in rows],
        mode="markers",
        marker={"color": colour, "size": 8},
        error_x={
            "array": [high - ratio for _, ratio, high in spans],
            "arrayminus": [ratio - low for low, ratio, _ in spans],
            "symmetric": False,
            "width": 0,
            "color": colour,
        },
        hovertext=list(map(_hover, cases)),
        customdata=[case.head.job_id for case in cases],
    )


def _span(case: ComparedCase) -> tuple[float, float, float]:
    ratio = case.ratio or 1
    return case.low or ratio, ratio, case.high or ratio


def _axis(cases: list[ComparedCase], margin: float) -> Json:
    """Even about 1, so that twice as fast looks as large as twice as slow."""
    decades = [2 * log10(margin), 0.01]
    for low, ratio, high in map(_span, cases):
        decades += [abs(log10(ratio)), min(max(log10(high), -log10(low)), log10(_WIDEST))]
    reach = max(decades)
    digits = 2 if reach > log10(1.5) else 3
    return parts.axis(
        "Head over base",
        type="log",
        range=[-1.15 * reach, 1.15 * reach],
        tickvals=[float(f"{10 ** (reach * half / 2):.{digits}g}") for half in range(-2, 3)],
        tickformat=".3~g",
    )


def _label(case: ComparedCase, *, with_device: bool) -> str:
    what = case.kernel if formatting.subject(case) == case.summary else case.metric
    label = parts.shortened(f"{case.head.case}: {what} {case.name}".strip(), 24)
    if case.kind == COMMAND and len(what) > 20:  # the names of one suite's metrics start alike
        label = f"{case.head.case}: \N{HORIZONTAL ELLIPSIS}{what[-20:]}"
    if case.fidelity == "simulated":
        label += " (simulated)"
    return parts.text(label, parts.shortened(case.head.device, 24) if with_device else "")


def _hover(case: ComparedCase) -> str:
    _, what, device, base, head, ratio, interval, _ = report.case_row(case)
    lines = what, device, f"{base} to {head}", f"{ratio} ({interval})"
    return parts.text(*(parts.shortened(line, 60) for line in lines))
