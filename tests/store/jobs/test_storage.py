import json
from dataclasses import replace
from datetime import timedelta

import pytest
from pydantic_core import to_json
from sqlalchemy import func, select

from tests.support.queue import CASE, CPU
from ttbench.errors import InvalidInput, LimitReached
from ttbench.models.filters import ExportFilter, ImportQuery
from ttbench.spatter.workload import Workload
from ttbench_store import attempts
from ttbench_store.jobs import service as jobs
from ttbench_store.jobs import storage
from ttbench_store.results import exporting, importing
from ttbench_store.tables.jobs import BlobRow, CaseRow
from ttbench_store.upkeep import Janitor


def listed(first):
    return {"pattern": list(range(first, first + 5000)), "count": 1}


def blob_sizes(queue):
    Janitor(queue.database, keep_logs=timedelta(days=1)).sweep()
    query = select(func.length(BlobRow.data))
    return queue.read(lambda session: sorted(session.scalars(query)))


def case_rows(queue):
    return queue.read(lambda session: session.scalar(select(func.count(CaseRow.number))))


def stored_request(session, job_id):
    return jobs.request_of(session, job_id).model_dump(include={"cases", "options", "target"})


def cancel(queue, job_id):
    queue.write(jobs.cancel, job_id, queue.add_user(f"admin{job_id}", admin=True))


def export(queue):
    return b"".join(exporting.export(queue.database, ExportFilter()))


def test_a_generated_pattern_is_stored_as_typed_and_exported_as_indices(queue):
    registration = queue.add_device()
    queue.submit(cases=[{"pattern": "UNIFORM:40000:3", "count": 1, "boundary": 100_000}])
    indices = [3 * at % 100_000 for at in range(40_000)]
    (case,) = queue.read(attempts.next_cases, claim := queue.claim(registration), 0)
    blobs = queue.read(storage.blobs, [case.config["pattern"]["digest"]])
    assert Workload.from_config(case.config, blobs).pattern.tolist() == indices
    queue.finish(registration, claim)
    queue.submit(cases=[{"pattern": indices, "count": 1}])
    queue.finish(registration, queue.claim(registration))
    generated, spelt = map(json.loads, export(queue).splitlines())
    assert generated["config"]["pattern"] == spelt["config"]["pattern"] == indices
    assert generated["series"] == spelt["series"]
    (size,) = blob_sizes(queue)
    assert size < 100


def test_an_import_stores_a_pattern_as_typed_only_if_that_gives_its_indices(queue, tmp_path):
    registration = queue.add_device()
    queue.submit()
    queue.finish(registration, queue.claim(registration))
    line, typed = json.loads(export(queue)), {"pattern": "UNIFORM:2000:3"}
    configs = [{"pattern": [step * at for at in range(2000)], "typed": typed} for step in (3, 5)]
    text = "\n".join(json.dumps(line | {"config": config}) for config in configs)
    (upload := tmp_path / "upload").write_text(text)
    importing.import_file(queue.database, upload, queue.add_user("a", admin=True), ImportQuery())
    as_typed, as_array = blob_sizes(queue)
    assert (as_typed < 100, as_array) == (True, 4 * 2000)
    exported = [json.loads(each)["config"]["pattern"] for each in export(queue).splitlines()[1:]]
    assert exported == [config["pattern"] for config in configs]


def test_an_ended_job_keeps_only_the_patterns_that_results_or_other_jobs_need(queue):
    registration = queue.add_device()
    first = queue.submit(cases=[listed(0), listed(1), listed(2)])
    second = queue.submit("bob", cases=[listed(2)])
    queue.record(registration, claim := queue.claim(registration), 0)
    cancel(queue, first)
    assert len(blob_sizes(queue)) == 3  # it still runs
    queue.write(attempts.hand_back, claim, "cancelled")
    assert (len(blob_sizes(queue)), case_rows(queue)) == (2, 1)
    cancel(queue, second)
    assert (len(blob_sizes(queue)), case_rows(queue)) == (1, 0)
    ann, bob = (queue.read(storage.used, user) for user in ("ann", "bob"))
    ann -= len(to_json(queue.read(stored_request, first)))
    assert 20_000 < ann < 21_000  # a pattern, and its result's configuration
    assert bob == len(to_json(queue.read(stored_request, second)))
    assert json.loads(export(queue))["config"]["pattern"] == listed(0)["pattern"]


