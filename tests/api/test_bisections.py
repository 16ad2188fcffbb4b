"""Bisections in the store and over HTTP. The tests record the rounds, as a worker would."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from tests.support import clusters
from tests.support.commands import command
from tests.support.ops import case, tensor
from tests.support.queue import CARD, CASE, Queue
from ttbench import Client
from ttbench.errors import Forbidden, InvalidInput, LimitReached, NotFound, TooLarge
from ttbench.experiments.tally import Run, Tally
from ttbench.models.results import Metric
from ttbench.submission.bisections import plan_bisection
from ttbench_store import bisections, experiments, workers
from ttbench_store.devices import service as devices
from ttbench_store.tables.bisections import BisectionRow
from ttbench_store.tables.users import UserRow
from ttbench_store.users import disabling

JOBS = [{"cases": [CASE], "labels": {"side": f"v{number}"}} for number in range(8)]


class Lab(Queue):
    """One device, on which `v5` and later are slower."""

    def __init__(self, database):
        super().__init__(database)
        self.cpu, self.ann = self.add_device(), self.add_user("ann")

    def create(self, jobs=JOBS, quota=None, **settings):
        plan = plan_bisection({"jobs": jobs, **settings}, self.read(devices.all_devices))
        return self.write(bisections.create, "ann", plan, None, quota).id

    def get(self, bisection_id):
        return self.read(bisections.get, bisection_id)

    def advance(self):
        return bisections.advance_due(self.database, 3600, None)

    def measure(self, worker=None):
        worker = worker or self.cpu
        claim = self.claim(worker)
        state = self.write(experiments.resume, claim, worker.device)
        tally = Tally(state.settings, ["case"], exact=True, focus=state.focus)
        costs = [1.1 if side.name >= "v5" else 1 for side in state.sides]
        runs = (Run([Metric(name="time", value=c, unit="s", better="lower")]) for c in costs)
        tally.add({0: tuple(runs)}, head_first=False)
        self.write(experiments.record, claim, tally, 1, ends=tally.review())

    def set_all(self, table, **values):
        with self.database.write() as session:
            session.execute(update(table).values(values))


@pytest.fixture
def lab(database):
    return Lab(database)


def test_many_apis_advance_it_once_and_it_keeps_to_its_class_of_device(lab):
    started = lab.create()
    assert lab.get(started).state == "queued" and not lab.advance()
    lab.add_device("host/card", CARD)  # which a new job would prefer
    with ThreadPoolExecutor(4) as apis:
        while not lab.get(started).ended:
            lab.measure()
            queued = [job for jobs in apis.map(Lab.advance, [lab] * 4) for job in jobs]
            assert len(queued) == (not lab.get(started).ended)
    found = lab.get(started)
    assert (found.state, found.culprit, len(found.experiments)) == ("succeeded", "v5", 5)
    assert {each.job.device_class for each in found.experiments} == {found.device_class}


@pytest.mark.parametrize(
    "work",
    [
        {"target": {"chips": 2}},
        {"kind": "op", "cases": [case("clone", tensor(32, 64, shard_dim=1), mesh=[1, 2])]},
    ],
    ids=["asked for", "needed by the cases"],
)
def test_every_experiment_takes_the_sides_chips(lab, tmp_path, work):
    pair = lab.add_machine(clusters.p150(tmp_path, 2))
    sides = [job | work for job in JOBS]
    sides[3] |= {"timeout_s": 99}  # so that it is checked apart from the ends
    started = lab.create(sides)
    while not lab.get(started).ended:
        lab.measure(pair[0])
        for each in pair:
            lab.write(workers.set_condition, each, "ready", None)
        lab.advance()
    found = lab.get(started)
    assert (found.state, found.error, found.culprit) == ("succeeded", None, "v5")
    assert [each.job.members for each in found.experiments] == [["lab/0", "lab/1"]] * 5


def test_a_full_queue_makes_it_wait(lab):
    started = lab.create()
    lab.measure()
    lab.set_all(UserRow, max_queued=1)
    other = lab.submit()
    assert not lab.advance() and "the limit of 1" in lab.get(started).waiting
    assert not lab.read(bisections.due) and lab.job(other).state == "queued"
    lab.finish(lab.cpu, lab.claim(lab.cpu))
    lab.set_all(BisectionRow, retry_at=None)
    assert lab.advance() and lab.get(started).state == "running"


def test_a_disabled_user_ends_it_during_an_experiment_or_between_two(lab):
    lab.add_user("root", admin=True)
    between, during = lab.create(), lab.create()
    lab.measure()
    lab.write(disabling.disable, "ann", "root")
    assert not lab.advance() and lab.get(during).state == "cancelled"
    assert lab.get(between).error == "its next experiment was refused: ann is disabled"


def test_a_spent_budget_leaves_suspects(lab):
    started = lab.create(budget_s=1e-9)
    lab.measure()
    assert not lab.advance()
    found = lab.get(started)
    assert (found.state, found.culprit, len(found.suspects)) == ("succeeded", None, 7)
    assert found.summary.endswith("the search stopped, as its budget of 1e-09 s is spent.")


def test_ends_that_cannot_be_compared_fail_it_with_the_reason(lab):
    started = lab.create()
    for _ in range(2):
        assert not lab.get(started).ended
        lab.write(experiments.fail, lab.claim(lab.cpu), "the chip did not pass its probe")
        lab.advance()
    found = lab.get(started)
    assert (found.state, found.culprit, found.suspects) == ("failed", None, [])
    assert found.error == "experiment 2 failed: the chip did not pass its probe"


def test_answers_to_another_versions_questions_are_not_used(lab):
    started = lab.create()
    lab.measure()
    lab.set_all(BisectionRow, steps=[lab.get(started).steps[0].model_dump() | {"head": 3}])
    assert not lab.advance() and "another version" in lab.get(started).error


def test_its_sides_count_against_the_quota(lab):
    lab.create(JOBS[:2], quota=20_000)
    many = [{"cases": [CASE], "labels": {"side": str(number)}} for number in range(1000)]
    with pytest.raises(LimitReached, match="quota"):
        lab.create(many, quota=20_000)


def test_it_is_checked_submitted_once_listed_and_cancelled(service):
    Queue(service.database).add_device(commands=True)
    client, bob = service.client, Client(service.url, service.add_user("bob"))
    missing = command("true", source={"files": "0" * 64})
    for jobs, error in [
        (JOBS[:1], "jobs: .*2"),
        (JOBS * 126, "jobs: .*1,?000"),
        ([JOBS[0], {"cases": [{"pattern": "NONSENSE"}]}, JOBS[1]], r"jobs\[1\].cases\[0\]"),
        ([JOBS[0], command("true"), JOBS[1]], r"jobs\[1\].kind"),
        ([JOBS[0], {"cases": []}, JOBS[1]], r"jobs\[1\].cases"),
        ([command("true"), missing, command("true")], r"jobs\[1\].source.files"),
    ]:
        with pytest.raises(InvalidInput, match=error):
            client.submit_bisection(jobs)
    with pytest.raises(Forbidden):
        bob.submit_bisection([command("true")] * 2)
    with pytest.raises(TooLarge):
        client.submit_bisection([command("x" * 9000)] * 1000)
    with pytest.raises(NotFound):
        client.bisection(1, wait=1)
    assert not list(client.jobs())

    started = bob.submit_bisection(JOBS, idempotency_key="once")
    assert bob.submit_bisection(JOBS, idempotency_key="once").id == started.id
    with pytest.raises(InvalidInput, match="another body"):
        bob.submit_bisection(JOBS[1:], idempotency_key="once")
    assert client.bisection(started.id, wait=0.05).state == "queued"
    cancelled = client.cancel_bisection(started.id)
    assert cancelled.state == cancelled.experiments[0].state == "cancelled"
    assert cancelled.summary == "It stopped, as it was cancelled."

    second = client.submit_bisection(JOBS)
    client.cancel(second.experiments[0].id)
    assert client.bisection(second.id, wait=60).state == "cancelled"
    assert [each.id for each in client.bisections(limit=5)] == [second.id, started.id]
    assert [each.id for each in client.bisections(user="bob")] == [started.id]
