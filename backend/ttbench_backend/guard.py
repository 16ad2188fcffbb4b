"""Ends the executor's process group when either the worker or the executor is gone.

This is a process of its own, inside that group, because an executor that is stuck in native code
can notice nothing. It waits for the end of two pipes, which no way of dying can hide.
"""

import os
import selectors
import signal
import sys


def guard(worker: int, executor: int, grace_s: float) -> None:
    pipes = selectors.DefaultSelector()
    pipes.register(worker, selectors.EVENT_READ)
    pipes.register(executor, selectors.EVENT_READ)
    pipes.select()
    pipes.unregister(worker)
    # A card that is killed in mid-work may need a reset, so it gets a chance to close.
    if not pipes.select(0.1 * grace_s):  # an idle executor leaves unprompted
        os.killpg(0, signal.SIGINT)
        pipes.select(0.9 * grace_s)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    guard(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
