"""What a user's code can see and do. This module alone decides it.

The sandbox starts empty. It gets the system's programs and the mounts that its caller lists, and
no network, process, user or System V object of the host's. `ttbench_backend.starter` is its first
process, which applies `DENIED_CALLS` and the limits before it starts the command.

Whoever calls it keeps two rules. No mount lies beneath a writable one that a command has already
used, since bubblewrap would follow a link there. And the worker opens nothing that a command can
write until all the command's processes have ended, and then follows no link. Before that, it only
adds up the sizes in its folders.
"""

import errno
import os
import pwd
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ttbench_worker.errors import NoSandbox

ROOT = Path("/ttbench")  # where a job's own folders are

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/sys")
# Not all of /etc, where an operator may keep a database's password that the worker can read.
_SETTINGS = (
    "alternatives", "group", "hosts", "ld.so.cache", "localtime", "nsswitch.conf", "openmpi",
    "os-release", "passwd",
)  # fmt: skip
_FLAGS = {"read": "--ro-bind", "write": "--bind", "device": "--dev-bind"}
_CLONE_NEWUSER = 0x10000000
_AF_VSOCK = 40


class Denied(NamedTuple):
    call: str
    error: int
    mask: int = 0  # with one, only where these bits of the first argument have that value
    value: int = 0


DENIED_CALLS = [
    # The worker's keyring may hold credentials, and no namespace hides it.
    *(Denied(name, errno.ENOSYS) for name in ("add_key", "keyctl", "request_key")),
    # System V objects hold memory that belongs to no process, so no cap would count it.
    *(Denied(name, errno.ENOSYS) for name in ("shmget", "msgget", "semget")),
    # These reach the host's log or its hypervisor, or are the usual ways into a kernel's bugs.
    *(Denied(name, errno.EPERM) for name in ("syslog", "bpf", "userfaultfd", "io_uring_setup")),
    Denied("socket", errno.EAFNOSUPPORT, 0xFFFFFFFF, _AF_VSOCK),
    # In a user namespace of its own, a command could mount things. A filter cannot read clone3's
    # flags, and the C library falls back to clone without it.
    *(Denied(name, errno.EPERM, _CLONE_NEWUSER, _CLONE_NEWUSER) for name in ("unshare", "clone")),
    Denied("clone3", errno.ENOSYS),
]


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    access: Literal["read", "write", "device"] = "read"


class Sandbox:
    def __init__(self, account: str, hidden: Iterable[Path]) -> None:
        """A worker that is root runs commands as `account`. `hidden` are folders that stay out of
        sight even where they lie within a mount."""
        self._hidden = [folder.resolve() for folder in hidden]
        self._bwrap = _program("bwrap", "bubblewrap")
        self.owner = _unprivileged(account) if os.geteuid() == 0 else None

    def command(
        self, argv: Sequence[str], readable: Iterable[Path], own: Sequence[Mount], info: int
    ) -> list[str]:
        """`readable` keep their paths. bubblewrap writes the id of the outermost process inside
        to the descriptor `info`: killing that one ends them all."""
        system = [Path(path) for path in (*_SYSTEM, *(f"/etc/{name}" for name in _SETTINGS))]
        shared = [Mount(path, path) for path in _outermost([*system, *readable])]
        mounts = sorted([*shared, *own], key=lambda mount: len(mount.target.parts))
        masks = [
            str(mount.target / folder.relative_to(source))
            for mount in shared
            for folder in self._hidden
            if folder.is_relative_to(source := mount.source.resolve()) and folder.is_dir()
        ]
        start = [self._bwrap, "--info-fd", str(info)]
        if self.owner:
            start = [*start, *self._leave_root(mounts, *self.owner), self._bwrap]
            mounts = [Mount(_staged(n), m.target, m.access) for n, m in enumerate(mounts)]
        return [
            *start,
            *("--unshare-all", "--unshare-user", "--cap-drop", "ALL"),
            *("--die-with-parent", "--new-session", "--as-pid-1"),
            *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/dev/shm"),
            *(word for m in mounts for word in (_FLAGS[m.access], str(m.source), str(m.target))),
            *(word for mask in masks for word in ("--tmpfs", mask, "--remount-ro", mask)),
            *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--"),
            *argv,
        ]

    def _leave_root(self, mounts: Sequence[Mount], uid: int, gid: int) -> list[str]:
        """bubblewrap's `--uid` only changes what a process is told, so the host's uid is changed
        before it starts. That account cannot reach what root can, such as the data folder, so a
        first bubblewrap puts each mount's source within its reach."""
        setpriv = _program("setpriv", "util-linux")
        tools = [Path(path) for path in (*_SYSTEM, "/etc/ld.so.cache", self._bwrap, setpriv)]
        staged = [Mount(path, path) for path in _outermost(tools)]
        staged += [Mount(mount.source, _staged(n), mount.access) for n, mount in enumerate(mounts)]
        return [
            *("--unshare-pid", "--die-with-parent", "--dev", "/dev", "--dir", "/tmp"),
            # Linux lets the second mount a /proc only where one has nothing laid over it.
            *("--proc", "/proc", "--bind", "/proc", "/whole-proc", "--dir", "/staged"),
            *(word for m in staged for word in (_FLAGS[m.access], str(m.source), str(m.target))),
            *("--", setpriv, f"--reuid={uid}", f"--regid={gid}", "--clear-groups"),
            "--inh-caps=-all",
        ]


def _staged(number: int) -> Path:
    return Path(f"/staged/{number}")


def _outermost(paths: Iterable[Path]) -> list[Path]:
    """Those that exist and lie in no other, both as they are spelled and where their links lead."""
    found = {each for path in paths if path.exists() for each in (path, path.resolve())}
    return sorted(path for path in found if found.isdisjoint(path.parents))


def _program(name: str, package: str) -> str:
    if (path := shutil.which(name)) is None:
        raise NoSandbox(f"{name} is not installed: install the package {package}")
    return os.path.realpath(path)


def _unprivileged(account: str) -> tuple[int, int]:
    try:
        entry = pwd.getpwnam(account)
    except KeyError:
        raise NoSandbox(f"there is no account {account!r}: set TTBENCH_SANDBOX_USER") from None
    if 0 in (entry.pw_uid, entry.pw_gid):
        raise NoSandbox(f"{account!r} has root's user or group: set TTBENCH_SANDBOX_USER")
    return entry.pw_uid, entry.pw_gid
