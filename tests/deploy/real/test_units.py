"""The units under a real systemd, set up by the commands that the manual gives."""

import json

import pytest

from tests.deploy.real.machine import Machine
from tests.support.manual import blocks
from tests.support.queue import CASE, ENDLESS
from tests.support.servers import until

pytestmark = pytest.mark.timeout(3600)

PREPARE = """
apt-get update
apt-get install --yes --no-install-recommends systemd dbus libpam-systemd polkitd sudo
for user in ann bob; do useradd --create-home --shell /bin/bash $user; done
mkdir -p /home/ann/.local/bin && ln -s /opt/ttbench/bin/ttbench /home/ann/.local/bin/
chown -R ann: /home/ann
"""
DATABASE_URL = "sqlite:////home/ann/lab.db?timeout=30&cached_statements=64"


def manual(marker):
    (block,) = [block for block in blocks("docs/deploying.md", "sh") if marker in block]
    return block


class Lab(Machine):
    def install(self):
        edit = f"echo \"TTBENCH_DATABASE_URL='{DATABASE_URL}'\" >> ~/.config/ttbench/environment"
        script = manual("enable-linger").replace("# then edit it", f"; {edit}")
        self.token = self.log_in("ann", script.replace("tt:0000:01:00.0", "cpu:0-0")).split()[-1]

    def ttbench(self, arguments):
        """As bob, so that nothing depends on ann being logged in."""
        service = f"TTBENCH_URL=http://127.0.0.1:8000 TTBENCH_TOKEN={self.token}"
        return f"{service} /opt/ttbench/bin/ttbench {arguments}"

    def ask(self, arguments):
        return json.loads(self.as_root(self.ttbench(f"{arguments} --json")))

    def await_devices(self, *names):
        def serving():
            devices = self.succeeds(self.ttbench("devices")) and self.ask("devices")
            return sorted(d["name"] for d in devices or [] if d["state"] != "offline") == [*names]

        until(serving, f"the workers of {names}", 300, pause_s=2)

    def submit(self, case, flags=""):
        (self.root / "home/suite.json").write_text(json.dumps([case]))
        return self.as_root(self.ttbench(f"submit /home/suite.json {flags}"))


@pytest.fixture(scope="module")
def lab(images, tmp_path_factory):
    container = images.container("cpu-worker")
    container.change(PREPARE)
    with Lab(container, tmp_path_factory.mktemp("machine")) as lab:
        lab.install()
        yield lab


def test_a_job_runs_after_the_user_has_logged_out(lab):
    lab.await_devices("lab1/cpu:0")
    assert "succeeded" in lab.submit(CASE, "--wait")
    assert (lab.root / "home/ann/lab.db").exists()


def test_a_killed_worker_is_started_again(lab):
    unit = "ttbench-worker@cpu:0-0"
    lab.log_in("ann", f"systemctl --user kill --kill-whom=main --signal=KILL {unit}")
    assert "succeeded" in lab.submit(CASE, "--wait")
    assert lab.log_in("ann", f"systemctl --user show --value -p NRestarts {unit}") == "1\n"


def lock_outlives_its_maker(lab):
    lab.log_in("bob", "touch /dev/shm/ttbench-0000:01:00.0.lock")
    until(lambda: not lab.succeeds("loginctl show-user bob"), "logind to forget bob", pause_s=1)
    return lab.succeeds("test -e /dev/shm/ttbench-0000:01:00.0.lock")


def test_the_settings_for_root_keep_locks_and_give_workers_time(lab):
    assert not lock_outlives_its_maker(lab)
    lab.as_root(manual("user-manager.conf"))
    assert lock_outlives_its_maker(lab)
    limit = lab.as_root("systemctl show --value -p TimeoutStopUSec user@$(id -u ann).service")
    assert limit == "3min\n"


def test_a_spec_with_a_comma_survives_a_reboot_and_so_does_its_job(lab):
    lab.log_in("ann", "systemctl --user disable --now ttbench-worker@cpu:0-0")
    lab.log_in("ann", manual("DEVICE=").replace("tt:0,1", "cpu:0,1"))
    lab.await_devices("lab1/cpu:0-1")
    lab.submit(ENDLESS)
    until(lambda: lab.ask("jobs")[0]["state"] == "running", "the job to start", pause_s=2)
    lab.shut_down()
    lab.boot()
    lab.await_devices("lab1/cpu:0-1")
    until(lambda: lab.ask("jobs")[0]["state"] == "running", "the job to resume", pause_s=2)
    job = lab.ask("jobs")[0]["id"]
    assert "stopped" in lab.as_root(lab.ttbench(f"logs {job}"))
    lab.as_root(lab.ttbench(f"cancel {job}"))
