"""History, comparisons and pages for the results of users' own code."""

import csv
import json
from datetime import datetime, timezone

import pytest

from tests.api.test_metrics import scrape
from tests.support.command_results import HOST, command, failed, from_a_file, simulated
from tests.support.queue import CARD, Queue
from tests.support.results import CHIP, measurement, store, store_job
from ttbench.errors import InvalidInput
from ttbench.history import report
from ttbench_api.routes import metrics as prometheus
from ttbench_cli.history_tables import print_changes, print_comparison, print_series
from ttbench_cli.result_table import print_results
from ttbench_store import results

USUAL = {"rate": (100, "tokens/s"), "time": (2, "ms")}
MANY = {f"test_{number}": (1 + number, "ms") for number in range(250)}
DIRTY = {"dirty": "true"}
OTHER_CHIP = CHIP | {"name": "lab/0000:02:00.0"}
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def run(service, *measurements):
    return store_job(service.database, measurements)


def load(service, measurements):
    lines = [each.model_dump_json().encode() + b"\n" for each in measurements]
    return service.client.import_results(lines)


def verdicts(comparison):
    return {case.metric: case.verdict for case in comparison.cases}


def notes(comparison):
    return " ".join(comparison.notes)


def series_of(service):
    return {each.metric: each for each in service.client.series(include_all=True)}


def bases(job):
    return job, "previous", "label:branch=main"


def test_a_command_keeps_its_series_when_its_command_line_changes(service):
    first = run(service, command(0, USUAL))
    second = run(service, command(3, USUAL, argv=["python", "new.py"]))
    found = series_of(service)
    assert {name: (s.id[:3], s.unit, s.results) for name, s in found.items()} == {
        "wall_time": ("m1-", "s", 2),
        "rate": ("m1-", "tokens/s", 2),
        "time": ("m1-", "s", 2),
    }
    (result,) = service.client.results(job_id=second)
    assert [metric.name for metric in result.metrics] == ["wall_time", "rate", "time"]
    assert result.series == found["wall_time"].id
    assert (result.origin, result.verification) == ("source:ada", "self")
    (line,) = service.client.history(result.series).lines
    assert report.line_name(line) == "main, run from ada's source"
    assert report.title(found["time"]) == "resnet: time"
    differences = report.difference_lines(service.client.compare(first, second))
    assert "argv: python bench.py -> python new.py" in differences


def test_wall_time_fails_the_gate_only_when_it_is_alone(service):
    store(service.database, [command(at, USUAL) for at in range(30)])
    store(service.database, [command(at, name="bare") for at in range(30)])
    cold = service.client.compare("previous", run(service, command(30, USUAL, wall=60)))
    assert verdicts(cold) == {"wall_time": "slower", "rate": "same", "time": "same"}
    assert cold.regressions == 0 and "no regression, in: resnet" in notes(cold)
    assert "(same: 2, slower but advisory: 1)" in report.summary(cold)
    assert "slower (advisory)" in report.markdown(cold)

    worse = run(service, command(33, USUAL | {"rate": (50, "tokens/s")}, wall=60))
    assert service.client.compare("previous", worse).regressions == 1
    bare = service.client.compare("previous", run(service, command(30, name="bare", wall=60)))
    assert bare.regressions == 1 and "counts as a regression in: bare" in notes(bare)


def test_a_failed_command_is_broken_once_and_fixed_once(service):
    good, bad = run(service, command(0, MANY)), run(service, failed(1))
    for base in bases(good):
        found = service.client.compare(base, bad)
        assert (verdicts(found), found.unmatched) == ({"wall_time": "broken"}, [])
        assert found.regressions == 1 and "lacks" not in notes(found)
    assert report.error_lines(found) == [f"On {CHIP['name']}, resnet now fails: exit status 1"]
    found = service.client.compare(bad, run(service, command(2, MANY)))
    assert (verdicts(found), found.unmatched) == ({"wall_time": "fixed"}, [])


def test_a_metric_that_head_lacks_is_shown_with_every_sort_of_base(service):
    run(service, command(0, MANY | {"long gone": (1, "s")}))
    base = run(service, command(1, MANY | {"lost": (1, "s")}))
    head = run(service, command(2, MANY | {"new": (1, "s")}))
    for side in bases(base):
        found = service.client.compare(side, head)
        assert [(each.side, each.metric) for each in found.unmatched] == [
            ("base", "lost"),
            ("head", "new"),
        ]
        assert found.compared == 251 and "Head lacks 1 of base's metrics" in notes(found)


