"""An image's files, booted by systemd in namespaces of their own, with only a loopback network."""

import json
import os
import signal
import subprocess
from pathlib import Path
from uuid import uuid4

from tests.support.deployment import ROOT, run
from tests.support.servers import until

# With these, it could change the kernel that it shares with this machine.
_WITHHELD = (
    "AUDIT_CONTROL", "AUDIT_READ", "AUDIT_WRITE", "MKNOD", "SYSLOG", "SYS_BOOT", "SYS_MODULE",
    "SYS_RAWIO", "SYS_TIME",
)  # fmt: skip
_POWER_OFF = signal.SIGRTMIN + 4


def _cgroup_root():
    return Path(run("findmnt", "-nf", "--types", "cgroup2", "--output", "TARGET").strip())


class Machine:
    def __init__(self, container, folder):
        self.root, self.log = container.root, folder / "console"
        (self.root / "etc/hostname").write_text("lab1\n")
        (self.root / "clone").mkdir()

    def __enter__(self):
        self.boot()
        return self

    def __exit__(self, *_):
        self.shut_down()

    def boot(self):
        self.cgroup = _cgroup_root() / f"ttbench-test-{uuid4().hex}"
        self.cgroup.mkdir()
        reader, writer = os.pipe()
        command = [
            *("sh", "-ec", f'echo $$ > {self.cgroup}/cgroup.procs; exec "$@"', "-", "bwrap"),
            *(f"--unshare-{name}" for name in ("pid", "ipc", "net", "uts", "cgroup")),
            *("--as-pid-1", "--die-with-parent", "--info-fd", str(writer)),
            *(word for name in _WITHHELD for word in ("--cap-drop", f"CAP_{name}")),
            *("--bind", self.root, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/run"),
            *("--ro-bind", "/proc/sys", "/proc/sys", "--perms", "1777", "--tmpfs", "/dev/shm"),
            *("--ro-bind", "/sys", "/sys", "--bind", self.cgroup, "/sys/fs/cgroup"),
            *("--ro-bind", ROOT / "deploy", "/clone/deploy"),
            *("--clearenv", "--setenv", "container", "bwrap", "/lib/systemd/systemd"),
            *("systemd.mask=timers.target", "systemd.mask=e2scrub_reap.service"),  # disks' upkeep
        ]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=[writer]
            )
        os.close(writer)
        with os.fdopen(reader) as info:
            self.pid = json.load(info)["child-pid"]

        def booted():
            assert self.process.poll() is None, self.log.read_text()
            return self.succeeds("systemctl is-active multi-user.target")

        until(booted, "systemd", 180, pause_s=0.5)

    def shut_down(self):
        if self.process.poll() is None:
            os.kill(self.pid, _POWER_OFF)
        try:
            self.process.wait(240)
        finally:
            (self.cgroup / "cgroup.kill").write_text("1")
            until(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text(), "its end")
            for folder, _, _ in os.walk(self.cgroup, topdown=False):
                Path(folder).rmdir()

    def _inside(self, *command):
        enter = ["nsenter", f"--target={self.pid}", "--all", "--root", "--wd"]
        return [*enter, "env", "-i", "PATH=/usr/sbin:/usr/bin", *command]

    def as_root(self, script):
        return run(*self._inside("sh", "-ec", f"cd /clone\n{script}"))

    def succeeds(self, script):
        return not subprocess.run(self._inside("sh", "-ec", script), capture_output=True).returncode

    def log_in(self, user, script):
        """Run a script in a session of logind's, which then ends."""
        session = ["--property=PAMName=login", f"--uid={user}", "--working-directory=/clone"]
        command = ["systemd-run", "--quiet", "--pipe", "--collect", *session, "bash", "-le"]
        return run(*self._inside(*command), input=script)
