"""Named metrics, and retractions, over HTTP."""

import json

import pytest

from tests.support.results import hour, measurement, store, store_job
from tests.support.servers import until
from ttbench import Client
from ttbench.errors import Conflict, Forbidden, InvalidInput, NotFound
from ttbench.history.metrics import normalised
from ttbench.models.results import Metric
from ttbench_store.tables.results import ChangeRow


def with_metrics(at, *metrics, **fields):
    named = [dict(zip(("name", "value", "unit"), each, strict=True)) for each in metrics]
    return measurement(at, **{"name": "resnet", "metrics": named} | fields)


def load(client, results):
    return client.import_results(each.model_dump_json().encode() + b"\n" for each in results)


def test_each_metric_has_a_series_and_a_direction(service):
    def run(at):
        step, jitter = 1.5 if at >= 15 else 1, 1 + at % 3 / 500
        latency = ("latency", 2 * jitter, "ms") if at % 2 else ("latency", 2000 * jitter, "us")
        return with_metrics(
            at, latency, ("rate", 100 * jitter / step, "tokens/s"), ("loss", step * jitter, "")
        )

    client = service.client
    load(client, map(run, range(30)))
    found = {each.metric: each for each in client.series(include_all=True)}
    assert {name: (s.id[:3], s.unit, s.better, s.results) for name, s in found.items()} == {
        "time": ("s1-", "s", "lower", 30),
        "latency": ("m1-", "s", "lower", 30),
        "rate": ("m1-", "tokens/s", "higher", 30),
        "loss": ("m1-", "", None, 30),
    }
    assert client.history(found["latency"].id).points[0].value == pytest.approx(2e-3)
    changes = {each.metric: each for each in client.changes(include_all=True)}
    assert {name: each.verdict for name, each in changes.items()} == {
        "rate": "slower",
        "loss": "changed",
    }
    assert changes["rate"].result_id == changes["loss"].result_id
    client.mark_change(changes["rate"].id, "a larger model")
    assert [each.metric for each in client.changes(expected=True, include_all=True)] == ["rate"]
    # Older programs have a closed set of units.
    assert [each.metric for each in client.series()] == ["time"]
    assert list(client.changes()) == []
    assert len(list(client.results(series=found["rate"].id))) == 30


def test_a_gate_knows_which_way_each_metric_is_better(service):
    def run(at, factor):
        metrics = [
            Metric(name=name, value=factor + at % 3 / 500, unit="x", better=better)
            for name, better in [("down", "lower"), ("up", "higher"), ("either", None)]
        ]
        return measurement(at, name="resnet", metrics=metrics)

    store(service.database, [run(at, 1) for at in range(30)])
    base, head = (store_job(service.database, [run(*each)]) for each in [(30, 1), (33, 0.5)])
    found = service.client.compare(base, head)
    assert {case.metric: (case.verdict, case.ratio) for case in found.cases} == {
        "time": ("same", 1),
        "down": ("faster", 0.5),
        "up": ("slower", 0.5),
        "either": ("changed", 0.5),
    }
    assert found.regressions == 1
    assert all(case.low <= case.ratio <= case.high for case in found.cases)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_metric_that_cannot_be_true_is_refused_with_its_place(service):
    for result, cause in [
        (with_metrics(0, ("a", 1, "s"), ("a", 2, "s")), r"metrics\[1\]: 'a' is given twice"),
        (with_metrics(0, ("a", 1, "s"), name=""), "give the result a `name`"),
        (with_metrics(0, ("time", 5, "s")), "must equal time_s"),
        (with_metrics(0, ("a", 1, "s"), time_s=None, fidelity="simulated"), "only cycles"),
        (with_metrics(0, ("a", 1, "s"), time_s=None, verified=False), "a failed result"),
    ]:
        with pytest.raises(InvalidInput, match=f"line 1: .*{cause}"):
            load(service.client, [result])


