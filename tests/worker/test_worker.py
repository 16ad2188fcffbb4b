"""The worker's loop in this process, on a real executor, with faults planted in its supervisor."""

import json
import os
import signal
from dataclasses import replace
from threading import Thread

import pytest

from tests.support.needs import need_simulator
from tests.support.ops import case, tensor
from tests.support.queue import CASE, ENDLESS, Queue
from tests.support.servers import until
from tests.support.supervisors import ADDRESS
from ttbench.errors import InvalidInput
from ttbench.models.leases import LeaseRequest
from ttbench.submission.leases import plan_lease
from ttbench.submission.planning import plan_job
from ttbench_migrations import upgrade
from ttbench_store.database import Database
from ttbench_store.devices import reservations
from ttbench_store.devices import service as devices
from ttbench_store.jobs import leases, lifecycle
from ttbench_store.jobs import service as jobs
from ttbench_store.users import service as users
from ttbench_worker.devices.specs import resolve
from ttbench_worker.errors import DeviceBusy, ExecutorFailed
from ttbench_worker.executor.supervisor import ExecutorSupervisor
from ttbench_worker.serve import register_worker
from ttbench_worker.settings import WorkerSettings


class Bench(Queue):
    def start(self, supervisor, **settings):
        self.supervisor = supervisor
        self.worker, self.registration = register_worker(
            self, supervisor, WorkerSettings(**settings)
        )

    @property
    def state(self):
        return self.device(self.registration).state


@pytest.fixture(scope="module")
def supervisor(tmp_path_factory):
    settings = WorkerSettings(data=tmp_path_factory.mktemp("supervisor"))
    (device,) = resolve("cpu", settings)
    supervisor = ExecutorSupervisor(device, settings, settings.supervisor_options)
    yield supervisor
    supervisor.release()


@pytest.fixture
def bench(supervisor, tmp_path):
    bench = Bench(Database(f"sqlite:///{tmp_path / 'ttbench.db'}"))
    upgrade(bench.database)
    bench.ann = bench.add_user("ann")
    bench.start(supervisor)
    yield bench
    bench.database.close()


def answer_wrongly(monkeypatch, supervisor):
    run = supervisor.run
    wrong = {"verified": False, "wrong_answer": True, "error": "element 3 is wrong"}
    monkeypatch.setattr(supervisor, "run", lambda *a, **k: replace(run(*a, **k), **wrong))


def raising(error):
    def call(*_, **__):
        raise error

    return call


def test_a_chip_that_keeps_being_wrong_is_quarantined_until_a_probe_passes(bench, monkeypatch):
    answer_wrongly(monkeypatch, bench.supervisor)
    job_id = bench.submit(cases=5)
    bench.worker.look_for_work()
    job = bench.job(job_id)
    assert (job.state, job.progress.failed) == ("queued", 3)
    assert "quarantined: the probe's gather failed" in job.waiting

    bench.write(devices.resume, "cpu", "root")
    bench.worker.tick()
    assert "the probe's gather failed" in bench.device(bench.registration).reason
    monkeypatch.undo()
    bench.write(devices.resume, "cpu", "root")
    bench.worker.tick()
    assert (bench.state, bench.job(job_id).progress.done) == ("idle", 5)


def test_a_chip_that_does_not_open_costs_the_job_nothing(bench, monkeypatch):
    bench.supervisor.close()
    monkeypatch.setattr(bench.supervisor, "open", raising(ExecutorFailed("no firmware")))
    job_id = bench.submit()
    bench.worker.look_for_work()
    assert (bench.job(job_id).state, bench.state) == ("queued", "quarantined")
    assert "no firmware" in bench.device(bench.registration).reason


def test_the_probe_after_a_timeout_is_charged_to_the_jobs_user(bench):
    job_id = bench.submit(cases=[ENDLESS], timeout_s=0.05)
    bench.worker.look_for_work()
    job, (ann,) = bench.job(job_id), bench.read(users.everyone)
    assert (job.state, bench.state) == ("failed", "idle")
    assert ann.used_s > (job.finished_at - job.started_at).total_seconds()


