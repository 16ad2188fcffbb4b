"""Comparing two sides: finding their runs, and the history that gives the noise."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import func, select

from ttbench.analysis import HISTORY_RUNS
from ttbench.errors import Conflict, InvalidInput, NotFound
from ttbench.history.comparison import count_cases, judge
from ttbench.history.lines import SOURCE, STALE, is_main, user_of
from ttbench.history.pairing import Pair, Pairing, is_trusted, one_per_case, pair, stand_in_rank
from ttbench.history.runs import Run, RunId
from ttbench.models.filters import CompareQuery
from ttbench.models.history import Comparison
from ttbench_store.database import Session, is_sqlite
from ttbench_store.results import labels
from ttbench_store.results.queries import FIRST_KINDS, family
from ttbench_store.results.runs import (
    Before,
    last_verified,
    lines_of,
    runs_by_id,
    runs_where,
    values_before,
)
from ttbench_store.results.sql import among
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.results import MetricRow, ResultRow

_PREVIOUS = "previous"
_ENOUGH_HISTORY = 8  # with fewer runs, a case borrows other chips', and then another line's
# A large suite learns its noise from its many cases, so it reads fewer runs of each.
_HISTORY_FIGURES, _SHORTEST_HISTORY = 50_000, 20
# These queries take a few steps along an index for each case. Left to its estimates, PostgreSQL
# compiles them for longer than they run, and reads whole lines or all of a label's results.
# With a million results, comparing two jobs then took 2.1 s rather than 1.2 s, and a job with a
# branch's label 11 s rather than 4 s.
_MISJUDGED = ("jit", "enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin")
_MAX_NOTES = 5  # of one sort


def compare(session: Session, query: CompareQuery) -> Comparison:
    if query.base == query.head == _PREVIOUS:
        raise InvalidInput("only one side can be `previous`", field="head")
    if not is_sqlite(session):
        session.execute(select(*(func.set_config(name, "off", True) for name in _MISJUDGED)))
    sides = _Sides(session, query)
    pairing = sides.pair()
    return judge(query, pairing, _histories(session, pairing.pairs), sides.notes)


class _Sides:
    """Finds the runs that a query's two sides stand for, and notes what a reader should know."""

    def __init__(self, session: Session, query: CompareQuery) -> None:
        self._session, self._query = session, query
        self.notes: list[str] = []

    def pair(self) -> Pairing:
        query = self._query
        if query.base == _PREVIOUS:
            return self._with_previous(self._runs(query.head, "head"))
        if query.head == _PREVIOUS:
            found = self._with_previous(self._runs(query.base, "base"))
            swapped = [(run, previous) for previous, run in found.pairs]
            return Pairing(swapped, found.head_only, found.base_only)
        head = self._runs(query.head, "head")
        if query.base.isdigit():
            found = pair(self._runs(query.base, "base"), head, across=query.across)
            self._note(
                f"Base is of [{old.line_key}], and head of [{new.line_key}]"
                for old, new in found.pairs
                if old.line_key.origin != new.line_key.origin
            )
            return found
        return self._with_label(query.base.removeprefix("label:"), head)

    def _runs(self, side: str, field: str) -> list[Run]:
        if side.isdigit():
            return self._readable(self._of_job(int(side), field))
        label = side.removeprefix("label:")
        runs, stale = labels.newest_on_each_chip(self._session, label)
        if stale:
            self.notes.append(
                f"Left out, as their last run with {label} is over {STALE.days} days older than "
                f"the newest: {', '.join(stale)}."
            )
        if not runs:
            self.notes.append(labels.why_none(self._session, label))
        if not self._query.include and any(run.is_command for run in runs):
            self.notes.append(f"Commands with {label} are left out: ask with `include=all`.")
            runs = [run for run in runs if not run.is_command]
        origins = {run.line_key.origin for run in runs}
        if len(users := sorted(user_of(each) for each in origins if each.startswith(SOURCE))) > 1:
            self.notes.append(f"Several users ran their source with {label}: {', '.join(users)}.")
        return sorted(self._readable(runs), key=_in_a_table)

    def _of_job(self, job_id: int, field: str) -> list[Run]:
        state = self._session.scalar(select(JobRow.state).where(JobRow.id == job_id))
        if state is None:
            raise NotFound(f"there is no job {job_id}", field=field)
        if state in ("queued", "running"):
            raise Conflict(f"job {job_id} is {state}; compare it once it has ended", field=field)
        runs = runs_where(self._session, ResultRow.job_id.in_(family(job_id)))
        if retracted := len({run.result_id for run in runs if run.retracted}):
            self.notes.append(f"Left out as retracted: {count_cases(retracted)} of job {job_id}.")
        elif not runs:
            self.notes.append(f"Job {job_id} has no results: it ended as {state}.")
        kept = (run for run in runs if not run.retracted)
        return sorted(kept, key=lambda run: (run.job_id, run.case, run.number))

    def _readable(self, runs: list[Run]) -> list[Run]:
        """The first client can compare Spatter and op jobs, and knows only their own figures."""
        if self._query.include:
            return runs
        return [
            r for r in runs if r.series.startswith("s1-") or r.subject["kind"] not in FIRST_KINDS
        ]

    def _with_label(self, label: str, head: Sequence[Run]) -> Pairing:
        base = labels.as_base(self._session, label, head)
        if not (base.partners or base.others):
            self.notes.append(labels.why_none(self._session, label))
        lacking = [run for run in head if run.id not in base.partners]
        others = self._readable(base.others)
        if not (self._query.include or any(run.is_command for run in head)):
            others = [run for run in others if not run.is_command]
        rest = pair(others, lacking, across=self._query.across)
        partners = base.partners | {run.id: partner for partner, run in rest.pairs}
        pairs = [(partners[run.id], run) for run in head if run.id in partners]
        self._note(
            f"The newest run with {label} failed, so base is its last good run, {_where(old)}"
            for old, new in pairs
            if new.id in base.past_a_failure
        )
        self._note(
            f"No good run with {label} has head's origin and runtime, so base is of {old.line_key}"
            for old, new in pairs
            if old.line_key[1:] != new.line_key[1:]
        )
        paired = {old.series for old, _ in pairs}
        # A case's metrics are those of the result that is its base, not all that it ever had.
        cases = {old.named_case for old, _ in pairs}
        spare = [
            run
            for run in rest.base_only
            if run.series not in paired and not (run.number and run.named_case in cases)
        ]
        return Pairing(pairs, [*self._lost_metrics(pairs), *one_per_case(spare)], rest.head_only)

    def _lost_metrics(self, pairs: Sequence[Pair]) -> list[Run]:
        """The named metrics of base's results that their good partners lack."""
        chips = defaultdict(set)
        for old, new in pairs:
            if not new.number and new.verified:
                chips[old.result_id].add(new.device)
        paired = {(old.series, new.device) for old, new in pairs}
        named = among(self._session, ResultRow.id, chips) & (MetricRow.number > 0)
        lost = [
            run
            for run in (runs_where(self._session, named) if chips else [])
            if any((run.series, chip) not in paired for chip in chips[run.result_id])
        ]
        return one_per_case(sorted(self._readable(lost), key=_in_a_table))

    def _with_previous(self, runs: Sequence[Run]) -> Pairing:
        """Each run with the last verified result of its own line, or of the best stand-in."""
        session = self._session
        found = _first_found(session, {run.id: [Before.commit(run)] for run in runs if run.line})
        found |= _first_found(session, _stand_ins(session, [r for r in runs if r.id not in found]))
        earlier = runs_by_id(session, [(number, series) for (_, series), number in found.items()])
        pairs = [(earlier[found[run.id], run.series], run) for run in runs if run.id in found]
        pairs = _with_own_copies(session, pairs)
        self._note(_previous_note(old, new) for old, new in pairs)
        self._note(
            f"`previous` ran {age.days} days earlier, so its line may have moved since"
            for old, new in pairs
            if (age := new.created_at - old.created_at) > STALE
        )
        return Pairing(pairs, self._lost_metrics(pairs), [r for r in runs if r.id not in found])

    def _note(self, of_each_case: Iterator[str]) -> None:
        for text, count in Counter(of_each_case).most_common(_MAX_NOTES):
            self.notes.append(f"{text} ({count_cases(count)}).")


