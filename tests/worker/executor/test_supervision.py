"""A real executor process, with a backend that misbehaves."""

import hashlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.supervisors import ADDRESS, all_ended, family, order, wait_until
from ttbench_worker.errors import CaseTimedOut, DeviceBusy, DiskFull, ExecutorFailed, Interrupted
from ttbench_worker.executor.log import MAX_FILE_BYTES
from ttbench_worker.executor.supervisor import ExecutorSupervisor, SupervisorOptions


def run(supervisor, do="nothing", **arguments):
    return supervisor.run(order(do), **{"timeout_s": 60} | arguments)


def once_printed(supervisor, text):
    return lambda: text in supervisor.take_log()


def test_one_executor_serves_every_case_and_outlives_the_thread_that_started_it(card):
    supervisor = card()
    with ThreadPoolExecutor() as pool:
        description = pool.submit(supervisor.open).result()
    pid = supervisor.executor_pid
    assert (description.mesh, description.software["driver"]) == ((1, 1), "2.10.1")
    assert run(supervisor).device_cycles == 1
    assert supervisor.open() == description
    assert supervisor.executor_pid == pid == os.getpgid(pid)


def test_blobs_arrive_whole(card):
    blobs = {"large": os.urandom(5 << 20), "empty": b""}
    seen = card().check(order(blobs=blobs), timeout_s=60)["blobs"]
    assert seen == {key: hashlib.sha256(blob).hexdigest() for key, blob in blobs.items()}


def test_no_credential_reaches_the_executor(card, monkeypatch):
    names = ["TTBENCH_TOKEN", "TTBENCH_DATABASE_URL", "PGPASSWORD", "CELERY_BROKER_URL", "MY_OWN"]
    for name in [*names, "AWS_SECRET_ACCESS_KEY", "TT_API_TOKEN"]:
        monkeypatch.setenv(name, "hunter2")
    environment = card().check(order(), timeout_s=60)["environment"]
    assert environment["TT_VISIBLE_DEVICES"] == ADDRESS
    assert "hunter2" not in str(environment)


def test_an_exception_fails_only_its_case(card):
    supervisor = card()
    outcome = run(supervisor, "fail")
    assert (outcome.verified, outcome.error) == (False, "no such kernel")
    assert "Traceback" in supervisor.take_log()
    assert supervisor.take_log() == ""
    assert supervisor.check(order("fail"), timeout_s=60) == {"error": "no such kernel"}
    assert supervisor.is_open


def test_a_lost_device_fails_only_its_case_and_gets_a_new_executor(card):
    supervisor = card()
    supervisor.open()
    first = supervisor.executor_pid
    assert run(supervisor, "lose_device").error == "the fabric did not start"
    assert run(supervisor, "nothing").verified
    assert supervisor.executor_pid != first


def test_a_crash_gives_the_last_lines_and_the_next_case_runs(card):
    supervisor = card()
    run(supervisor, "start_child")
    processes = family(supervisor.executor_pid)
    with pytest.raises(ExecutorFailed, match=r"(?s)signal 11.*last words") as caught:
        run(supervisor, "crash")
    assert caught.value.cause == "the executor died of signal 11 (Segmentation fault)"
    assert not caught.value.final
    assert not supervisor.is_open
    wait_until(lambda: all_ended(processes))
    assert run(supervisor).verified


@pytest.mark.skipif(sys.platform != "linux", reason="needs glibc and libstdc++")
@pytest.mark.parametrize(
    ("do", "cause"),
    [
        ("throw_natively", r"TT_FATAL @ cb.cpp:7: fits info: L1 is full; .* signal 6"),
        ("free_twice", r".*double free.*; .* signal 6"),
        ("crash", r"the executor died of signal 11"),
    ],
)
def test_a_crash_names_its_own_cause_first_and_not_an_earlier_cases(card, do, cause):
    supervisor = card()
    run(supervisor, "fail")
    with pytest.raises(ExecutorFailed, match=f"^{cause}"):
        run(supervisor, do)


def test_a_crash_is_noticed_though_a_fork_holds_the_socket(card):
    supervisor = card()
    supervisor.open()
    processes = family(supervisor.executor_pid)
    with pytest.raises(ExecutorFailed, match="signal 11"):
        run(supervisor, "fork_and_crash")
    wait_until(lambda: all_ended(processes))


def test_an_executor_killed_while_idle_takes_its_children_along_and_is_replaced(card):
    supervisor = card()
    run(supervisor, "start_child")
    processes = family(supervisor.executor_pid)
    processes[0].kill()
    wait_until(lambda: all_ended(processes) and not supervisor.is_open)
    assert run(supervisor).verified


def test_ttnns_own_timeout_is_final(card):
    supervisor = card()
    with pytest.raises(ExecutorFailed, match="device timeout") as caught:
        run(supervisor, "time_out_on_device")
    assert caught.value.final
    assert not supervisor.is_open


def test_the_memory_ceiling_counts_children_and_not_address_space(card):
    supervisor = card(max_memory_bytes=200 << 20)
    assert supervisor.open().host_memory_bytes == 200 << 20
    assert run(supervisor, "map_much").verified
    with pytest.raises(ExecutorFailed, match=r"^out of memory: .* allows 200 MiB"):
        run(supervisor, "hoard")
    assert run(supervisor).verified


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_case_that_finds_no_room_has_not_failed(card):
    with pytest.raises(DiskFull, match="No space left on device"):
        run(card(), "run_out_of_room")


