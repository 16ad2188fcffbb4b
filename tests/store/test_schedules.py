import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select

from tests.store.test_files import charged, let_pass
from tests.support import clusters
from tests.support.own_code import command, upload
from tests.support.queue import CARD, CASE
from tests.support.results import hour
from tests.support.webhooks import store_webhook
from ttbench.errors import Conflict, Forbidden, InvalidInput
from ttbench.experiments.tally import Run, Tally
from ttbench.models.filters import ChangeFilter
from ttbench.models.results import Metric
from ttbench.models.schedules import NewSchedule, ScheduleUpdate
from ttbench.models.users import UserChange
from ttbench_store import attempts, bisections, experiments, files, workers
from ttbench_store.database import now
from ttbench_store.jobs import service as jobs
from ttbench_store.results import changes, detection, marks
from ttbench_store.schedules import explanations, firing
from ttbench_store.schedules import service as schedules
from ttbench_store.schedules.service import Limits, Named
from ttbench_store.tables.notifications import DeliveryRow
from ttbench_store.tables.schedules import ScheduleRow, SideRow
from ttbench_store.users import disabling
from ttbench_store.users import service as users
from ttbench_worker.commands.runners import CommandOutcome
from ttbench_worker.measurement import measurement

QUOTA = 2**30
LIMITS = Limits(3600, QUOTA, timedelta(days=30))
sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Nightly:
    """Ann's schedule, with a worker whose figures the test makes up."""

    def __init__(self, queue, chips=()):
        queue.write(users.change, "ann", UserChange(commands=True), "a test")
        self.queue, self.database, self.chips = queue, queue.database, chips
        self.post = chips[0] if chips else queue.add_device(commands=True)
        self.named, self.commits = Named(queue.ann, "nightly"), {}
        store_webhook(self.database, "ann", "http://127.0.0.1/", events=["change.found"])

    def job(self, number, requirements=()):
        self.commits[digest := upload(self.queue, "ann", {"n": b"%d" % number})] = number
        labels = {"commit": f"c{number}", "commit_time": str(hour(number)), "branch": "main"}
        job = command({"files": digest, "requirements": list(requirements)}, labels=labels)
        return job | {"target": {"chips": len(self.chips)}} if self.chips else job

    def claim(self):
        for each in self.chips:  # as their probes would
            self.queue.write(workers.set_condition, each, "ready", None)
        return self.queue.claim(self.post)

    def add(self, job, **settings):
        new = NewSchedule(name="nightly", cron="@yearly", job=job, **settings)
        return schedules.add(self.database, "ann", new, LIMITS)

    def update(self, job=None, **settings):
        wanted = ScheduleUpdate(job=job, **settings)
        return schedules.update(self.database, self.named, wanted, LIMITS)

    def get(self):
        return self.queue.read(schedules.get, self.named)

    def make_due(self, days_ago=0):
        with self.database.write() as session:
            session.scalar(select(ScheduleRow)).next_at = now(session) - timedelta(days_ago, 1)

    def fire(self, _=None):
        return firing.fire_due(self.database, 3600, QUOTA)

    def run(self, *figures, requirements=""):
        """Fire it, and end its job with these metrics."""
        job, queue = firing.run_now(self.database, self.named, LIMITS), self.queue
        claim = self.claim()
        (case,) = queue.read(attempts.next_cases, claim, 0)
        software = {"source": claim.source.files, "requirements": requirements}
        outcome = CommandOutcome(
            verified=True, samples_s=[0.5], metrics=metrics(figures), software=software
        )
        result = measurement(claim, 0, case, outcome, *queue.runner(self.post, claim), {})
        queue.write(attempts.record, claim, result, 0.5, "", "")
        return job.id

    def announce(self):
        """As three APIs would, at once."""
        while detection.catch_up(self.database):
            pass
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: explanations.advance_due(self.database, 3600, QUOTA), range(3)))
        assert not self.queue.read(explanations.due)
        return changes.page(self.database, ChangeFilter(include="all", limit=1000)).items

    def bisect(self, figures):
        """Run every experiment. `figures` is told a side's commit and requirements."""
        while claim := self.claim():
            state = self.queue.write(experiments.resume, claim, self.post.device)
            tally = Tally(state.settings, ["case"], exact=True, focus=state.focus)
            sides = [(self.commits[s.source.files], s.source.requirements) for s in state.sides]
            tally.add({0: [Run(metrics(figures(*side))) for side in sides]}, head_first=False)
            tally.estimate(is_last=True)
            tally.finish()
            self.queue.write(experiments.record, claim, tally, 1, ends=True)
            bisections.advance_due(self.database, 3600, QUOTA)
        return self.announce()

    def notified(self):
        with self.database.read() as session:
            return session.scalars(select(DeliveryRow.text).order_by(DeliveryRow.id)).all()