def _in_a_table(run: Run) -> tuple[object, ...]:
    """A command's metrics stay together, in the order that it gave them."""
    command = (run.subject["name"], run.number) if run.is_command else ("", 0)
    return run.case, command, run.series, run.device


def _where(run: Run) -> str:
    return "an imported one" if run.job_id is None else f"in job {run.job_id}"


def _previous_note(previous: Run, run: Run) -> str:
    found, own = previous.line_key, run.line_key
    which = "the main branch" if is_main(found.branch) else "another line"
    if run.dirty:
        return (
            "A run with uncommitted changes is in no line, so `previous` is the last verified "
            f"result of {which}: {found}"
        )
    if found == own:
        return f"`previous` is the last verified result of the same line: {own}"
    return (
        f"The line [{own}] has no earlier verified result, so `previous` is from {which}: {found}"
    )


def _first_found(session: Session, choices: dict[RunId, list[Before]]) -> dict[RunId, int]:
    """For each run, the last verified result of the first of its choices that has one."""
    found: dict[RunId, int] = {}
    for turn in range(max(map(len, choices.values()), default=0)):
        asks = {k: each[turn] for k, each in choices.items() if k not in found and turn < len(each)}
        if asks:
            answers = zip(asks, last_verified(session, list(asks.values())), strict=True)
            found |= {key: number for key, number in answers if number is not None}
    return found


