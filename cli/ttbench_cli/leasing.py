"""A lease's client: it waits, runs the shell, keeps answering, and ends the shell's processes."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Event, Thread

from ttbench.client import Client
from ttbench.errors import LimitReached, TTBenchError, Unavailable
from ttbench.models.leases import Grant, Lease
from ttbench_cli.job_tables import standing
from ttbench_cli.options import format_duration
from ttbench_cli.terminal import complain

_TIME_UP, _CANNOT_RUN, _NOT_FOUND = 124, 126, 127  # as timeout(1) has them
_TICK_S = 0.1
_QUIET_S = 1  # a shorter wait is not worth telling of
_SKEW_S = 1  # by so much, the worker may see the end before this client does
_RENEW_S = 5
_WARNINGS_S = (300.0, 60.0)
# Only SIGINT lets Python close a chip, and only SIGHUP ends a shell that has a prompt.
_LADDER = ([signal.SIGINT], 20), ([signal.SIGHUP, signal.SIGTERM], 10), ([signal.SIGKILL], 5)
_MESH_GRAPH = "TT_MESH_GRAPH_DESC_PATH"
_STALE = "TT_VISIBLE_DEVICES", "TT_METAL_VISIBLE_DEVICES", _MESH_GRAPH


def run_on_lease(client: Client, lease: Lease, argv: Sequence[str]) -> int:
    """Returns the status to exit with."""
    for warning in lease.job.warnings:
        complain(f"warning: {warning}")
    holder, status = _Holder(client, lease), None
    try:
        if grant := holder.wait_for_turn():
            status = holder.run(argv, grant)
    finally:
        holder.give_back(status)
    if holder.signalled:
        return 128 + holder.signalled
    return 1 if status is None else status


class _Holder:
    def __init__(self, client: Client, lease: Lease) -> None:
        self._client, self._lease, self._name = client, lease, f"lease {lease.job.id}"
        self._heard_at = time.monotonic()
        self._refusal: TTBenchError | None = None
        self._done = Event()
        self.signalled = 0
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, self._note_signal)
        Thread(target=self._keep_renewing, daemon=True).start()

    def wait_for_turn(self) -> Grant | None:
        told, began = None, time.monotonic()
        while not (why := self._why_over()):
            job = (lease := self._lease).job
            if lease.grant:
                return lease.grant
            place = job.queue and (job.queue.position, job.queue.reason)
            if place and place != told and time.monotonic() - began > _QUIET_S:
                complain(f"{self._name} waits, {standing(job)}")
                told = place
            time.sleep(_TICK_S)
        complain(f"{self._name} did not begin: {why}")
        return None

    def run(self, argv: Sequence[str], grant: Grant) -> int:
        lease = self._lease
        length_s = lease.job.timeout_s
        ends_at = self._heard_at + (lease.left_s or 0)
        warnings = [s for s in _WARNINGS_S if s < length_s / 2] or [length_s / 4]
        devices = ", ".join(lease.job.members)
        complain(f"{self._name}: you have {devices} for {format_duration(length_s)}")
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the command
        with NamedTemporaryFile("w", suffix=".textproto") as graph:
            found = {k: v for k, v in os.environ.items() if k not in _STALE} | grant.environment
            if grant.mesh_graph:
                print(grant.mesh_graph, file=graph, flush=True)
                found[_MESH_GRAPH] = graph.name
            try:
                shell = _Shell(argv, found, lease.job.id)
            except OSError as error:
                complain(f"error: could not start {argv[0]!r}: {error.strerror}")
                return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
            try:
                while (status := shell.status()) is None:
                    left_s = ends_at - time.monotonic()
                    if left_s <= 0 or (self._lease.job.ended and left_s < _SKEW_S):
                        complain(f"{self._name} is over: its time is up")
                        return _TIME_UP
                    if why := self._why_over():
                        complain(f"{self._name} is over: {why}")
                        return 1
                    if warnings and left_s <= warnings[0]:
                        complain(f"{self._name} ends in {format_duration(warnings.pop(0))}")
                    time.sleep(_TICK_S)
                return status
            finally:
                shell.end_processes()

    def give_back(self, status: int | None) -> None:
        self._done.set()
        try:
            self._client.end_lease(self._lease.job.id, status)
        except TTBenchError as error:
            silence = format_duration(self._lease.silence_s)
            complain(f"warning: {error}. The service ends {self._name} within {silence}")

    def _why_over(self) -> str | None:
        job = self._lease.job
        if self.signalled:
            return "this command was stopped"
        if job.ended or self._refusal:
            return str(self._refusal or job.error or "it was ended from elsewhere")
        if time.monotonic() - self._heard_at > self._lease.silence_s:
            return "the service has not answered, and may give the chips to another"
        return None

    def _note_signal(self, number: int, _frame: object) -> None:
        self.signalled = self.signalled or number

    def _keep_renewing(self) -> None:
        is_first = True
        while not (self._lease.job.ended or self._done.wait(_TICK_S)):
            lease = self._lease
            # The grant is no change of state, so a wait could outlast it.
            is_near = not lease.grant and (lease.job.state == "running" or is_first)
            wait_s, is_first = 0 if is_near else min(_RENEW_S, lease.silence_s / 4), False
            try:
                lease = self._client.renew_lease(lease.job.id, wait=wait_s)
            except (Unavailable, LimitReached):
                self._done.wait(1)
            except TTBenchError as error:
                self._refusal = error
                return
            else:
                self._heard_at, self._lease = time.monotonic(), lease


class _Shell:
    """Its processes are those that inherited its mark, wherever they have gone since."""

    def __init__(self, argv: Sequence[str], environment: dict[str, str], lease_id: int) -> None:
        marks = {"TTBENCH_LEASE": str(lease_id), "TTBENCH_LEASE_CLIENT": str(os.getpid())}
        self._marks = {f"{name}={value}".encode() for name, value in marks.items()}
        self._process = subprocess.Popen(argv, env=environment | marks)

    def status(self) -> int | None:
        status = self._process.poll()
        return 128 - status if status and status < 0 else status

    def end_processes(self) -> None:
        for numbers, wait_s in _LADDER:
            spared = (
                set(filter(_outlasts_sigint, self._pids())) if signal.SIGINT in numbers else set()
            )
            for pid in self._pids() - spared:
                for number in (*numbers, signal.SIGCONT):
                    with suppress(OSError):
                        os.kill(pid, number)
            began, told = time.monotonic(), False
            while (left := self._pids() - spared) and time.monotonic() - began < wait_s:
                if not told and time.monotonic() - began > _QUIET_S:
                    told, pids = True, ", ".join(map(str, sorted(left)))
                    complain(f"waiting up to {wait_s} s for these processes to end: {pids}")
                time.sleep(_TICK_S)

    def _pids(self) -> set[int]:
        found = {self._process.pid} if self._process.poll() is None else set()
        for file in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):  # it has ended, or is another user's
                if self._marks <= set(file.read_bytes().split(b"\0")):
                    found.add(int(file.parent.name))
        return found


def _outlasts_sigint(pid: int) -> bool:
    """A script's background job ignores it. A shell with a prompt, known by its ignoring SIGTERM,
    only starts a new line."""
    with suppress(OSError):
        if found := re.search(r"SigIgn:\s*(\w+)", Path(f"/proc/{pid}/status").read_text()):
            return any(
                int(found[1], 16) >> (each - 1) & 1 for each in (signal.SIGINT, signal.SIGTERM)
            )
    return False
