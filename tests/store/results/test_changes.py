from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.results import CHIP, config, hour, measurement, store, store_job
from ttbench.errors import Conflict, Forbidden, NotFound
from ttbench.models.filters import ChangeFilter, PagedFilter, PointFilter
from ttbench_store.results import changes, detection, marks, series

ADA, BOB = (SimpleNamespace(name=name, admin=False) for name in ("ada", "bob"))
ADMIN = SimpleNamespace(name="root", admin=True)


def level(hours, time_s, **fields):
    noise = np.random.default_rng(int(hours[0])).normal(1, 0.002, len(hours))
    return [measurement(at, time_s * each, **fields) for at, each in zip(hours, noise, strict=True)]


def listed(database, **filters):
    """As the client does, ask until no line waits: a slow machine analyses few in one request."""
    while (page := changes.page(database, ChangeFilter(**filters))).pending:
        pass
    return page.items


def do(database, action, *arguments):
    with database.write() as session:
        return action(session, *arguments)


def test_a_step_is_listed_with_what_else_changed(database):
    old = {"software": {"ttnn": "1", "driver": "2"}, "device": CHIP | {"clock_mhz": 1350}}
    new = {"software": {"ttnn": "2", "driver": "2"}, "labels": {"build": "abc"}}
    new["device"] = CHIP | {"clock_mhz": 800, "firmware": "19"}
    store(database, level(range(20), 1e-3, **old) + level(range(40), 1e-3, config=config(count=9)))
    assert listed(database) == []
    store(database, [measurement(19.5, None, verified=False), *level(range(20, 40), 1.5e-3, **new)])
    (change,) = listed(database)
    assert (change.created_at, change.expected) == (hour(20), None)
    assert change.ratio == pytest.approx(1.5, rel=0.01)
    assert {(d.field, d.base, d.head) for d in change.differences} == {
        ("ttnn", "1", "2"),
        ("firmware", None, "19"),
        ("label.build", None, "abc"),
        ("clock_mhz", "1350", "800"),
    }
    assert listed(database, label=["build=abc"], kernel="gather") == [change]
    assert listed(database, since=hour(21)) == listed(database, backend="cpu") == []


def test_series_left_over_are_counted_and_analysed_by_the_next_request(database, monkeypatch):
    monkeypatch.setattr(detection, "_MAX_LINES", 1)
    for count in (1, 2):
        case = {"config": config(count=count)}
        store(database, level(range(12), 1e-3, **case) + level(range(12, 24), 2e-3, **case))
    pages = [changes.page(database, ChangeFilter(limit=1)) for _ in range(2)]
    assert [(page.pending, page.next is None) for page in pages] == [(1, True), (0, False)]
    assert listed(database, cursor=pages[1].next)[0].series != pages[1].items[0].series


def test_a_mark_follows_its_step_and_covers_no_other(database):
    store(database, level(range(20), 1e-3) + level(range(20, 40), 2e-3))
    (change,) = listed(database)
    do(database, changes.mark, change.id, ADA, "a slower, safer kernel")
    store(database, level([19.5, 19.6], 2e-3) + level(range(40, 60), 3e-3))
    later, moved = listed(database)
    assert (moved.id, moved.created_at, later.created_at) == (change.id, hour(19.5), hour(40))
    assert (moved.expected.user, moved.expected.note) == ("ada", "a slower, safer kernel")
    assert listed(database, expected=False) == [later]
    assert listed(database, expected=True) == [moved]

    with pytest.raises(Forbidden, match="only ada"):
        do(database, changes.unmark, moved.id, BOB)
    # Older programs name a change by its first result.
    noted = do(database, changes.mark, moved.result_id, BOB, "mine")
    assert (noted.id, noted.expected.user) == (change.id, "ada")
    assert [mark.note for mark in noted.marks] == ["a slower, safer kernel", "mine"]
    do(database, changes.unmark, moved.id, BOB)
    assert listed(database, expected=True) == [moved]
    do(database, changes.mark, moved.id, BOB, "mine")
    do(database, changes.unmark, moved.id, ADMIN)
    assert listed(database, expected=True) == []


def test_a_job_s_mark_covers_steps_found_later_but_not_the_next_job_s(database):
    first, second = {"config": config(count=1)}, {"config": config(count=2)}
    store(database, level(range(20), 1e-3, **first) + level(range(20), 1e-3, **second))
    job = store_job(database, [measurement(20, 2e-3, **first), measurement(20, 1e-3, **second)])
    with pytest.raises(Forbidden):
        do(database, marks.mark_job, job, BOB, "")
    assert do(database, marks.mark_job, job, ADA, "new firmware").job_id == job
    store(database, level(range(21, 40), 2e-3, **first) + level(range(21, 40), 2e-3, **second))
    other, marked = listed(database)
    assert (other.expected, marked.job_id, marked.expected.note) == (None, job, "new firmware")
    with pytest.raises(Conflict, match="unmark the job"):
        do(database, changes.unmark, marked.id, ADA)

    do(database, marks.unmark_job, job, ADA)
    assert listed(database, expected=True) == []
    do(database, marks.mark_job, job, ADA, "")
    store(database, level([19.5], 2e-3, **first))  # the step now starts just before the job
    assert [change.job_id for change in listed(database, expected=True)] == [None]


def test_a_long_series_is_thinned_but_keeps_its_spike_its_failure_and_its_step(database):
    points = level(range(200), 1e-3) + level(range(200, 400), 2e-3)
    points[77], points[303] = measurement(77, 9e-3), measurement(303, None, verified=False)
    store(database, [*points, measurement(0, config=config(kernel="scatter"), user="bob")])
    with database.read() as session:
        (found,) = series.page(session, PagedFilter(user="ada")).items
        first = series.page(session, PagedFilter(limit=1))
        assert first.items == [found]
        assert series.page(session, PagedFilter(cursor=first.next)).items[0].kernel == "scatter"
        assert len(series.page(session, PagedFilter(kernel="scatter")).items) == 1
    history = series.history(database, found.id, PointFilter(max_points=30))
    assert (history.results, history.total_points, history.unit) == (400, 400, "s")
    shown = {point.created_at: point.value for point in history.points}
    assert len(shown) <= 30 and list(shown) == sorted(shown)
    assert (shown[hour(77)], shown[hour(303)]) == (9e-3, None)
    assert [change.created_at for change in history.changes] == [hour(200)]
    recent = series.history(database, found.id, PointFilter(since=hour(390)))
    assert (len(recent.points), recent.changes) == (10, [])
    with pytest.raises(NotFound):
        series.history(database, "s1-none", PointFilter())