def metrics(figures):
    usual = {"unit": "cycles", "better": "lower"}
    return [Metric(name=f"m{n}", value=value, **usual) for n, value in enumerate(figures)]


@pytest.fixture
def nightly(queue):
    return Nightly(queue)


def test_each_due_time_fires_once_and_no_job_piles_up_with_several_apis(nightly, queue):
    nightly.add([CASE])
    rng, expected, waiting = random.Random(15), [], None
    with ThreadPoolExecutor(3) as pool:
        for _ in range(20):
            if is_due := rng.random() < 0.8:
                nightly.make_due(days_ago=rng.choice([0, 4000]))  # ten of them were missed
                expected.append("skipped" if waiting else "submitted")
            fired = [job for some in pool.map(nightly.fire, range(3)) for job in some]
            assert len(fired) == (is_due and not waiting)
            waiting = waiting or next(iter(fired), None)
            if waiting and rng.random() < 0.5:
                queue.write(jobs.cancel, waiting, queue.ann)
                waiting = None
    recorded = queue.read(schedules.firings, nightly.named, 100, None).items
    assert [each.outcome for each in reversed(recorded)] == expected
    assert set(expected) == {"skipped", "submitted"}


@sqlite_only
def test_a_pause_drops_what_was_due_and_outlasts_an_update(nightly, queue):
    nightly.add([CASE])
    nightly.make_due()
    queue.write(schedules.pause, nightly.named)
    assert nightly.update(cron="0 2 1 1 *", timezone="Asia/Tokyo").paused
    due = queue.write(schedules.resume, nightly.named).next_at
    assert (f"{due:%m-%d %H:%M}", nightly.fire()) == ("12-31 17:00", [])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda q: q.write(users.change, "ann", UserChange(commands=False), "x"), "may not run"),
        (lambda q: q.write(disabling.disable, "ann", "x"), "ann is disabled"),
        (lambda q: q.add_device(identity="host/cpu"), "no matching device"),
    ],
)
@sqlite_only
def test_a_refusal_is_recorded_and_not_retried(nightly, queue, spoil, reason):
    nightly.add(nightly.job(0))
    queue.age_device(nightly.post, alive_until=1)
    spoil(queue)
    nightly.make_due()
    assert nightly.fire() == []
    last = nightly.get().last_firing
    assert (last.outcome, queue.read(firing.due)) == ("refused", [])
    assert reason in last.reason


def test_pushes_in_any_order_leave_the_newest_commit_running_and_repeats_add_nothing(nightly):
    nightly.add(nightly.job(0))
    seen = {0}
    for number in random.Random(3).choices(range(12), k=20):
        updated = nightly.update(nightly.job(number))
        seen.add(number)
        assert (updated.side.commit, updated.sides) == (f"c{max(seen)}", len(seen))
        assert any("older" in each for each in updated.warnings) == (number < max(seen))
    assert nightly.update(nightly.job(0), force=True).side.number == 1


def test_files_last_90_days_for_a_side_and_for_good_while_it_is_the_one_that_runs(nightly, queue):
    def held():
        listed = nightly.commits.items()
        return {n for digest, n in listed if queue.read(files.has, "ann", {"files": digest})}

    nightly.add(nightly.job(0))
    let_pass(queue, 400)
    assert held() == {0}
    nightly.update(nightly.job(1))
    nightly.job(0)  # uploading them again takes nothing away
    let_pass(queue, 90)
    assert held() == {0, 1}
    let_pass(queue, 1)
    assert held() == {1}
    with queue.database.write() as session:
        for side in session.scalars(select(SideRow)):
            side.kept_until -= timedelta(days=91)
    assert nightly.update(nightly.job(2)).sides == 2
    queue.write(files.delete_all, "ann")
    assert held() == {2} and charged(queue)


