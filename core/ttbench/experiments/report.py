"""What an experiment found, in plain sentences and rows.

Everything but `markdown` returns plain text that holds users' names, for the caller to escape.
"""

import math

from ttbench.history.report import bullets, escape, markdown_table, quantity, short_commit
from ttbench.models.experiments import Experiment, PairedMetric
from ttbench.models.history import Verdict

HEADERS = ("metric", "base", "head", "change", "interval", "verdict")
SIMULATED = "These figures are simulated, and say nothing of time on a real chip."

# The worst first.
_VERDICTS: dict[Verdict | None, str] = {
    "broken": "broken",
    "slower": "slower",
    "failing": "failing",
    "too_noisy": "too noisy",
    None: "undecided",
    "changed": "changed",
    "fixed": "fixed",
    "faster": "faster",
    "same": "same",
}
_SHOWN_ERRORS = 10


def sides(experiment: Experiment) -> tuple[str, str]:
    """The names of base and head, with commits shortened."""
    base, head = (short_commit(side.name) for side in (experiment.base, experiment.head))
    return (base, head) if base != head else (f"{base} (base)", f"{head} (head)")


def headline(experiment: Experiment) -> str:
    """One sentence, such as `fix is slower than main: time +5.1% (+4.2% to +6.0%).`"""
    base, head = sides(experiment)
    if experiment.verdict is None:
        return _unfinished(experiment)
    deciding = [m for m in worst_first(experiment) if m.gates and m.verdict == experiment.verdict]
    start = {
        "broken": f"{head} fails where {base} works",
        "slower": f"{head} is slower than {base}",
        "failing": f"Both {base} and {head} fail",
        "too_noisy": f"It is too noisy to tell {head} from {base}",
        "fixed": f"{head} works where {base} fails",
        "faster": f"{head} is faster than {base}",
    }.get(experiment.verdict, f"{head} is the same as {base}{_within(experiment)}")
    if experiment.verdict == "failing" and not any("head: " in (m.error or "") for m in deciding):
        start = f"{base} fails now and then, so {head} cannot be judged"
    if experiment.focus and experiment.verdict == "same":
        start = f"{head} is on the side of {base}"
    if not deciding:
        return f"{start}."
    more = len(deciding) - 1
    others = f", and {_count(more, 'more metric')}" if more else ""
    return f"{start}: {describe(deciding[0], experiment)}{others}."


def _within(experiment: Experiment) -> str:
    return f", to within {100 * experiment.threshold:g}%" if experiment.threshold else ""


def _unfinished(experiment: Experiment) -> str:
    base, head = sides(experiment)
    subject, rounds = f"The experiment on {head} against {base}", _count(experiment.rounds, "round")
    if experiment.state == "failed":
        cause = (experiment.job.error or "").partition("\n")[0][:300].rstrip(".")
        return f"{subject} failed: {cause}."
    if experiment.state == "cancelled":
        return f"{subject} was cancelled after {rounds}, with no verdict."
    return f"{subject} is {experiment.state}, after {rounds}."


def describe(metric: PairedMetric, experiment: Experiment) -> str:
    """Such as `time +5.1% (+4.2% to +6.0%)`."""
    if metric.error:
        cause = metric.error.partition("\n")[0][:200].rstrip(".")
        return f"{metric.name} ({cause})"
    if metric.ratio is None:
        old, new = (quantity(value, metric.unit) for value in (metric.base, metric.head))
        return metric.name if metric.base is None else f"{metric.name} from {old} to {new}"
    bounds = interval(metric, experiment)
    if is_simulated(experiment):
        bounds = "simulated" if bounds == "exact" else f"{bounds}, simulated"
    return f"{metric.name} {percent(metric.ratio)} ({bounds})"


def is_simulated(experiment: Experiment) -> bool:
    return experiment.fidelity == "simulated"


def percent(ratio: float | None) -> str:
    """A ratio as a change, with a second decimal where one would hide it."""
    if ratio is None:
        return "-"
    return f"{ratio - 1:+,.{2 if 0 < abs(ratio - 1) < 0.01 else 1}%}"


