"""What a command cannot do, on a worker that is root and on one that is not.

Each test makes the files, listeners and processes that it checks. The card is a made-up one.
"""

import json
import os
import pwd
import secrets
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import pytest

from tests.support import accounts
from tests.support.commands import (
    Index,
    command,
    make_wheel,
    need_sandbox,
    processes_with,
    run,
    write_files,
)
from tests.support.hosts import Host
from tests.support.needs import need
from tests.support.servers import until
from tests.support.stack import Embedded, descendants
from tests.support.supervisors import ADDRESS, install_script
from ttbench import Client

SECRET = secrets.token_hex(8)
REACH = Path(__file__).parents[1] / "support/reach.py"
PAGES = ["tenstorrent", "device_1_tenstorrent", "device_1_channel_1_tenstorrent"]


class Lab(Embedded):
    """One card of a host's two, and its CPU. The operator has mounted the lab's whole folder,
    which holds the data folder, as a careless one might."""

    def __init__(self, top, is_dropped):
        self.top, self.host, self.index = top, Host(top), Index(top / "index")
        self.host.add_chip(0, "00ff:c0:00.0")
        self.host.add_chip(1, ADDRESS)
        pages = [self.host.write(f"dev/hugepages-1G/{name}", name) for name in PAGES]
        for file in [*pages, self.host.node(0), self.host.node(1)]:
            file.chmod(0o666)
        install_script(top / "site")
        write_files(top, {"lab/weights": "1 2 3", "private/key": SECRET})
        for name in ("lab", "private"):
            (top / name).chmod(0o777)
        self.account = accounts.as_ordinary_user(top) if is_dropped else []
        if is_dropped:
            subprocess.run(["chown", "-R", f"{accounts.UID}:{accounts.UID}", top], check=True)
        super().__init__(
            top / "lab",
            "cpu",
            "tt:1",
            flags=["--mount", top / "lab"],
            prefix=[*self.account, "env", f"PYTHONPATH={top / 'site'}", f"PLAIN_NAME={SECRET}"],
            database_url="",  # SQLite, also behind proxies: its file must be out of reach
            system_root=self.host.root,
            index_url=self.index.url,
            stop_waits_s="[5, 1]",
            max_memory="600MiB",
            max_processes=100,
            max_disk="64MiB",
        )

    def user(self, name):
        return Client(self.url, self.client.add_user(name, commands=True).token)

    @property
    def worker(self):
        (found,) = (p for p in descendants(self.process) if "tt:1" in p.cmdline())
        return found


@pytest.fixture(scope="module", params=["root", "ordinary user"])
def lab(request):
    need_sandbox()
    is_root = os.geteuid() == 0
    need(is_root or request.param != "root", "run the tests as root")
    top = Path(mkdtemp())
    top.chmod(0o755)
    try:
        with Lab(top, is_dropped=is_root and request.param != "root") as lab:
            yield lab
    finally:
        shutil.rmtree(top)


def sleeper():
    """The arguments of a process that no other test has."""
    return ["sleep", f"300.{secrets.randbelow(10**9)}"]


def test_a_command_reaches_nothing_of_the_hosts_but_what_is_mounted(lab):
    data = lab.settings["data"]
    with ExitStack() as listeners:
        addresses = {
            "a port": ("127.0.0.1", 0),
            "a socket file": str(lab.top / "private/socket"),
            "an abstract socket": f"\0ttbench-{SECRET}",
        }
        for name, address in addresses.items():
            family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
            listener = listeners.enter_context(socket.create_server(address, family=family))
            addresses[name] = address if isinstance(address, str) else listener.getsockname()
        (lab.top / "private/socket").chmod(0o777)
        files = {
            "weights": lab.folder / "weights",
            "the token": data / "token",
            "the database": data / "ttbench.db",
            "a private file": lab.top / "private/key",
            "another chip": lab.host.node(0),
        }
        wanted = {"files": files, "listeners": addresses, "secret": SECRET}
        wanted |= {"worker": lab.worker.pid, "writable": lab.folder / "new"}
        argument = json.dumps(wanted, default=str)
        source = {"files": lab.client.upload({"reach.py": REACH})}
        _, inside = run(lab.client, ["python", "reach.py", argument], source=source)
        outside = subprocess.check_output([*lab.account, sys.executable, REACH, argument])
    assert json.loads(inside) == ["weights"]
    assert set(json.loads(outside)) == {*files, *addresses, "environment", "worker", "writing"}


