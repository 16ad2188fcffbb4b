from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event, func, select
from sqlalchemy.exc import IntegrityError

from tests.support.results import CHIP, CPU, config, hour, measurement, store, store_job
from ttbench.models.filters import PagedFilter, ResultFilter
from ttbench_store import results
from ttbench_store.results import queries, series
from ttbench_store.tables.results import DocumentRow, ResultRow


def listed(database, size=3, **filters):
    found, cursor = [], None
    while True:
        with database.read() as session:
            page = results.page(session, ResultFilter(**filters), size, cursor)
        found += page.items
        if (cursor := page.next) is None:
            return found


def varied(number):
    """Times tie in pairs, and do not follow the order of storing."""
    return measurement(
        at=number * 7 % 60,
        time_s=1e-3 if number % 5 else None,
        verified=number % 5 > 0,
        config=config(kernel=["gather", "scatter"][number % 2]),
        device=[CHIP, CHIP | {"name": "other"}, CPU][number % 3],
        user=["ada", "'; --"][number % 7 % 2],
        labels={"commit": str(number % 4), "note": "a=b%"},
    )


def test_every_filter_pages_through_its_matches_newest_first(database, monkeypatch):
    monkeypatch.setattr(queries, "_TRIAL_STEPS", 3)
    store(database, map(varied, range(120)))  # enough for the bulk path
    job = store_job(database, [varied(number) for number in range(8)])
    everything = listed(database, size=1000)
    assert len(everything) == 128
    assert everything == sorted(everything, key=lambda r: (r.created_at, r.id), reverse=True)
    some = everything[0].series
    checks = [
        ({}, lambda r: True),
        ({"job_id": job}, lambda r: r.job_id == job),
        ({"series": some}, lambda r: r.series == some),
        ({"kind": "spatter"}, lambda r: True),
        ({"kernel": "scatter"}, lambda r: r.config["kernel"] == "scatter"),
        ({"backend": "cpu"}, lambda r: r.device.backend == "cpu"),
        ({"arch": "blackhole"}, lambda r: r.device.arch == "blackhole"),
        ({"card": "Some CPU"}, lambda r: r.device.card == "Some CPU"),
        ({"fidelity": "measured", "verified": True}, lambda r: r.verified),
        ({"verified": False}, lambda r: not r.verified),
        ({"device": "other"}, lambda r: r.device.name == "other"),
        ({"user": "'; --"}, lambda r: r.user == "'; --"),
        ({"label": ["note=a=b%", "commit=1"]}, lambda r: r.labels["commit"] == "1"),
        ({"since": hour(10), "until": hour(20)}, lambda r: hour(10) <= r.created_at < hour(20)),
        (
            {"label": ["commit=2"], "backend": "cpu", "since": hour(14)},
            lambda r: (
                (r.labels["commit"], r.device.name) == ("2", "lab/cpu") and r.created_at >= hour(14)
            ),
        ),
    ]
    for filters, matches in checks:
        expected = list(filter(matches, everything))
        assert expected and listed(database, size=7, **filters) == expected, filters
    for filters in (
        {"kind": "op"},
        {"fidelity": "simulated"},
        {"label": ["note=a"]},
        {"user": "%"},
    ):
        assert listed(database, **filters) == []


@pytest.mark.parametrize("few_matches", [1, 1000])
def test_series_are_those_of_the_matching_results(database, monkeypatch, few_matches):
    monkeypatch.setattr(series, "_FEW_MATCHES", few_matches)
    store(database, map(varied, range(40)))
    job = store_job(database, [varied(1)])
    some = listed(database)[0].series
    for filters in (
        {"label": ["commit=1"]},
        {"label": ["commit=2", "note=a=b%"], "device": "other"},
        {"label": ["commit=9"]},
        {"job_id": job},
        {"verified": False, "until": hour(20)},
        {"user": "ada", "since": hour(55)},
        {"series": some, "user": "ada"},
        {"series": some, "user": "nobody"},
    ):
        with database.read() as session:
            found = series.page(session, PagedFilter(**filters)).items
        expected = {result.series for result in listed(database, size=100, **filters)}
        assert sorted(each.id for each in found) == sorted(expected), filters