def test_one_killed_executor_does_not_fail_a_probe(bench, monkeypatch):
    def run_and_die(*_, **__):
        monkeypatch.undo()
        bench.supervisor.close()
        raise ExecutorFailed("the executor died of signal 9")

    monkeypatch.setattr(bench.supervisor, "run", run_and_die)
    bench.worker.health.suspect("it crashed")
    bench.worker.tick()
    assert bench.state == "idle"


def test_a_chip_that_another_process_holds_is_busy_and_comes_back(bench, monkeypatch):
    monkeypatch.setattr(bench.supervisor, "open", raising(DeviceBusy("process 7 holds it")))
    job_id = bench.submit()
    bench.worker.look_for_work()
    assert bench.job(job_id).waiting.endswith("is busy: process 7 holds it")
    monkeypatch.undo()
    until(lambda: bench.worker.tick() or bench.job(job_id).ended, "the chip to be tried again")
    assert (bench.job(job_id).state, bench.job(job_id).attempts) == ("succeeded", 1)


@pytest.mark.parametrize(("command", "state"), [(None, "quarantined"), ("tt-smi -r", "idle")])
def test_a_hung_chip_is_reset_only_if_that_is_allowed(bench, monkeypatch, command, state):
    bench.start(bench.supervisor, reset_command=command)
    hang = ExecutorFailed("TIMEOUT: device timeout", final=True)
    monkeypatch.setattr(bench.supervisor, "run", raising(hang))
    monkeypatch.setattr(bench.supervisor, "reset", monkeypatch.undo)
    job_id = bench.submit()
    bench.worker.look_for_work()
    assert (bench.job(job_id).state, bench.job(job_id).attempts) == ("failed", 1)
    assert bench.state == state


def test_a_sound_chip_stays_in_service_after_ttnn_gives_up_on_a_case(bench, monkeypatch):
    def give_up(*_, **__):
        monkeypatch.undo()
        raise ExecutorFailed("TIMEOUT: device timeout", final=True)

    monkeypatch.setattr(bench.supervisor, "run", give_up)
    job_id = bench.submit(cases=2)
    bench.worker.look_for_work()
    job = bench.job(job_id)
    assert (job.progress.done, job.progress.failed, bench.state) == (2, 1, "idle")


def test_a_crash_that_repeats_fails_its_case_and_the_rest_run(bench, monkeypatch):
    run, killed = bench.supervisor.run, []

    def run_and_kill(request, **options):
        if request.config["count"] == ENDLESS["count"]:
            killed.append(bench.supervisor.executor_pid)
            options["interrupted"] = lambda: os.kill(killed[-1], signal.SIGKILL)
        return run(request, **options)

    monkeypatch.setattr(bench.supervisor, "run", run_and_kill)
    job_id = bench.submit(cases=[ENDLESS, ENDLESS, CASE, ENDLESS])
    bench.worker.look_for_work()
    job = bench.job(job_id)
    assert job.error == "3 of 4 cases failed; case 0: the executor died of signal 9 (Killed)"
    assert (job.progress.done, bench.state) == (4, "idle")
    assert len(killed) == 2 + 1 + 2, "only the first crash in a row is tried again"


def test_only_the_case_that_passes_the_memory_ceiling_fails(bench, supervisors, monkeypatch):
    monkeypatch.setenv("TTBENCH_MAX_MEMORY", "400MiB")
    bench.start(supervisors("cpu", **vars(WorkerSettings().supervisor_options)))
    large = {**CASE, "delta": 8, "count": 2**24, "nruns": 100}  # 1 GiB
    job = {"cases": [large, CASE], "target": {"device": bench.registration.device}}
    with pytest.raises(InvalidInput, match="419,430,400 are available"):
        bench.submit(**job)
    device = bench.device(bench.registration)  # as it was before an admin set the ceiling
    device.description = replace(device.description, host_memory_bytes=2**34)
    job_id = bench.write(jobs.submit, "ann", plan_job(json.dumps(job).encode(), [device])).id
    bench.worker.look_for_work()
    assert bench.job(job_id).error.startswith("1 of 2 cases failed; case 0: out of memory")
    assert bench.state == "idle"