def test_an_export_keeps_metrics_and_retractions_and_adds_nothing_again(service):
    client = service.client
    results = [with_metrics(0, ("rate", value, "B/s")) for value in (1, 2)]
    assert load(client, results).added == 2  # they differ only in a metric
    client.retract([min(each.id for each in client.results())], note="a typo")
    exported = b"".join(client.export())
    first, second = map(json.loads, exported.splitlines())
    assert (first["retracted"]["note"], second["retracted"]) == ("a typo", None)
    assert [metric["name"] for metric in first["metrics"]] == ["time", "rate"]
    assert client.import_results([exported]).added == load(client, results).added == 0

    client.import_results([json.dumps(first | {"case": 9}).encode()])
    assert len(list(client.results(retracted=True))) == 2
    assert [each.results for each in client.series(include_all=True)] == [1, 1]


def test_only_the_owner_or_an_admin_retracts_and_all_or_nothing(service):
    job = store_job(service.database, [measurement(0)])
    running = store_job(service.database, [measurement(1)], state="running")
    with Client(service.url, service.add_user("bob")) as bob:
        load(bob, [measurement(2, user="bob")])
        own, _, other = (each.id for each in bob.results())
        for error, wanted in [
            (Forbidden, {"job_id": job}),
            (Forbidden, {"result_ids": [own, other]}),
            (NotFound, {"result_ids": [own, 999]}),
            (InvalidInput, {}),
        ]:
            with pytest.raises(error):
                bob.retract(**wanted)
        assert list(bob.results(retracted=True)) == []
        assert bob.retract([own]).changed == 1
    with pytest.raises(Conflict, match="let it end"):
        service.client.retract(job_id=running)
    report = service.client.retract([own, other], note="wrong clock")
    assert (report.changed, report.unchanged) == (1, 1)
    entries = service.http.get("/v1/audit").json()["items"]
    retractions = [each for each in entries if each["action"] == "results.retract"]
    assert [(each["actor"], each["details"]["results"]) for each in retractions] == [
        ("admin", [other]),
        ("bob", [own]),
    ]


def test_changes_are_found_with_nobody_asking(service):
    load(service.client, [measurement(at, (1 + at // 15 + at % 3 / 500) / 1e3) for at in range(30)])

    def stored():
        with service.database.read() as session:
            return session.query(ChangeRow).all()

    (change,) = until(stored, "a change")
    assert change.created_at == hour(15)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_figure_that_goes_to_or_from_zero_still_fails_the_gate(service):
    def run(at, rate, errors):
        metrics = [("rate", rate, "it/sec"), ("errors", errors, "B"), ("idle", 0, "B")]
        return with_metrics(at, *metrics, labels={"commit": str(at)})

    load(service.client, [run(0, 40, 0), run(1, 5e-324, 50)])
    found = service.client.compare("label:commit=0", "label:commit=1")
    verdicts = {case.metric: case.verdict for case in found.cases if case.ratio is None}
    assert verdicts == {"rate": "slower", "errors": "slower", "idle": "same"}
    assert (found.compared, found.regressions) == (4, 2)


def test_a_new_unit_starts_a_new_series_with_a_warning(service):
    assert load(service.client, [with_metrics(0, ("size", 2000, "MB"))]).warnings == []
    (warning,) = load(service.client, [with_metrics(1, ("size", 2, "GB"))]).warnings
    assert warning == "'size' was in 'MB', so 'GB' starts a new series"
    assert load(service.client, [with_metrics(2, ("size", 2, "GB"))]).warnings == []


@pytest.mark.parametrize(
    ("unit", "normal", "value", "better"),
    [
        ("msec", "s", 0.003, "lower"),
        ("seconds", "s", 3, "lower"),
        ("ms/token", "ms/token", 5, "lower"),
        ("tokens/s/user", "tokens/s/user", 5, "higher"),
        ("GiB", "GiB", 5, "lower"),
        ("%", "%", 5, None),
    ],
)
def test_units_are_normalised_and_a_time_is_its_best_sample(unit, normal, value, better):
    found = normalised(Metric(name="a", value=5, unit=unit, samples=[9, 3, 5]))
    assert (found.unit, found.value, found.better) == (normal, value, better)
