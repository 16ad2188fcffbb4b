"""A view of ttnn's files in which every kernel of its own can stamp the clock.

ttnn compiles kernels from the sources under its runtime root. The view is a tree of links to those,
but for the three files that call a Tensix core's kernels, so the installed ttnn is never written.
"""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

RISCS = 5
MAX_PROGRAMS = 64
HEAD_WORDS, RECORD_WORDS = 1 + RISCS, 7
PERIOD = 512  # on a simulator, counted kernels start at the end of so many cycles
ARMED = 0x7B3C5000  # its low 12 bits are 0, so one instruction loads it
OWN_KERNEL = [("TTBENCH_OWN_KERNEL", "1")]
"""The defines of a kernel that counts its own cycles. It is compiled without stamps."""

FOLDER = "stamped"  # in the kernel cache
HEADER = Path(__file__).with_name("stamps.h")
_AREA_BYTES = 4 * (HEAD_WORDS + MAX_PROGRAMS * RISCS * RECORD_WORDS)
_ALIGNMENT = 64

_CALLERS = Path("tt_metal/hw/firmware/src/tt-1xx")
_RISC_OF_CALLER = {"brisck.cc": "0", "ncrisck.cc": "1", "trisck.cc": "(2 + COMPILE_FOR_TRISC)"}
_KERNEL_ZONE = re.compile(r'^ *DeviceZoneScopedMainChildN\("\w+-KERNEL"\);$', re.MULTILINE)
_INCLUDES = Path("tt_metal/hw/inc")


class NoCycles(Exception):
    """Why an op's cycles were not counted."""


def metal_root(library: Path) -> Path:
    """A wheel holds tt-metal's files; in a source checkout they lie two levels above ttnn."""
    return library if (library / "tt_metal").is_dir() else library.parent.parent


def use(root: Path, cache: Path, *, simulated: bool) -> dict[str, int]:
    """Make ttnn compile from a view of `root`. Call this before it opens a device.

    Gives the address of the stamps on each architecture, or raises `NoCycles` and changes nothing.
    """
    folder = cache / FOLDER  # kernels without stamps must not pass for up to date
    addresses = write_view(root, folder / "root", simulated=simulated)
    os.environ["TT_METAL_RUNTIME_ROOT"] = str(folder / "root")
    os.environ["TT_METAL_CACHE"] = str(folder)
    # These keep the view's own path out of what ccache sees, so that devices still share its work.
    os.environ.setdefault("TT_METAL_KERNEL_PATH", str(root))
    os.environ.setdefault("CCACHE_BASEDIR", str(folder / "root"))
    return addresses


def write_view(root: Path, view: Path, *, simulated: bool) -> dict[str, int]:
    addresses = {arch: _address(root, arch) for arch in ("blackhole", "wormhole")}
    callers = {name: _stamped(root, name, addresses, simulated) for name in _RISC_OF_CALLER}
    try:
        _link(root, view, callers | {HEADER.name: HEADER.read_text()})
    except OSError as error:  # as on a file system that has no links
        raise NoCycles(f"ttnn's files cannot be linked in the cache: {error.strerror}") from error
    return addresses


def _link(root: Path, view: Path, copies: Mapping[str, str]) -> None:
    shutil.rmtree(view, ignore_errors=True)
    for folder in [*reversed(_CALLERS.parents), _CALLERS]:
        (view / folder).unlink(missing_ok=True)
        (view / folder).mkdir(parents=True)
        for entry in (root / folder).iterdir():
            (view / folder / entry.name).symlink_to(entry.absolute())
    for name, text in copies.items():
        path = view / _CALLERS / name
        path.unlink(missing_ok=True)  # or the text would go through the link
        path.write_text(text)
        os.utime(path, (1, 1))  # ccache distrusts a file that was only just written


def _address(root: Path, arch: str) -> int:
    """The end of a core's mailboxes, which ttnn reserves for its profiler even when that is off.

    No tensor or circular buffer can lie there, so the stamps take no L1 from an op.
    """
    messages = _INCLUDES / "hostdev/dev_msgs.h"
    _find(root, messages, r"profiler_msg_t profiler;\s*};", "profiler at the mailboxes' end")
    for member in ("host_assigned_id", "launch_msg_rd_ptr", "kernel_config", "launch"):
        _find(root, messages, rf" {member}[;\[]", member)
    memory = _INCLUDES / f"internal/tt-1xx/{arch}/dev_mem_map.h"
    base, size = (
        int(_find(root, memory, rf"(?m)^#define {name} (\d+)\s*(?://|$)", name)[1])
        for name in ("MEM_MAILBOX_BASE", "MEM_MAILBOX_SIZE")
    )
    sizes = _INCLUDES / "hostdev/profiler_common.h"
    markers = "PROFILER_L1_OPTIONAL_MARKER_COUNT"
    reserved = 8 * RISCS * int(_find(root, sizes, rf"{markers} = (\d+);", markers)[1])
    if reserved < _AREA_BYTES + _ALIGNMENT:
        raise NoCycles("this build of ttnn reserves too little L1 for its profiler")
    return (base + size - _AREA_BYTES) // _ALIGNMENT * _ALIGNMENT


def _stamped(root: Path, name: str, addresses: Mapping[str, int], simulated: bool) -> str:
    text = _find(root, _CALLERS / name, _KERNEL_ZONE, "kernel zone").string
    settings = [
        *(
            f"#ifdef ARCH_{arch.upper()}\n#define STAMPS_ADDRESS {address}\n#endif"
            for arch, address in addresses.items()
        ),
        f"#define STAMPS_ARMED {ARMED}u",
        f"#define STAMPS_PROGRAMS {MAX_PROGRAMS}u",
        f"#define STAMPS_PERIOD {PERIOD}u",
        f"#define STAMPS_SIMULATED {int(simulated)}",
        f"#define STAMPS_RISC {_RISC_OF_CALLER[name]}",
        "#line 1",
    ]
    return "\n".join([*settings, _KERNEL_ZONE.sub(rf'\g<0>\n#include "{HEADER.name}"', text)])


def _find(root: Path, file: Path, pattern: str | re.Pattern[str], what: str) -> re.Match[str]:
    try:
        found = re.search(pattern, (root / file).read_text(errors="replace"))
    except OSError:
        raise NoCycles(f"this build of ttnn has no {file}") from None
    if not found:
        raise NoCycles(f"this build of ttnn has no {what} in {file.name}")
    return found