def test_a_result_reads_back_as_it_was_given(database):
    sensors = {"firmware": "19.1", "clock_mhz": 1350, "power_w": 80.5, "neighbours": 2}
    given = measurement(name="é", software={"ttnn": "1"}, device=CHIP | sensors, bytes=2**62, pcc=1)
    store(database, [given])
    (found,) = listed(database)
    fields = set(type(given).model_fields) - {"metrics", "verification"}
    assert found.verification == "reference"
    assert found.model_dump(include=fields) == given.model_dump(include=fields)
    (metric,) = found.metrics
    assert (metric.name, metric.value, metric.unit, metric.better) == ("time", 1e-3, "s", "lower")
    assert (metric.series, metric.samples) == (found.series, given.samples_s)


def test_what_a_database_cannot_hold_is_spelled_out_or_null(database):
    failed = {"time_s": None, "verified": False, "error": "a\0b\ud800"}
    store(database, [measurement(**failed, pcc=float("nan"), max_abs_error=float("inf"))])
    (found,) = listed(database)
    assert (found.error, found.pcc, found.max_abs_error) == (r"a\x00b\ud800", None, None)


def test_a_wrong_or_simulated_result_cannot_be_stored_with_a_time(database):
    for fields in ({"verified": False}, {"fidelity": "simulated"}):
        with pytest.raises(IntegrityError):
            store(database, [measurement(**fields)])


def test_a_parent_job_has_the_results_of_its_children(database):
    parent = store_job(database, [])
    children = [store_job(database, [measurement(n)], parent_id=parent) for n in range(2)]
    store_job(database, [measurement(5)])
    assert [result.job_id for result in listed(database, job_id=parent)] == children[::-1]


def test_concurrent_writers_share_series_and_documents(database):
    cases = [config(count=count) for count in range(1, 6)]

    def work(worker):
        for turn in range(5):
            order = cases[:: 1 if worker % 2 else -1]
            store(database, [measurement(worker * 5 + turn, config=each) for each in order])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    with database.read() as session:
        found = series.page(session, PagedFilter()).items
        assert [(each.results, each.latest.created_at) for each in found] == [(20, hour(19))] * 5
        # Five setups, one platform, and the empty labels and options.
        assert session.scalar(select(func.count()).select_from(DocumentRow)) == 7


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_each_filter_walks_its_own_index_with_no_sort(database):
    sent = []
    event.listen(database.engine, "before_cursor_execute", lambda *call: sent.append(call[2:4]))
    names = ("kind", "kernel", "arch", "card", "device", "user")
    checks = [({name: "x"}, f"ix_results_{name}") for name in names] + [
        ({"series": "x"}, "ix_metrics_series"),
        ({"retracted": True}, "ix_results_retracted"),
        ({"branch": "main"}, "result_labels USING PRIMARY KEY"),
        ({"option": ["a=b"]}, "result_labels USING PRIMARY KEY"),
        ({"backend": "cpu"}, "ix_results_backend"),
        ({"fidelity": "simulated"}, "ix_results_fidelity"),
        ({"verified": False}, "ix_results_failed"),
        ({"since": hour(1)}, "ix_results_created_at"),
        ({"label": ["a=b"]}, "result_labels USING PRIMARY KEY"),
        ({"kind": "spatter", "device": "x"}, "ix_results_device"),
    ]
    for filters, index in checks:
        listed(database, **filters)
        statement, parameters = next(call for call in sent[::-1] if "results" in call[0])
        with database.engine.connect() as connection:
            plan = str(
                connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters).all()
            )
        assert index in plan and "TEMP B-TREE" not in plan, plan


@pytest.mark.parametrize("oldest_first", [False, True])
def test_of_several_filters_the_sparsest_leads(database, monkeypatch, oldest_first):
    monkeypatch.setattr(queries, "_TRIAL_STEPS", 3)
    devices = [CHIP if at % 5 else CPU for at in range(40)]
    labels = [{"branch": "main", "commit": str(at)} for at in range(40)]
    store(database, [measurement(at, device=devices[at], labels=labels[at]) for at in range(40)])
    scan = queries.IndexScan((queries.EARLIEST, 0), (queries.LATEST, 0), oldest_first)
    terms = [("label", "branch=main"), ("backend", "cpu"), ("label", "commit=20")]
    with database.read() as session:
        assert scan.sparsest(session, terms[:2]) == terms[1]
        assert scan.sparsest(session, terms) == terms[2]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_label_that_does_not_lead_is_looked_up_for_each_result_and_not_joined(database):
    query = select(ResultRow.id).where(*queries.conditions(ResultFilter(label=["a=b"])))
    statement = query.compile(database.engine, compile_kwargs={"literal_binds": True})
    with database.engine.connect() as connection:
        plan = str(connection.exec_driver_sql(f"EXPLAIN {statement}").all())
    assert "SubPlan" in plan and "hashed" not in plan, plan