def _stand_ins(session: Session, runs: Sequence[Run]) -> dict[RunId, list[Before]]:
    """Where to look, best first, for runs that have no earlier commit in their own line.

    The main branch comes before an earlier run of the same commit, or a rerun would always pass.
    """
    lines = lines_of(session, {run.series for run in runs})

    def choices(run: Run) -> list[Before]:
        ranks = {each: stand_in_rank(each.key, run.line_key) for each in lines[run.series]}
        others = [each for each in ranks if each.id != run.line]
        others.sort(key=lambda each: (ranks[each], each.last_at), reverse=True)
        ids = [each.id for each in others]
        if run.commit and run.line:
            is_trusted_main = [all(ranks[each][:2]) for each in others]
            ids.insert(0 if is_main(run.line_key.branch) else sum(is_trusted_main), run.line)
        return [Before.run(run, line) for line in ids]

    return {run.id: choices(run) for run in runs}


def _with_own_copies(session: Session, pairs: list[Pair]) -> list[Pair]:
    """Where a suite holds a case twice, give each copy its like in the earlier job."""
    uses = Counter((old.id, new.device) for old, new in pairs)
    groups = defaultdict(list)
    for old, new in pairs:
        if uses[old.id, new.device] > 1 and old.job_id is not None:
            groups[old.job_id, old.series, new.device].append(new)
    copies: dict[tuple[int, str], list[Run]] = defaultdict(list)
    for job_id in {job_id for job_id, _, _ in groups}:
        for run in runs_where(session, (ResultRow.job_id == job_id) & ResultRow.verified):
            if run.line:
                copies[job_id, run.series].append(run)
    likes = {
        new.id: old
        for (job_id, series, _), heads in groups.items()
        for old, new in pair(sorted(copies[job_id, series], key=lambda r: r.case), heads).pairs
    }
    return [(likes.get(new.id, old), new) for old, new in pairs]


def _histories(session: Session, pairs: Sequence[Pair]) -> list[list[float]]:
    """For each pair, the values of the earlier runs that show its noise best."""
    noisy = [n for n, (_, head) in enumerate(pairs) if head.subject["fidelity"] == "measured"]
    count = min(max(_HISTORY_FIGURES // max(len(noisy), 1), _SHORTEST_HISTORY), HISTORY_RUNS)
    found: dict[int, list[float]] = defaultdict(list)

    def read(lines: dict[int, str]) -> None:
        for one_chip in (True, False):
            asks = {
                n: Before.run(head, line)
                for n, line in lines.items()
                for base, head in [pairs[n]]
                if len(found[n]) < _ENOUGH_HISTORY and (base.device == head.device or not one_chip)
            }
            if not asks:
                continue
            answers = values_before(session, list(asks.values()), count, on_its_chip=one_chip)
            for n, values in zip(asks, answers, strict=True):
                found[n] = max(found[n], values, key=len)

    read({n: _own_line(*pairs[n]) for n in noisy})
    short = {n: pairs[n][1] for n in noisy if len(found[n]) < _ENOUGH_HISTORY}
    lines = lines_of(session, {head.series for head in short.values()})
    longest = {}
    for n, head in short.items():
        trusted = [line for line in lines[head.series] if is_trusted(line.key, head.line_key)]
        if trusted:  # a dirty run's series may have no line at all
            longest[n] = max(trusted, key=lambda line: line.revision).id
    read({n: line for n, line in longest.items() if line != _own_line(*pairs[n])})
    return [found[n] for n in range(len(pairs))]


def _own_line(base: Run, head: Run) -> str:
    """Base's line, as head's may be a new branch. Across series it is on another scale."""
    return (base.line if base.series == head.series else None) or head.line or ""