def test_a_simulators_fault_is_the_cases_error_and_the_job_goes_on(bench, supervisors):
    need_simulator()
    bench.start(supervisors("sim:blackhole"))
    multicast = case("matmul", tensor(1, 1, 32, 128), tensor(1, 1, 128, 64), nruns=1)
    cases = [multicast, case("clone", tensor(), nruns=1)]
    job_id = bench.submit(cases=cases, kind="op", target={"device": bench.registration.device})
    bench.worker.look_for_work()
    job = bench.job(job_id)
    assert job.error.startswith("1 of 2 cases failed; case 0: MulticastOrderError: NoC1")
    assert "\n" not in job.error
    assert "stopping the tt-metal host" in bench.read(lifecycle.read_log, job_id)
    assert (job.progress.done, job.attempts, bench.state) == (2, 1, "idle")


def test_a_reserved_or_idle_device_is_closed_and_opens_for_the_next_job(bench):
    bench.write(reservations.reserve, "cpu", bench.ann, 60)
    bench.worker.tick()
    device = bench.device(bench.registration)
    assert device.reservation.since and not device.is_open and not bench.supervisor.is_open
    bench.start(bench.supervisor, idle_close_s=0)
    assert not bench.supervisor.is_open, "a restarted worker took a chip that was lent out"

    bench.write(reservations.release, "cpu", bench.ann)
    job_id = bench.submit()
    bench.worker.tick()
    assert bench.job(job_id).state == "succeeded"
    assert not bench.supervisor.is_open


def test_a_long_suite_gives_way_and_then_finishes(bench, monkeypatch):
    monkeypatch.setattr("ttbench_worker.attempt._YIELD_CHECK_S", 0)
    bench.start(bench.supervisor, time_slice_s=0)
    bench.add_user("bob")
    suite, short, run = bench.submit(cases=3), [], bench.supervisor.run

    def run_as_a_rival_arrives(*args, **options):
        short[:] = short or [bench.submit("bob")]
        return run(*args, **options)

    monkeypatch.setattr(bench.supervisor, "run", run_as_a_rival_arrives)
    bench.worker.look_for_work()
    suite, short = bench.job(suite), bench.job(*short)
    assert suite.started_at < short.started_at < short.finished_at < suite.finished_at
    assert (suite.state, suite.attempts) == ("succeeded", 1)


def test_stopping_finishes_the_case_and_hands_the_rest_back(bench, monkeypatch):
    job_id, run = bench.submit(cases=3), bench.supervisor.run
    stopper = Thread(target=bench.worker.stop, args=[120])

    def run_as_the_signal_arrives(*args, **options):
        stopper.start()
        until(bench.worker._stopping.is_set, "the stop to begin")
        return run(*args, **options)

    monkeypatch.setattr(bench.supervisor, "run", run_as_the_signal_arrives)
    bench.worker.look_for_work()
    stopper.join()
    job = bench.job(job_id)
    assert (job.state, job.progress.done, bench.supervisor.is_open) == ("queued", 1, False)


def test_a_card_that_is_still_open_after_a_lease_is_busy_and_charged(bench, card, host):
    bench.start(card())
    plan = plan_lease(LeaseRequest(host="box", seconds=1), bench.read(devices.all_devices))
    job_id = bench.write(leases.create, "ann", plan, 60)
    worker = Thread(target=bench.worker.look_for_work)
    worker.start()
    grant = until(lambda: bench.read(leases.get, job_id, bench.ann).grant, "the grant", pause_s=0)
    host.held_by(0, 4242)
    assert grant.environment == {"TT_VISIBLE_DEVICES": ADDRESS} and not bench.supervisor.is_open
    worker.join()
    assert (bench.job(job_id).state, bench.state) == ("succeeded", "busy")
    assert "process 4242, since the lease of ann" in bench.device(bench.registration).reason
    bench.age_device(bench.registration, borrower_paid_at=100)
    bench.worker.health.probe()
    assert bench.used_s("ann") == pytest.approx(101, abs=10)