def test_a_label_as_head_is_each_commands_newest_run_alone(service):
    labels = {"branch": "topic", "commit": "t"}
    base = run(service, command(0, USUAL), command(0, USUAL, name="bert"))
    run(service, command(1, USUAL, labels=labels), command(1, USUAL, name="bert", labels=labels))
    less = {"rate": USUAL["rate"]}
    run(service, command(2, less, labels=labels), failed(2, name="bert", labels=labels))
    run(service, measurement(2, labels=labels))  # the service's own runs do not hide commands
    found = service.client.compare(base, "label:commit=t")
    assert [report.title(case) for case in found.cases] == [
        "resnet: wall_time",
        "resnet: rate",
        "bert: wall_time",
    ]
    assert [each.metric for each in found.unmatched if each.side == "base"] == ["time"]


def test_a_command_that_one_side_did_not_run_is_listed_once(service):
    run(service, command(0, USUAL), command(0, MANY, name="other", user="ben"))
    found = service.client.compare("label:branch=main", run(service, command(1, USUAL)))
    assert [report.title(each) for each in found.unmatched] == ["other: wall_time"]


def test_one_failed_chip_does_not_hide_the_others_metrics(service):
    run(service, command(0, USUAL))
    head = run(service, failed(1), command(1, {"rate": USUAL["rate"]}, device=OTHER_CHIP))
    found = service.client.compare("previous", head)
    assert (found.counts["broken"], found.compared) == (1, 3)
    assert [each.metric for each in found.unmatched] == ["time"]


def test_a_simulated_command_has_an_outcome_and_its_own_cycles(service):
    base = run(service, simulated(0, {"cycles": (1000, "cycles")}))
    head = run(service, simulated(3, {"cycles": (1200, "cycles")}))
    for side in bases(base):
        found = service.client.compare(side, head)
        assert (verdicts(found), found.unmatched) == ({"cycles": "slower"}, [])
        assert "figure" not in notes(found)
    bad = run(service, simulated(4, verified=False, error="exit status 1"))
    assert verdicts(service.client.compare("previous", bad)) == {"outcome": "broken"}
    outcome = series_of(service)["outcome"]
    assert (outcome.value, outcome.better, outcome.results) == (None, None, 3)

    quiet = service.client.compare(*(run(service, simulated(at, name="test")) for at in (5, 6)))
    assert (quiet.compared, quiet.unmatched) == (0, [])
    assert "Succeeded on both sides, with no metric to compare: test." in quiet.notes


def test_imported_files_are_the_base_of_a_first_run(service):
    load(service, [from_a_file(0, {name: figure}) for name, figure in USUAL.items()])
    found = service.client.compare("previous", run(service, command(3, USUAL)))
    assert ([case.metric for case in found.cases], found.unmatched) == (["rate", "time"], [])
    assert "main, imported by ada" in notes(found)
    assert not {each.field for each in found.differences} & {"argv", *HOST}


def test_another_users_run_is_a_base_only_with_a_note(service):
    ci = run(service, command(0, USUAL, user="ci"))
    run(service, command(1, USUAL, user="ben", labels={"branch": "old"}))
    run(service, command(2, USUAL, user="eve", labels={"branch": "topic"}))
    head = run(service, command(3, USUAL, user="ben", labels={"branch": "topic"}))
    for side in bases(ci):
        found = service.client.compare(side, head)
        assert {case.base.job_id for case in found.cases} == {ci}
        assert "main, run from ci's source" in notes(found)
    own = run(service, command(4, USUAL, user="ben"))
    run(service, command(5, USUAL, user="ci"))
    head = run(service, command(6, USUAL, user="ben", labels={"branch": "new"}))
    for side in bases(own):
        assert {case.base.job_id for case in service.client.compare(side, head).cases} == {own}


def test_changes_stay_within_an_origin_and_wall_time_is_advisory(service):
    def night(at, step=1.0, **fields):
        device = OTHER_CHIP if at % 2 else CHIP
        figures = {"rate": (100 / step, "tokens/s"), "time": (2, "ms")}
        return command(at, figures, wall=10 * step, device=device, **fields)

    store(service.database, [night(at, 1.5 if at >= 20 else 1) for at in range(40)])
    store(service.database, [night(at, 3, user="ben") for at in range(20, 40)])
    store(service.database, [night(at, 9, user="ben", labels=DIRTY) for at in range(40, 60)])
    found = list(service.client.changes(include_all=True))
    assert {(c.metric, c.origin, c.verdict, c.advisory, c.commit) for c in found} == {
        ("rate", "source:ada", "slower", False, "c20"),
        ("wall_time", "source:ada", "slower", True, "c20"),
    }
    assert {each.field for change in found for each in change.differences} == {"label.commit"}
    assert "only advisory" in service.http.get("/changes").text
    print_changes(found)