def interval(metric: PairedMetric, experiment: Experiment) -> str:
    if metric.ratio is None or metric.error:
        return "-"
    if is_simulated(experiment) and metric.low == metric.high == metric.ratio:
        return "exact"
    if metric.low is None or metric.high is None:
        return "too few rounds"
    return f"{percent(metric.low)} to {percent(metric.high)}"


def verdict(metric: PairedMetric) -> str:
    """In words. A metric that does not count in the whole verdict is advisory."""
    return _VERDICTS[metric.verdict] + " (advisory)" * (not metric.gates)


def worst_first(experiment: Experiment) -> list[PairedMetric]:
    """Those that count come before the advisory ones."""
    severity = list(_VERDICTS)

    def rank(metric: PairedMetric) -> tuple[bool, int, float]:
        worse = _worsening(metric, metric.ratio or 1)
        size = abs(math.log(worse)) if metric.verdict == "faster" else worse
        return not metric.gates, severity.index(metric.verdict), -size

    return sorted(experiment.metrics, key=rank)


def _worsening(metric: PairedMetric, ratio: float) -> float:
    return 1 / ratio if metric.better == "higher" else ratio


def rows(experiment: Experiment) -> list[list[str]]:
    """Under `HEADERS`, the worst first."""
    return [
        [
            metric.name,
            quantity(metric.base, metric.unit),
            quantity(metric.head, metric.unit),
            "-" if metric.error else percent(metric.ratio),
            interval(metric, experiment),
            verdict(metric),
        ]
        for metric in worst_first(experiment)
    ]


def method(experiment: Experiment) -> str:
    """How it was measured."""
    job = experiment.job
    where = f" on {', '.join(job.held) or job.device}" if job.device else ""
    ran = f"{_count(experiment.rounds, 'round')} in {experiment.spent_s:,.1f} s{where}"
    threshold = f"The threshold is {100 * experiment.threshold:g}%"
    if is_simulated(experiment):
        return f"{ran}. {threshold}. {SIMULATED}"
    sure = f"{100 * experiment.confidence:g}% confidence"
    return f"{ran}. {threshold}, and the intervals hold together at {sure}."


def advice(experiment: Experiment) -> list[str]:
    """What the metrics that are too noisy still rule out, and what would settle them."""
    noisy = [m for m in experiment.metrics if m.gates and m.verdict == "too_noisy"]
    if not noisy:
        return []
    is_out_of_rounds = experiment.rounds >= experiment.max_rounds
    flag = "--max-rounds" if is_out_of_rounds else "--max-time"
    bounds = [(m, m.low if m.better == "higher" else m.high) for m in noisy]
    known = [(m, bound) for m, bound in bounds if bound is not None]
    if len(known) < len(bounds):
        return [f"There were too few rounds to rule anything out. Raise {flag}."]
    metric, bound = max(known, key=lambda pair: _worsening(*pair))
    if _worsening(metric, bound) <= 1:
        ruled_out = "It does rule out any slowdown."
    else:
        ruled_out = f"It does rule out a change worse than {percent(bound)} in {metric.name}"
        ruled_out += ", which is the least certain." if len(noisy) > 1 else "."
    fewer = ", name fewer metrics with --metric" * (sum(m.gates for m in experiment.metrics) > 1)
    rule = "Four times the rounds about halve an interval"
    return [ruled_out, f"{rule}: raise {flag}{fewer}, or accept a larger --threshold."]


def errors(experiment: Experiment) -> list[str]:
    """Each distinct failure once, with the first metric that it took away."""
    found: dict[str, str] = {}
    for metric in worst_first(experiment):
        if metric.error:
            found.setdefault(metric.error, metric.name)
    return [f"{name}: {error}" for error, name in found.items()][:_SHOWN_ERRORS]


def remarks(experiment: Experiment) -> list[str]:
    """All that goes with the table: failures, notes and advice."""
    return [*errors(experiment), *experiment.notes, *advice(experiment)]


def markdown(experiment: Experiment) -> str:
    blocks = [f"**{escape(headline(experiment))}**"]
    if experiment.metrics:
        blocks += markdown_table(HEADERS, [[cell[:200] for cell in r] for r in rows(experiment)])
    if lines := remarks(experiment):
        blocks.append(bullets(lines))
    if experiment.rounds:
        blocks.append(escape(f"Experiment {experiment.id}: {method(experiment)}"))
    return "\n\n".join(blocks)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