def test_the_quota_counts_a_pattern_once_and_cases_until_their_job_ends(queue):
    def submit(user, *cases):
        plan = queue.plan(list(cases))
        return queue.write(jobs.submit, user, plan, None, None, 30_000).id

    queue.add_device()
    held = [submit("ann", listed(0)), submit("ann", listed(0))]
    for too_much in ([listed(1)], [{"pattern": "UNIFORM:1024:1000"}] * 2):
        with pytest.raises(LimitReached, match=r"quota: ann has 2[01],\d{3} bytes stored"):
            submit("ann", *too_much)
    assert (len(blob_sizes(queue)), case_rows(queue)) == (1, 2)
    submit("bob", listed(1))
    submit(queue.add_user("root", admin=True).name, listed(1), listed(2))
    for job_id in held:
        cancel(queue, job_id)
    submit("ann", listed(1))


def test_a_configuration_counts_for_good_but_only_when_it_is_new(queue):
    def used_after(stride):
        queue.submit(cases=[{"pattern": f"UNIFORM:1024:{stride}", "count": 1}])
        queue.finish(registration, queue.claim(registration))
        return queue.read(storage.used, "ann")

    registration = queue.add_device()
    first, again, other = used_after(1000), used_after(1000), used_after(1001)
    assert (first > 7000, again - first, other - first > 7000) == (True, 0, True)


@pytest.mark.parametrize("kind", ["spatter", "op"])
def test_a_job_keeps_the_request_that_made_it(queue, kind):
    folded = {"Pattern": [9, 1000, 3], "boundary": 7, "note": "ignored"}
    swept = {"op": "clone", "inputs": [{"shape": [32, 32]}], "sweep": {"nruns": [1, 2]}}
    cases = [CASE, folded] if kind == "spatter" else [swept]
    sent = {"kind": kind, "labels": {"a": "b"}, "priority": 3, "timeout_s": 9}
    queue.add_device()
    job_id = queue.submit(cases=cases, target={"each": True}, **sent)
    cancel(queue, job_id)
    kept = queue.read(jobs.request_of, job_id)
    assert (kept.model_dump(include=set(sent)), kept.target.each) == (sent, True)
    assert kept.cases[0] == cases[0]
    assert (
        queue.plan(**kept.model_dump()).placements
        == queue.plan(cases, kind=kind, target={"each": True}).placements
    )


def test_a_kept_request_has_only_checked_values_in_their_own_order(queue):
    queue.add_device()
    job_id = queue.submit(cases=[{"pattern": [0, 5], "typed": {"x": "\ud800", "y": "junk"}}])
    assert queue.read(jobs.request_of, job_id).cases == [{"pattern": [0, 5], "typed": {}}]
    op, sweep = {"op": "clone", "inputs": [{"shape": [32, 32]}]}, {"nruns": [1], "name": ["a"]}
    with pytest.raises(InvalidInput, match="cannot be stored as JSON"):
        queue.submit(cases=[op | {"name": "\ud800", "sweep": sweep}], kind="op")
    for keys in (["nruns", "name"], ["name", "nruns"]):
        job_id = queue.submit(cases=[op | {"sweep": {key: sweep[key] for key in keys}}], kind="op")
        assert list(queue.read(jobs.request_of, job_id).cases[0]["sweep"]) == keys


def test_imports_count_against_the_quota_and_duplicates_do_not(queue, tmp_path):
    def load(count):
        lines = [json.dumps(line | {"name": str(at), "user": ""}) for at in range(count)]
        (upload := tmp_path / "upload").write_text("\n".join(lines))
        return importing.import_file(queue.database, upload, user, ImportQuery(), 20_000).added

    registration, user = queue.add_device(), queue.add_user("cyd")
    queue.submit()
    queue.finish(registration, queue.claim(registration))
    line = json.loads(export(queue))
    assert [load(10), load(10)] == [10, 0]
    with pytest.raises(LimitReached, match="0 of 30 results were stored"):
        load(30)


def test_children_share_their_cases_where_their_devices_settle_them_alike(queue):
    registrations = [
        queue.add_device(f"host{at}/cpu", replace(CPU, cores=cores, host_memory_bytes=2**34 + at))
        for at, cores in enumerate([2, 2, 4, 2])
    ]
    job = {"target": {"each": True}, "options": {"threads": "all"}}
    parent = queue.submit(cases=[listed(0), CASE], **job)
    assert case_rows(queue) == 4
    holder = queue.job(queue.job(parent).children[0])
    cancel(queue, holder.id)
    for registration, threads in zip(registrations, [2, 2, 4, 2], strict=True):
        if registration.device == holder.device:
            continue
        cases = queue.read(attempts.next_cases, claim := queue.claim(registration), 0)
        assert [case.options["threads"] for case in cases] == [threads] * 2
        queue.finish(registration, claim)
    assert (queue.job(parent).progress.done, case_rows(queue), len(blob_sizes(queue))) == (6, 0, 1)