def test_a_dirty_run_is_compared_but_is_in_no_line(service):
    client = service.client
    alone = run(service, command(0, USUAL, labels=DIRTY))
    assert series_of(service) == {} and client.compare("previous", alone).compared == 0
    main = run(service, command(1, USUAL))
    run(service, command(2, USUAL, labels={}))
    run(service, command(3, USUAL, labels=DIRTY | {"branch": "main"}))
    dirty = run(service, command(4, USUAL, labels=DIRTY))
    for side in bases(main):
        assert {case.base.job_id for case in client.compare(side, dirty).cases} == {main}
    said = notes(client.compare("previous", dirty))
    assert "uncommitted changes is in no line" in said and "main branch" in said
    assert client.compare(alone, dirty).compared == 3
    assert client.compare("label:dirty=true", main).compared == 0

    assert client.retract(job_id=dirty).changed == 1
    assert "retracted" in notes(client.compare(main, dirty))
    assert client.retract(job_id=dirty, undo=True).changed == 1
    assert client.compare(main, dirty).compared == 3
    for each in series_of(service).values():
        assert each.results == client.history(each.id).total_points == 2
    assert len(list(client.results(include_all=True))) == 5


def test_only_users_own_code_can_be_dirty(service):
    own = {"source": "abc", "ttnn": "0.80.0"}
    run(service, measurement(0, labels=DIRTY), measurement(1, labels=DIRTY, software=own))
    job = run(service, measurement(2, software=own))
    (series,) = service.client.series()
    assert series.id.startswith("s1-") and series.latest.verification == "self"
    lines = service.client.history(series.id).lines
    assert [(line.origin, line.results) for line in lines] == [("service", 1), ("source:ada", 1)]
    assert service.client.compare("previous", job).cases[0].base.origin == "service"


def test_an_export_is_imported_as_it_was(service):
    client = service.client
    busy = CHIP | {"host_load": 1.5}
    software = {"source": "a", "requirements": "x==1 " * 100}
    run(
        service,
        command(0, MANY | USUAL, device=busy, software=software, argv=["echo", "é" * 90_000]),
        failed(1),
        simulated(2, {"cycles": (1000, "cycles")}),
        command(3, USUAL, labels=DIRTY),
    )
    load(service, [from_a_file(4, USUAL)])
    exported = b"".join(client.export())
    assert client.import_results([exported]).added == 0

    before = {each.id: each.results for each in client.series(include_all=True, limit=1000)}
    lines = [json.loads(line) for line in exported.splitlines()]
    copies = [json.dumps(line | {"case": 9}).encode() + b"\n" for line in lines]
    assert client.import_results(copies).added == 5
    after = {each.id: each.results for each in client.series(include_all=True, limit=1000)}
    assert after == {key: 2 * count for key, count in before.items()}
    again = [json.loads(line) for line in b"".join(client.export()).splitlines()]
    own = ("id", "case", "job_id", "imported", "origin", "verification")
    for line, copy in zip(lines, (each for each in again if each["case"] == 9), strict=True):
        assert line | dict.fromkeys(own) == copy | dict.fromkeys(own)


@on_sqlite
def test_flat_exports_have_the_metrics_and_the_load(service):
    run(service, command(0, USUAL, device=CHIP | {"host_load": 1.5}), failed(1))
    text = b"".join(service.client.export(format="csv")).decode()
    row, _ = csv.DictReader(text.splitlines())
    assert json.loads(row["metrics"]) == {"wall_time": 10, "rate": 100, "time": 0.002}
    assert row["host_load"] == "1.5"
    frame = service.client.results(include_all=True).to_pandas()
    assert list(frame["metric.rate"].dropna()) == [100]


