"""Two workers with one simulated chip each: jobs of both chips, leases, and workers that fail."""

import json
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import clusters
from tests.support.commands import need_sandbox
from tests.support.needs import need_simulator
from tests.support.ops import case, tensor
from tests.support.queue import CASE
from tests.support.servers import until
from tests.support.stack import TTBENCH, Cluster, alive, environment, executors
from ttbench import Client
from ttbench.errors import Forbidden

SHARDED = case("clone", tensor(32, 64, shard_dim=1), mesh=[1, 2])
BOTH = {"chips": 2}
OPEN = "import ttnn; m = ttnn.open_mesh_device(); print('sees', m.get_num_devices())"
OPEN += "; ttnn.close_mesh_device(m)"


class Lab(Cluster):
    def start(self):
        super().start()
        self.file = clusters.p150(self.folder, 2)
        self.names = [f"lab/sim:blackhole:p150x2.yaml:{chip}" for chip in (0, 1)]
        self.workers = [self.serve(chip) for chip in (0, 1)]
        self.settle()

    def serve(self, chip):
        spec = f"sim:blackhole:{self.file}:{chip}"
        return self.start_worker(spec, "--commands", host="lab", wait=False)

    def states(self):
        return [d.state for d in sorted(self.client.devices(), key=lambda device: device.name)]

    def settle(self):
        until(lambda: self.states() == ["idle"] * 2, "both devices to be idle", 240, 0.25)

    def run_singles(self):
        """One on each chip."""
        self.settle()
        parent, results = self.run({"cases": [CASE], "target": {"each": True}})
        assert parent.state == "succeeded"
        assert sorted((r.device.name, r.device.mesh) for r in results) == [
            (name, (1, 1)) for name in self.names
        ]

    def openers(self):
        """For each chip, the executors that were given it."""
        found = [[], []]
        for process in psutil.process_iter(["cmdline", "environ"]):
            given = process.info["environ"] or {}
            is_ours = given.get("TT_METAL_MOCK_CLUSTER_DESC_PATH") == str(self.file)
            if is_ours and "launcher.py" in " ".join(process.info["cmdline"] or []):
                for chip in given["TT_VISIBLE_DEVICES"].split(","):
                    found[int(chip)].append(given["TT_METAL_CACHE"])
        return [set(caches) for caches in found]  # an executor's forks share its cache

    def shell(self, *args, token=None):
        env = environment(url=self.url, token=token or self.token, host_name="lab")
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*TTBENCH, "shell", *args], env=env, text=True, **pipes)
        self.processes.append(process)
        return process

    def last_lease(self):
        return next(self.client.jobs(kind="lease"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory, postgres, redis_server):
    need_simulator()
    need_sandbox()
    folder = tmp_path_factory.mktemp("lab")
    settings = {"lease_s": 10, "poll_s": 0.3, "lease_silence_s": 10, "require_leases": True}
    with Lab(folder, postgres.new_database(), redis_server.url, **settings) as stack:
        yield stack


def test_two_workers_run_an_op_on_both_chips_and_then_single_jobs_again(lab):
    job, (result,) = lab.run({"kind": "op", "cases": [SHARDED], "target": BOTH})
    assert (job.state, job.members) == ("succeeded", lab.names)
    assert (result.verified, result.verification, result.device.mesh) == (True, "reference", (1, 2))
    assert result.device.name == "lab/sim:blackhole:p150x2.yaml:0,1"
    assert job.device_class == "blackhole/wolfpine/1x2"
    lab.run_singles()


def test_tune_lists_candidates_for_a_product_on_both_chips(lab):
    product = case("matmul", tensor(64, 64, shard_dim=0), tensor(64, 64), mesh=[1, 2])
    done = lab.cli("tune", "-", "--list", input=json.dumps({"kind": "op", "cases": [product]}))
    assert done.returncode == 0 and "MultiCast(" in done.stdout, done.stderr
    assert "suit blackhole/wolfpine/1x2" in done.stderr


def test_a_command_sees_both_chips_from_its_sandbox(lab, tmp_path):
    done = lab.cli("run", "--chips", 2, "--json", "--", "python", "-c", OPEN, cwd=tmp_path)
    assert done.returncode == 0 and "sees 2" in done.stderr, done.stderr
    assert json.loads(done.stdout)["results"][0]["device"]["mesh"] == [1, 2]


@pytest.mark.parametrize("chip", [0, 1], ids=["leader", "member"])
@pytest.mark.parametrize("fault", ["killed", "frozen"])
def test_no_chip_is_held_twice_or_left_held_when_a_worker_fails(lab, chip, fault):
    def watching(condition):
        def look():
            assert all(len(each) <= 1 for each in lab.openers())
            return condition()

        return until(look, "the lab", 240, 0.2)

    lab.settle()
    job = lab.client.submit({"kind": "op", "cases": [SHARDED] * 2, "target": BOTH})
    watching(lambda: any("/mesh/" in cache for cache in lab.openers()[1]))
    single = lab.client.submit({"cases": [CASE], "target": {"device": lab.names[1]}})
    worker = lab.workers[chip]
    if fault == "killed":
        worker.kill()
        worker.wait()
        lab.workers[chip] = lab.serve(chip)
    else:
        worker.send_signal(signal.SIGSTOP)
        watching(lambda: lab.states()[chip] == "offline")
        if chip == 0:  # its executor still has both chips, so the other worker must leave its own
            watching(lambda: lab.states()[1] == "busy")
            assert "held by another worker" in lab.client.device(lab.names[1]).reason
        worker.send_signal(signal.SIGCONT)
    watching(lambda: all(lab.client.job(each.id).ended for each in (job, single)))
    job = lab.client.job(job.id)
    assert (job.state, job.attempts) == ("succeeded", 2 if chip == 0 else 1)
    assert [result.verified for result in lab.results(job) + lab.results(single)] == [True] * 3
    lab.settle()


def test_a_lease_waits_behind_a_lighter_user_pins_its_chips_and_ends_with_its_shell(lab):
    heavy = lab.client.add_user("heavy", weight=0.001).token
    light = Client(lab.url, lab.client.add_user("light", weight=1000).token)
    with pytest.raises(Forbidden, match="ttbench shell"):
        light.reserve_device(lab.names[0], 60)
    code = f"{OPEN}; input(); exit(3)"
    both = lab.shell("--chips", "2", "--", sys.executable, "-c", code, token=heavy)
    said = until(lambda: "you have" in (line := both.stderr.readline()) and line, "the lease")
    assert said.endswith(f"you have {', '.join(lab.names)} for 30m\n")
    assert not any(map(executors, lab.workers))
    first = lab.last_lease()

    one = lab.shell("--device", lab.names[1], "--", "printenv", "TT_VISIBLE_DEVICES", token=heavy)
    assert re.search(r"waits, #1, in about (29|30)m", one.stderr.readline())
    job = light.submit({"cases": [CASE], "target": {"device": lab.names[1]}})
    assert "waits, #2" in one.stderr.readline()
    assert "sees 2" in both.communicate("\n", 240)[0] and both.returncode == 3
    assert one.communicate("", 240)[0] == "1\n" and one.returncode == 0
    first = lab.client.job(first.id)
    assert (first.state, first.exit_status, first.members) == ("succeeded", 3, lab.names)
    assert lab.client.job(job.id).finished_at < lab.last_lease().started_at
    lab.settle()


def test_a_lease_warns_and_then_ends_its_shells_processes_when_its_time_is_up(lab):
    code = "import subprocess, time; p = subprocess.Popen(['sleep', '500'], start_new_session=True)"
    code += "; print(p.pid, flush=True); time.sleep(500)"
    shell = lab.shell("--for", "4s", "--", sys.executable, "-c", code)
    detached = psutil.Process(int(shell.stdout.readline()))
    said = shell.communicate(timeout=60)[1]
    assert shell.returncode == 124 and not alive([detached])
    assert said.index("ends in 1.0s") < said.index("its time is up") < said.index("Interrupt")
    assert lab.last_lease().state == "succeeded"


def test_a_lease_ends_when_its_client_stops_answering(lab):
    shell = lab.shell("--", "sh", "-c", "echo $$; exec sleep 500")
    command = psutil.Process(int(shell.stdout.readline()))
    shell.send_signal(signal.SIGSTOP)
    lease = lab.client.wait(lab.last_lease().id, timeout=60)
    assert (lease.state, lease.error) == ("failed", "its client did not answer for 10 s")
    shell.send_signal(signal.SIGCONT)
    assert "is over" in shell.communicate(timeout=60)[1]
    assert shell.returncode == 1 and not alive([command])
    lab.settle()