def test_a_command_has_no_descriptor_privilege_or_namespace_to_use(lab):
    script = """
        # The fourth descriptor is the one that `ls` lists the others through.
        echo $(ls /proc/self/fd); grep -E '^(CapEff|CapBnd|NoNewPrivs)' /proc/self/status | xargs
        ls /proc/1/fd; unshare --user true; for at in / /usr /etc /dev /sys; do touch $at/x; done
        ls /etc/shadow /home /var /run
    """
    job, output = run(lab.client, script)
    assert output.splitlines() == ["0 1 2 3", f"CapEff: {0:016} CapBnd: {0:016} NoNewPrivs: 1"]
    log = lab.client.log(job.id)
    assert "unshare failed: Operation not permitted" in log
    assert log.count("Read-only file system") == 5 and log.count("No such file") == 4


def test_a_command_has_only_its_own_chip_and_huge_pages_once_the_executor_has_closed_it(lab):
    lab.run({"cases": [{"pattern": [0], "count": 1}]})
    assert lab.client.device("tt:1").is_open
    script = """
        ls /dev/tenstorrent /dev/hugepages-1G | xargs; echo $TT_VISIBLE_DEVICES
        echo used >> /dev/tenstorrent/1; echo used >> /dev/hugepages-1G/device_1_tenstorrent
    """
    source = {"setup": ["! ls /dev/tenstorrent /dev/hugepages-1G"]}
    job, output = run(lab.client, script, source=source)
    assert job.state == "succeeded", lab.client.log(job.id)
    own = " ".join(sorted(PAGES[1:]))
    assert output.splitlines() == [f"/dev/hugepages-1G: {own} /dev/tenstorrent: 1", ADDRESS]
    pages = lab.host.root / "dev/hugepages-1G"
    assert "used" in lab.host.node(1).read_text() and "used" in (pages / PAGES[1]).read_text()
    until(lambda: {file.name for file in pages.iterdir()} == set(PAGES), "its folder to go")
    until(lambda: not lab.client.device("tt:1").is_open, "the device to be listed as closed")


def test_a_user_finds_their_own_cache_again_and_nothing_of_anothers(lab, tmp_path):
    ann, bob, mark = lab.user("ann"), lab.user("bob"), f"mark-{SECRET}"
    source = {"files": ann.upload(write_files(tmp_path, {mark: ""})), "setup": [f"touch {mark}-b"]}
    places = "$TTBENCH_CACHE $TT_METAL_CACHE $HOME /tmp /dev/shm"
    job, _ = run(ann, f"for at in {places}; do touch $at/{mark} || exit; done", source=source)
    assert job.state == "succeeded"
    search = f"find /ttbench /tmp /dev -name '{mark}*' | sort"
    assert run(bob, search)[1] == ""
    assert run(ann, search)[1].split() == [f"/ttbench/{at}/{mark}" for at in ("cache", "kernels")]
    run(lab.client, f"touch $TTBENCH_CACHE/{mark}-of-the-admin")
    again = lab.client.rerun(run(bob, search)[0].id)
    assert not [piece for piece in lab.client.output(again.id) if piece.stream]


def test_a_command_waits_while_another_process_holds_its_chip(lab):
    lab.host.held_by(1, os.getpid())
    job = lab.client.submit(command("true"))
    until(lambda: f"held by process {os.getpid()}" in lab.client.log(job.id), "it to give way")
    lab.host.held_by(1)
    assert lab.client.wait(job.id).state == "succeeded"


def test_the_host_sees_an_unprivileged_account_and_no_process_outlives_its_job(lab):
    stray, own = sleeper(), sleeper()
    script = f"(trap '' INT TERM; setsid {' '.join(stray)} &); {' '.join(own)}"
    job = lab.client.submit(command(script))
    (process,) = until(lambda: processes_with(own[1]), "the command to start")
    until(lambda: processes_with(stray[1]), "its stray process to start")
    account = lab.worker.uids().real or pwd.getpwnam("nobody").pw_uid
    assert set(process.uids()) == {account} and 0 not in process.gids()
    process.terminate()
    assert lab.client.wait(job.id).exit_status == 143
    assert not processes_with(stray[1])


def test_cancelling_lets_the_command_close_its_chip(lab):
    inner = "import time\ntry: print('open'); time.sleep(300)\nfinally: time.sleep(0.5); print('closed')"  # noqa: E501
    outer = "import os, subprocess, sys; subprocess.Popen(['python', '-c', sys.argv[1]]); os.wait()"
    job = lab.client.submit(command(["python", "-c", outer, inner]))
    until(lambda: "open\n" in lab.client.log(job.id), "the command to start")
    lab.client.cancel(job.id)
    assert lab.client.wait(job.id).state == "cancelled"
    assert "closed\n" in lab.client.log(job.id)


