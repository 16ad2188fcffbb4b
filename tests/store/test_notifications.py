"""Who hears of what, and how the outbox is shared between APIs. Nothing here is sent."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import update

from tests.support.queue import CASE
from tests.support.webhooks import store_webhook
from ttbench.errors import Conflict
from ttbench.submission.experiments import plan_experiment
from ttbench_store import workers
from ttbench_store.database import now
from ttbench_store.jobs import lifecycle
from ttbench_store.jobs import service as jobs
from ttbench_store.notifications import outbox, webhooks
from ttbench_store.notifications.outbox import Outcome
from ttbench_store.tables.experiments import ExperimentRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.notifications import DeliveryRow, WebhookRow
from ttbench_store.users import disabling
from ttbench_store.users import service as users

REFUSED = Outcome(status=500, error="the receiver answered 500")
TAKEN = Outcome(status=200)


def hook(queue, user="ann", **settings):
    return store_webhook(queue.database, user, "https://receiver.invalid/x", **settings)


def log(queue, webhook):
    owner = queue.read(users.get, webhook.user)
    return queue.read(webhooks.deliveries, owner, webhook.id, 1000).items[::-1]


def texts(queue, webhook):
    return [each.text for each in log(queue, webhook)]


def emit(queue, text="x", user=None, **about):
    queue.write(outbox.emit, "change.found", text=text, data={}, path="/", user=user, **about)


def set_back(queue, column, ago=timedelta(seconds=1)):
    with queue.database.write() as session:
        changed = update(column.class_).where(column.is_not(None))
        session.execute(changed.values({column: now(session) - ago}))


def test_only_its_owner_hears_of_a_job_and_once_of_a_parent(queue):
    own, others, picky = hook(queue), hook(queue, "bob"), hook(queue, only_problems=True)
    first, second = queue.add_device("a/cpu"), queue.add_device("b/cpu")
    parent = queue.submit(target={"each": True})
    for device in (first, second):
        assert not log(queue, own)
        queue.finish(device, queue.claim(device))
    wrong = queue.submit(labels={"commit": "abc"})
    queue.record(first, queue.claim(first), verified=False)
    cancelled = queue.submit(target={"each": True})
    for _ in range(2):
        queue.write(jobs.cancel, cancelled, queue.ann)

    heard = [(each.data["id"], each.data["state"]) for each in log(queue, own)]
    assert heard == [(parent, "succeeded"), (wrong, "failed"), (cancelled, "cancelled")]
    (problem,) = log(queue, picky)
    assert problem.text.startswith(f"Job {wrong} (spatter) failed: ")
    assert (problem.path, problem.data["labels"]) == (f"/jobs/{wrong}", {"commit": "abc"})
    assert not log(queue, others)


def test_an_experiment_names_its_worst_metric_and_is_silent_inside_a_bisection(queue):
    webhook, device = hook(queue, only_problems=True), queue.add_device()
    body = {side: {"cases": [CASE], "labels": {"side": side}} for side in ("base", "head")}
    metrics = [
        {"name": "load", "verdict": "faster", "ratio": 0.5, "low": 0.4, "high": 0.6},
        {"name": "step", "verdict": "slower", "ratio": 1.05, "low": 1.04, "high": 1.06},
        {"name": "wall_time", "verdict": "slower", "ratio": 2, "gates": False},
    ]
    for bisection_id in (None, 1):
        plan = plan_experiment(json.dumps(body).encode(), [queue.device(device)])
        job_id = queue.write(jobs.submit, "ann", plan).id
        with queue.database.write() as session:
            row = session.get_one(ExperimentRow, job_id)
            row.verdict, row.metrics, row.bisection_id = "slower", metrics, bisection_id
            lifecycle.end(session, session.get_one(JobRow, job_id), now(session), "succeeded")
    assert texts(queue, webhook) == [
        "Experiment 1, head against base: slower (step +5.0%, between +4.0% and +6.0%)"
    ]


def test_each_quarantine_is_told_once_to_admins_and_those_who_ask(queue):
    queue.add_user("root", admin=True)
    told = hook(queue, "root"), hook(queue, "bob", events=["device.quarantined"])
    untold, device = hook(queue), queue.add_device()
    for condition, reason in [
        ("suspect", "a timeout"),
        ("quarantined", "hung\nits output"),
        ("quarantined", "a reset did not help"),
        ("ready", None),
        ("quarantined", "hung again"),
    ]:
        queue.write(workers.set_condition, device, condition, reason)
    expected = ["host/cpu is quarantined: hung", "host/cpu is quarantined: hung again"]
    assert [texts(queue, each) for each in told] == [expected, expected]
    assert not log(queue, untold)


def test_changes_reach_their_audience_on_the_branches_that_it_chose(queue):
    every, main, dev = hook(queue), hook(queue, branches=["main"]), hook(queue, branches=["dev"])
    for branch in (None, "master", "team/repo/refs/heads/main", "refs/heads/dev", "domain"):
        emit(queue, str(branch), branch=branch)
    emit(queue, "bob's", user="bob", branch="main")
    assert len(log(queue, every)) == 5
    assert texts(queue, main) == ["master", "team/repo/refs/heads/main"]
    assert texts(queue, dev) == ["refs/heads/dev"]


def test_an_event_is_undone_with_its_cause(queue):
    webhook = hook(queue)
    with pytest.raises(ZeroDivisionError), queue.database.write() as session:
        outbox.emit(session, "change.found", text="x", data={}, path="/", user=None)
        session.flush()
        raise ZeroDivisionError
    assert not log(queue, webhook)


def test_apis_that_race_send_each_message_once_and_in_order(queue):
    hooks = [hook(queue) for _ in range(3)]
    for number in range(8):
        emit(queue, str(number))
    sent = []

    def api(_):
        while claims := queue.write(outbox.claim, 1):
            sent.append(claims[0].delivery)
            queue.write(outbox.record, claims[0], TAKEN)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(api, range(4)))
    api(0)
    for each in hooks:
        assert [d.text for d in sent if d.webhook_id == each.id] == list("01234567")


def test_a_dead_apis_message_is_sent_again_and_its_late_outcome_ignored(queue):
    webhook = hook(queue)
    emit(queue)
    (lost,) = queue.write(outbox.claim, 9)
    assert not queue.read(outbox.any_due) and not queue.write(outbox.claim, 9)
    set_back(queue, WebhookRow.held_until)
    (again,) = queue.write(outbox.claim, 9)
    assert again.delivery.message_id == lost.delivery.message_id
    queue.write(outbox.record, lost, REFUSED)
    assert log(queue, webhook)[0].error is None and not queue.read(outbox.any_due)
    queue.write(outbox.record, again, TAKEN)
    assert [(each.state, each.attempts) for each in log(queue, webhook)] == [("delivered", 2)]


def test_retries_back_off_and_end(queue):
    webhook = hook(queue)
    emit(queue)
    for delay_s in (100, *outbox.RETRY_DELAYS_S[1:]):
        (claim,) = queue.write(outbox.claim, 9)
        before = queue.read(now)
        queue.write(
            outbox.record, claim, Outcome(error="busy", retry_after_s=100 * (delay_s == 100))
        )
        assert log(queue, webhook)[0].due_at >= before + timedelta(seconds=delay_s)
        set_back(queue, DeliveryRow.due_at)
    queue.write(outbox.record, *queue.write(outbox.claim, 9), REFUSED)
    (given_up,) = log(queue, webhook)
    assert (given_up.state, given_up.attempts, given_up.due_at) == ("failed", 10, None)


def test_gone_stops_a_webhook_until_a_test_passes(queue):
    webhook = hook(queue)
    emit(queue, "a"), emit(queue, "b")
    queue.write(outbox.record, *queue.write(outbox.claim, 9), Outcome(status=410, error="gone"))
    emit(queue, "unheard")
    assert [(d.text, d.state) for d in log(queue, webhook)] == [("a", "failed"), ("b", "failed")]
    queue.write(webhooks.queue_test, queue.ann, webhook.id)
    queue.write(outbox.record, *queue.write(outbox.claim, 9), TAKEN)
    emit(queue, "heard")
    assert texts(queue, webhook)[-1] == "heard"


def test_a_disabled_user_gets_nothing_more(queue):
    queue.add_user("root", admin=True)
    webhook = hook(queue)
    emit(queue, "before")
    queue.write(disabling.disable, "ann", "root")
    emit(queue, "after")
    assert not queue.write(outbox.claim, 9)
    assert [(each.text, each.state) for each in log(queue, webhook)] == [("before", "failed")]


def test_webhooks_waiting_messages_and_the_log_are_bounded(queue, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_WAITING", 2)
    monkeypatch.setattr(outbox, "MAX_LOGGED", 3)
    webhook = hook(queue, "bob")
    for number in range(7):
        emit(queue, str(number))
    assert [each.state for each in log(queue, webhook)] == ["waiting"] * 2 + ["failed"] * 5
    queue.write(outbox.prune)
    assert texts(queue, webhook) == list("01456")
    set_back(queue, DeliveryRow.ended_at, outbox.KEEP_LOG + timedelta(hours=1))
    queue.write(outbox.prune)
    assert texts(queue, webhook) == list("01")

    (claim,) = queue.write(outbox.claim, 9)
    queue.write(webhooks.remove, queue.bob, webhook.id)
    queue.write(outbox.record, claim, REFUSED)
    assert not queue.read(outbox.any_due)

    for _ in range(webhooks.MAX_WEBHOOKS):
        hook(queue)
    with pytest.raises(Conflict, match="10 webhooks"):
        hook(queue)