def test_a_hung_case_is_killed_at_its_limit(card):
    supervisor = card()
    run(supervisor, "start_child")
    processes = family(supervisor.executor_pid)
    with pytest.raises(CaseTimedOut, match=r"0\.3 s"):
        run(supervisor, "hang", timeout_s=0.3)
    wait_until(lambda: all_ended(processes))
    assert run(supervisor).verified


def test_an_interrupted_case_closes_the_device_even_under_a_background_worker(card):
    supervisor = card(stop_waits_s=(60, 60))
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with pytest.raises(Interrupted):
            run(supervisor, "sleep", interrupted=once_printed(supervisor, "sleeping"))
    finally:
        signal.signal(signal.SIGINT, before)
    assert "closed cleanly" in supervisor.take_log()


def test_signals_escalate(card):
    supervisor = card(stop_waits_s=(1, 1))
    with pytest.raises(Interrupted):
        run(supervisor, "name_signals", interrupted=once_printed(supervisor, "sleeping"))
    assert supervisor.take_log().split() == ["SIGINT", "SIGTERM"]
    assert not supervisor.is_open


def test_a_crash_at_exit_is_no_failure(card):
    supervisor = card()
    assert run(supervisor, "crash_at_exit").verified
    supervisor.close()
    assert supervisor.take_log().startswith("closed cleanly\nlast words")


def test_output_is_bounded_and_printable(card):
    supervisor = card()
    run(supervisor, "flood")
    log = supervisor.take_log()
    assert log.endswith("the end\n")
    assert "\0" not in log
    assert len(log) < 300_000
    assert sum(f.stat().st_size for f in supervisor.folder.glob("logs/*")) < 2.1 * MAX_FILE_BYTES


def test_a_leader_closes_its_chip_only_once_its_mesh_needs_it(card, host):
    leader = card()
    leader.open()
    mesh = ExecutorSupervisor(leader.device, host.settings, SupervisorOptions(), leader)
    assert leader.is_open
    try:
        mesh.vacate()
        assert not leader.is_open
    finally:
        mesh.release()


def test_restarts_leak_no_descriptor(card):
    supervisor, worker = card(), psutil.Process()
    supervisor.hold()
    supervisor.vacate()  # which takes the lock on its use too
    before = worker.num_fds()
    for _ in range(2):
        with pytest.raises(ExecutorFailed):
            run(supervisor, "crash")
    wait_until(lambda: worker.num_fds() <= before)


class TestOpening:
    def test_a_failure_gives_its_reason(self, card, monkeypatch):
        monkeypatch.setenv("TT_SCRIPT", "fail")
        with pytest.raises(ExecutorFailed, match=f"{ADDRESS} did not open: no such kernel"):
            card().open()

    def test_it_has_a_deadline_and_a_monitor_is_no_excuse(self, host, card, monkeypatch):
        monkeypatch.setenv("TT_SCRIPT", "hang")
        host.held_by(0, 47)
        host.write("proc/47/comm", "tt-smi")
        with pytest.raises(ExecutorFailed, match=r"did not open within 0\.3 s"):
            card(open_timeout_s=0.3).open()

    @pytest.mark.parametrize(("script", "timeout_s"), [("wait_for_chip", 200), ("hang", 0.3)])
    def test_a_held_chip_is_busy(self, host, card, monkeypatch, script, timeout_s):
        monkeypatch.setenv("TT_SCRIPT", script)
        host.held_by(0, 47, 47)
        host.write("proc/47/comm", "pytest")
        supervisor = card(open_timeout_s=timeout_s)
        with pytest.raises(DeviceBusy, match=r"held by process 47 \(pytest\)"):
            supervisor.probe()
        assert not supervisor.is_open

    def test_it_can_be_interrupted(self, card, monkeypatch):
        monkeypatch.setenv("TT_SCRIPT", "hang")
        supervisor = card()
        with pytest.raises(Interrupted):
            supervisor.open(interrupted=once_printed(supervisor, "hanging"))

    def test_an_executor_that_sees_other_chips_is_stopped(self, card, monkeypatch):
        monkeypatch.setenv("TT_SCRIPT_CHIPS", "4")
        with pytest.raises(ExecutorFailed, match=r"pinning failed.*4 chips"):
            card().open()


WORKER = """
import sys, threading
from tests.support.supervisors import order
from ttbench.settings import Settings
from ttbench_worker.devices.specs import resolve
from ttbench_worker.executor.supervisor import ExecutorSupervisor, SupervisorOptions

(device,) = resolve(sys.argv[1], Settings())
supervisor = ExecutorSupervisor(device, Settings(), SupervisorOptions())
supervisor.run(order("start_child"), timeout_s=60)
supervisor.run(order(sys.argv[2]), timeout_s=600, interrupted=lambda: print(supervisor.take_log()))
"""


def kill_a_worker_during(do, spec, pytestconfig):
    command = [sys.executable, "-uc", WORKER, spec, do]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as worker:
        next(line for line in worker.stdout if line.startswith(do.encode()))
        processes = family(worker.pid)
        worker.kill()
    assert len(processes) == 4  # the worker, the executor, its guard and its child
    return processes


def test_a_hung_executor_and_its_children_die_with_the_worker(card, tmp_path, pytestconfig):
    (tmp_path / "libttsim.so").touch()
    (tmp_path / "soc_descriptor.yaml").write_text("arch_name: BLACKHOLE")
    processes = kill_a_worker_during("hang", f"sim:{tmp_path}/libttsim.so", pytestconfig)
    wait_until(lambda: all_ended(processes))


def test_a_dead_workers_card_stays_locked_until_its_executor_is_gone(card, pytestconfig):
    processes = kill_a_worker_during("sleep", "tt:0", pytestconfig)
    card().hold()
    assert all_ended(processes[:2])
    wait_until(lambda: all_ended(processes))