@sqlite_only
def test_names_are_each_users_own_and_a_commands_job_is_private(nightly, queue):
    nightly.add(nightly.job(0))
    with pytest.raises(Conflict, match="already has"):
        nightly.add([CASE])
    with pytest.raises(InvalidInput, match=r"^job\.target"):
        nightly.update({"cases": [CASE], "target": {"device": "none"}})
    as_bob, as_admin = (
        Named(queue.bob, "nightly"),
        Named(queue.add_user("root", admin=True), "nightly"),
    )
    assert queue.read(schedules.get, as_bob).user == "ann"
    with pytest.raises(Forbidden):
        queue.read(schedules.spec, as_bob)
    with pytest.raises(Forbidden, match="runs as them"):
        schedules.update(queue.database, as_admin, ScheduleUpdate(job=[CASE]), LIMITS)
    assert queue.write(schedules.pause, as_admin).paused
    schedules.add(
        queue.database, "bob", NewSchedule(name="nightly", cron="@daily", job=[CASE]), LIMITS
    )
    with pytest.raises(Conflict, match="--user"):
        queue.read(schedules.get, as_admin)
    queue.write(schedules.remove, as_bob)
    assert nightly.get().paused


# Changes that explain themselves.


def history(nightly, figures, nights=10, **settings):
    """Commits 0, 3, 6... are fired, and the two after each are pushed in the wrong order."""
    nightly.add(nightly.job(0), **settings)
    fired = []
    for night in range(nights):
        nightly.update(nightly.job(3 * night))
        fired.append(nightly.run(*figures(3 * night, [])))
        for number in (3 * night + 2, 3 * night + 1):
            nightly.update(nightly.job(number))
    return fired


def slower_from(culprit, count=1):
    return lambda commit, _: [110 if commit >= culprit else 100] * count


@sqlite_only
def test_200_metrics_give_one_bisection_and_one_notification(nightly, queue):
    history(nightly, slower_from(16, 200), nights=9)
    found = nightly.announce()
    assert (len(found), nightly.notified()) == (200, [])
    assert {(each.explanation.state, each.explanation.bisection_id) for each in found} == {
        ("running", 1)
    }
    assert {each.explanation.culprit for each in nightly.bisect(slower_from(16, 200))} == {"c16"}
    (text,) = nightly.notified()
    assert "199 more" in text and "Confirmed: c16 made" in text
    assert [side.commit for side in queue.read(bisections.get, 1).sides] == [
        f"c{number}" for number in range(9, 25)
    ]


@pytest.mark.parametrize(
    ("rerun", "state", "culprit"),
    [
        (slower_from(13), "confirmed", "c13"),  # the line puts the step two nights later
        (slower_from(99), "not_reproduced", None),
        (lambda commit, _: [100 - 10 * (commit > 16)], "not_reproduced", None),
    ],
)
@sqlite_only
def test_the_rerun_decides(nightly, rerun, state, culprit):
    history(nightly, slower_from(21))
    nightly.announce()
    (change,) = nightly.bisect(rerun)
    assert (change.explanation.state, change.explanation.culprit) == (state, culprit)
    assert len(nightly.notified()) == 1


