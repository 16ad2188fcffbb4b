"""A backend that misbehaves to order, in a real executor. It stands where a card would.

A case's `do` names a function below. `TT_SCRIPT` lists those to call while opening.
"""

import atexit
import ctypes
import hashlib
import mmap
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ttbench.hardware import Description
from ttbench_backend.protocol import DeviceLost, Outcome


def nothing():
    pass


def fail():
    raise RuntimeError("no such kernel\nbacktrace:\n --- frame")


def lose_device():
    raise DeviceLost("the fabric did not start")


def time_out_on_device():
    raise RuntimeError("TT_THROW: TIMEOUT: device timeout, the device is unrecoverable")


def crash():
    print("last words")
    os.kill(os.getpid(), signal.SIGSEGV)


def throw_natively():
    throw = ctypes.CDLL("libstdc++.so.6")._ZSt21__throw_runtime_errorPKc
    throw(b"TT_FATAL @ cb.cpp:7: fits\ninfo:\nL1 is full\nbacktrace:\n --- frame")


def free_twice():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block, free = ctypes.c_void_p(libc.malloc(900)), libc.free
    free(block)
    free(block)


def hoard():
    """A child takes the memory, as a simulator would."""
    subprocess.run([sys.executable, "-c", "import time; kept = b'x' * 2**28; time.sleep(600)"])


def map_much():
    with mmap.mmap(-1, 2**31):
        time.sleep(0.3)


def run_out_of_room():
    Path("/dev/full").write_text("a kernel")


def fork_and_crash():
    if os.fork() == 0:
        sleep()
    crash()


def crash_at_exit():
    atexit.register(crash)


def sleep():
    print("sleeping")
    time.sleep(600)


def hang():
    """In native code, holding the GIL, and deaf to every signal that can be ignored."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print("hanging")
    ctypes.PyDLL(None).sleep(600)


def name_signals():
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: print(signal.Signals(number).name))
    sleep()


def start_child():
    subprocess.Popen(["sh", "-c", "trap '' INT TERM; exec sleep 600"], close_fds=False)


def wait_for_chip():
    print("Waiting for lock 'CHIP_IN_USE_0_PCIe' which is currently held by thread TID: 7, PID: 47")
    hang()


def flood():
    for _ in range(20):
        os.write(1, b"\xff\0" * 500_000)
    print("the end")


class Scripted:
    def __init__(self, opening):
        self.opening = opening

    def describe(self):
        return Description(
            backend="tenstorrent",
            arch="blackhole",
            card=self.opening.card,
            fidelity=self.opening.fidelity,
            cores=120,
            host_memory_bytes=2**30,
            dram_bytes=2**35,
            dram_banks=8,
            l1_bytes=1_400_000,
            dram_alignment=64,
            l1_alignment=16,
            mesh=(1, int(os.environ.get("TT_SCRIPT_CHIPS", 1))),
            cluster=os.environ.get("TT_SCRIPT_CLUSTER"),
        )

    def run(self, request):
        globals()[request.config.get("do", "nothing")]()
        if request.config.get("kernel", "") == os.environ.get("TT_SCRIPT_WRONG"):
            return Outcome(verified=False, wrong_answer=True, error="element 3 is wrong")
        return Outcome(verified=True, device_cycles=np.int64(request.seed))

    def check(self, request):
        globals()[request.config.get("do", "nothing")]()
        return {
            "environment": dict(os.environ),
            "blobs": {key: hashlib.sha256(blob).hexdigest() for key, blob in request.blobs.items()},
            "importable": [name for name in ("ttnn", "pydantic", "guard") if find_spec(name)],
            "prefix": sys.prefix,
            "cache": self.opening.cache_folder,
        }

    def close(self):
        print("closed cleanly")


def open_device(opening):
    for name in os.environ.get("TT_SCRIPT", "").split():
        globals()[name]()
    return Scripted(opening)
