"""Small git histories."""

import subprocess

from tests.support.commands import write_files

_SETTINGS = ["user.name=Ada", "user.email=ada@example.com", "protocol.file.allow=always"]


def git(folder, *args):
    settings = [word for each in _SETTINGS for word in ("-c", each)]
    command = ["git", *settings, "-C", folder, *map(str, args)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files=None, subject="Change"):
    """Write these files and commit everything, in a new repository if need be. Returns the id."""
    write_files(folder, files or {})
    if not (folder / ".git").exists():
        git(folder, "init", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "HEAD")


def reporting(cycles, name="work"):
    """A shell script that reports this figure."""
    report = f'[{{"name": "{name}", "unit": "cycles", "value": {cycles}}}]'
    return f"echo '{report}' > $TTBENCH_OUT/bench.json\n"