@on_sqlite
def test_a_command_that_cannot_be_true_is_not_imported(service):
    for result, cause in [
        (command(0, name=""), "name: a command's series go by its name"),
        (command(0, config={"name": "a", "argv": "ls", "env": []}), "config.argv"),
        (command(0, config={"name": "a", "argv": [], "env": {"A": "b"}}), "config.env"),
        (command(0, {"wall_time": (3, "s")}), "must equal time_s"),
        (simulated(0, {"outcome": (1, "count")}), "ttbench's own name"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            load(service, [result])


def test_a_new_unit_is_warned_of_until_a_run_in_a_line_has_it(service):
    def warnings(result):
        with service.database.read() as session:
            found = results.unit_warnings(session, result)
        run(service, result)
        return found

    new, warning = {"size": (2, "GB")}, "'size' was in 'MB', so 'GB' starts a new series"
    assert warnings(command(0, MANY | {"size": (2000, "MB")})) == []
    assert warnings(command(1, new, labels=DIRTY)) == [warning]
    assert warnings(command(2, new)) == [warning]
    assert warnings(command(3, new)) == warnings(command(4, {"size": (1, "B")}, name="b")) == []


@on_sqlite
def test_a_hosts_settings_differ_only_where_both_sides_record_them(service):
    jobs = [
        run(service, measurement(at, software=software, device=CHIP | {"host_load": at}))
        for at, software in enumerate([{}, HOST, HOST | {"governor": "powersave"}])
    ]
    assert service.client.compare(*jobs[:2]).differences == []
    assert report.difference_lines(service.client.compare(*jobs[1:])) == [
        "governor: performance -> powersave"
    ]


def test_old_clients_are_given_no_command_that_they_did_not_name(service):
    run(service, measurement(0, labels={"branch": "main"}), command(0, USUAL))
    job = run(service, measurement(1))
    assert {each.kind for each in [*service.client.results(), *service.client.series()]} == {
        "spatter"
    }
    for sides in [("label:branch=main", job), (job, "label:branch=main")]:
        query = dict(zip(("base", "head"), sides, strict=True))
        found = service.http.get("/v1/compare", params=query).json()
        assert (found["compared"], found["unmatched"]) == (1, [])


def test_users_code_raises_no_flag_and_no_alert(service, monkeypatch):
    monkeypatch.setattr(prometheus, "_PATIENCE_S", 50)
    queue, chips = Queue(service.database), [CHIP, OTHER_CHIP]
    for chip in chips:
        queue.add_device(chip["name"], CARD)

    def flags(hours, factors, **fields):
        for chip, factor in zip(chips, factors, strict=True):
            times = [(at, factor * (1e-3 + at % 3 * 1e-6)) for at in hours]
            for options in ({}, {"cores": 1}):
                cases = [measurement(*t, device=chip, options=options, **fields) for t in times]
                run(service, *cases)
        with service.database.read() as session:
            return list(results.recent_slow_devices(session))

    assert flags(range(10), [1, 2], software={"source": "a"}) == []
    assert flags(range(10, 20), [1, 2]) == [OTHER_CHIP["name"]]
    assert flags(range(20, 40), [1, 1], software={"source": "a"}) == [OTHER_CHIP["name"]]

    run(service, failed(0, created_at=datetime.now(timezone.utc)))
    found, key = scrape(service), (CHIP["name"], "blackhole/p150a", "failed")
    assert (found[("recent_cases", *key)], found[("recent_user_cases", *key)]) == (0, 1)


@on_sqlite
def test_pages_and_tables_show_every_sort_of_command(service, capsys):
    client = service.client
    jobs = [
        run(service, command(0, USUAL), simulated(0, {"cycles": (9, "cycles")})),
        run(service, command(1, USUAL, wall=99), simulated(1, {"cycles": (9, "cycles")})),
        run(service, command(2, USUAL, name="only dirty", labels=DIRTY)),
        run(service, failed(3, name="never works")),
    ]
    load(service, [from_a_file(0, USUAL, name="imported")])
    every = list(client.results(include_all=True))
    ids = {each.series for result in every for each in [result, *result.metrics]}
    paths = ["/", "/series", "/changes", "/stride", *(f"/series/{each}" for each in ids)]
    paths += [f"/compare?head={job}" for job in jobs]
    pages = [service.http.get(path) for path in paths]
    assert {page.status_code for page in pages} == {200}
    text = " ".join(page.text for page in pages)
    assert "had uncommitted changes" in text and "only whether the command succeeded" in text
    assert "own ops" not in text and "no figure</" not in text

    print_results(every)
    print_series(list(client.series(include_all=True)))
    print_comparison(client.compare(*jobs[:2]))
    text = capsys.readouterr().out
    assert all(word in text for word in ("self-checked, dirty", "succeeded", "not timed"))
    assert "no figure" not in text