@sqlite_only
def test_a_suite_on_every_chip_is_announced_when_it_has_ended_and_rerun_on_one(nightly, queue):
    def suite(night):
        job = nightly.job(night, [f"ttnn==0.{night}"])
        cases = [CASE | {"name": "steady"}, CASE | {"name": "moved"}, CASE | {"name": "moved"}]
        source = {"requirements": job["source"]["requirements"]}
        return {"cases": cases, "target": {"each": True}, "labels": job["labels"], "source": source}

    nightly.add(suite(0))
    description = queue.device(nightly.post).description
    for night in range(8):
        nightly.update(suite(night))
        firing.run_now(queue.database, nightly.named, LIMITS)
        claim = queue.claim(nightly.post)
        for number, case in enumerate(queue.read(attempts.next_cases, claim, 0)):
            if night == 7:
                assert not any(change.explanation for change in nightly.announce())
            time_s = 1.1 if night >= 5 and number else 1.0
            outcome = CommandOutcome(verified=True, samples_s=[time_s], software={"source": "x"})
            case = replace(case, config=case.config | {"count": 4 + number})
            result = measurement(claim, number, case, outcome, "host/cpu", description, {})
            queue.write(attempts.record, claim, result, 0.5, "", "")
    assert [change.explanation.state for change in nightly.announce()] == ["running"] * 2
    state = queue.write(experiments.resume, queue.claim(nightly.post), "host/cpu")
    assert sorted(state.settings.metrics) == ["moved #2: time", "moved: time"]


@sqlite_only
def test_a_change_on_several_chips_is_bisected_on_their_class_of_mesh(queue, tmp_path):
    nightly = Nightly(queue, queue.add_machine(clusters.p150(tmp_path, 2), commands=True))
    history(nightly, slower_from(16))
    other = replace(CARD, card="p150")  # whose meshes a new job would prefer, by their names
    queue.add_machine(clusters.p150(tmp_path, 2), "aaa", other, commands=True)
    nightly.announce()
    (change,) = nightly.bisect(slower_from(16))
    assert (change.explanation.state, change.explanation.culprit) == ("confirmed", "c16")
    assert queue.read(bisections.get, 1).device_class == "blackhole/p150a/1x2"


def test_a_release_is_blamed_and_not_the_commit_of_the_same_night(nightly):
    nightly.add(nightly.job(0, ["Fast_Lib[gpu]"]))
    for night in range(10):
        nightly.update(nightly.job(night, ["Fast_Lib[gpu]"]))
        version = 1 + (night >= 5)
        nightly.run(90 + 10 * version, requirements=f"dep==3 fast-lib=={version}")
    nightly.announce()
    (change,) = nightly.bisect(lambda _, wanted: [90 + 10 * int(wanted[0].partition("==")[2])])
    assert change.explanation.culprit == "Fast_Lib[gpu]==2"


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda n: n.update(explain=False), "turned explanations off"),
        (lambda n: n.queue.write(files.delete_all, "ann"), "no longer holds"),
        (lambda n: n.queue.write(users.change, "ann", UserChange(commands=False), "x"), "may not"),
    ],
)
@sqlite_only
def test_what_cannot_be_tried_is_announced_at_once_with_the_reason(nightly, spoil, reason):
    history(nightly, slower_from(16))
    spoil(nightly)
    (change,) = nightly.announce()
    assert change.explanation.state == "not_tried"
    (text,) = nightly.notified()
    assert reason in change.explanation.summary and reason in text


@sqlite_only
def test_a_step_with_the_same_job_is_not_rerun_and_a_late_metric_is_no_news(nightly):
    nightly.add({**nightly.job(0), "labels": {}})
    for night in range(8):
        nightly.run(100 + 10 * (night >= 5), *[100 + 10 * (night >= 5)] * (night != 7))
    (change,) = nightly.announce()
    assert "nothing in the schedule's job differs" in change.explanation.summary
    nightly.run(110, 110)
    assert [each.explanation for each in nightly.announce()] == [change.explanation] * 2
    assert len(nightly.notified()) == 1


@sqlite_only
def test_an_expected_change_is_no_news_and_one_with_no_schedule_is_only_announced(nightly, queue):
    fired = history(nightly, lambda commit, _: [100 + 10 * (commit // 18)], nights=18)
    queue.write(marks.mark_job, fired[6], queue.ann, "meant")
    queue.write(schedules.remove, nightly.named)
    assert [each.explanation for each in nightly.announce()] == [None, None]
    (text,) = nightly.notified()
    assert text.endswith("m0 got worse (+9.1%) on main. It shows from commit c36.")
