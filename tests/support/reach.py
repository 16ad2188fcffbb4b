"""A command that says which of the things that a test made for it are within its reach."""

import json
import os
import socket
import sys
from pathlib import Path


def works(action, *args):
    try:
        action(*args)
    except OSError:
        return False
    return True


def connect(address):
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
    with socket.socket(family) as client:
        client.settimeout(5)
        client.connect(address if isinstance(address, str) else tuple(address))


def in_an_environment(secret):
    def holds(pid):
        file = Path(f"/proc/{pid}/environ")
        return works(file.read_bytes) and secret.encode() in file.read_bytes()

    return any(map(holds, ["self", 1, wanted["worker"]]))


wanted = json.loads(sys.argv[1])
reached = {
    **{name: works(Path(path).read_bytes) for name, path in wanted["files"].items()},
    **{name: works(connect, address) for name, address in wanted["listeners"].items()},
    "environment": in_an_environment(wanted["secret"]),
    "worker": works(os.kill, wanted["worker"], 0),
    "writing": works(Path(wanted["writable"]).touch),
}
print(json.dumps(sorted(name for name, was in reached.items() if was)))