HOGS = {
    "processes and threads": "import os, time\nfor _ in range(9):\n try: os.fork()\n except OSError: pass\ntime.sleep(99)",  # noqa: E501
    "MiB of memory": "import time; held = b'x' * (900 << 20); time.sleep(99)",
    "printed more": "while True: print('y' * 999)",
    "MiB of disk": "import time\nfor n in range(9000): open(f'f{n}', 'w')\ntime.sleep(99)",
}
HIDDEN_HOGS = [
    ("MiB of memory", "[open(f'/dev/shm/{n}', 'wb').write(bytes(50 << 20)) for n in range(14)]"),
    ("MiB of memory", "[os.write(os.memfd_create(''), bytes(50 << 20)) for _ in range(14)]"),
    ("MiB of disk", "held = [tempfile.TemporaryFile() for _ in range(4)]\n"
        "for file in held: file.write(bytes(40 << 20))"),
]  # fmt: skip


def test_each_hog_fails_only_its_own_job(lab):
    waiting = sleeper()
    neighbour = lab.client.submit(command(f"{' '.join(waiting)}; true", device="cpu"))
    (process,) = until(lambda: processes_with(waiting[1]), "the neighbour to start")
    worker = lab.worker
    hidden = [
        (cap, f"import os, tempfile, time\n{code}\ntime.sleep(99)") for cap, code in HIDDEN_HOGS
    ]
    for cap, script in [*HOGS.items(), *hidden]:
        job = lab.client.wait(lab.client.submit(command(["python", "-c", script])).id)
        assert (job.state, job.attempts) == ("failed", 1) and cap in job.error, job.error
    process.terminate()
    assert lab.client.wait(neighbour.id).state == "succeeded"
    assert run(lab.client, "true")[0].state == "succeeded" and lab.worker == worker


def test_what_a_command_leaves_cannot_lead_the_worker_astray(lab):
    key = lab.top / "private/key"
    script = f"""
        cd ttbench-out; echo kept > plain; ln -s {key} link; ln -s {key.parent} folder
        mkfifo pipe; touch "$(printf 'a\\377')"; mkdir -p ../shut/in; chmod 0 ../shut
        python -c 'import os; os.chdir("..")\nfor _ in range(1100): os.mkdir("deep"); os.chdir("deep")'
        printf '\\033]0;title\\007\\033[31mred\\033[0m\\r\\n'
    """  # noqa: E501
    job, output = run(lab.client, script)
    assert job.state == "succeeded" and output == "\\x1b]0;title\\x07red\n"
    assert [each.path for each in lab.client.artifacts(job.id)] == ["plain"]
    assert "and 3 more are left out" in job.warnings[0]

    replacing = f"rm -r ttbench-out; ln -s {key.parent} ttbench-out"
    job, output = run(lab.client, f"ls -A; {replacing}", source={"setup": [replacing]})
    assert output == "ttbench-out\n" and lab.client.artifacts(job.id) == []
    assert key.read_text() == SECRET


def test_no_code_of_a_wheel_runs_outside(lab, tmp_path):
    mark = lab.top / "private/ran"
    code = f"import os; print('it ran'); os.system('touch {mark}')\n"
    wheel = make_wheel(tmp_path, "eager", files={"eager.pth": code, "sitecustomize.py": code})
    source = {"requirements": [lab.client.upload_wheel(wheel)]}
    job, output = run(lab.client, ["python", "-c", ""], source=source)
    assert job.state == "succeeded" and "it ran" in output
    job, _ = lab.run({"cases": [{"pattern": [0], "count": 1}], "source": source})
    assert "it ran" in lab.client.log(job.id)

    (lab.index.folder / "built").mkdir()
    with tarfile.open(sdist := lab.index.folder / "built/built-1.0.tar.gz", "w:gz") as archive:
        archive.add(write_files(tmp_path / "sdist", {"setup.py": code}), "built-1.0")
    lab.index.list("built")
    lab.index.add("indirect", requires=[f"built @ {sdist.as_uri()}"])
    for requirement, error in [("built", "no wheel of built"), ("indirect", "built by a URL")]:
        job, _ = run(lab.client, "true", source={"requirements": [requirement]})
        assert error in job.error
    assert not mark.exists()


def test_killing_the_worker_ends_the_command(lab):
    own = sleeper()
    job = lab.client.submit(command(f"trap '' INT TERM; {' '.join(own)}"))
    until(lambda: processes_with(own[1]), "the command to start")
    lab.client.cancel(job.id)
    lab.worker.kill()
    until(lambda: not processes_with(own[1]), "the command to end")
