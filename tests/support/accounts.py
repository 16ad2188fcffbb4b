"""Starting the service as an ordinary user, from tests that run as root."""

import shlex
import sys
from pathlib import Path

UID = 23456


def as_ordinary_user(folder):
    """A prefix for a command. `folder` is its home, which the caller has given to `UID`.

    Python or the checkout may lie in a folder that only root can enter. In a mount namespace of
    the command's own, such a folder is replaced by one that holds nothing else.
    """
    wanted = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix)}
    wanted.add(Path(__file__).resolve().parents[2])
    shut = {
        path: closed[-1]
        for path in sorted(wanted)
        if (closed := [parent for parent in path.parents if not parent.stat().st_mode & 1])
    }
    aside = {path: folder / f"mount-{number}" for number, path in enumerate(shut)}
    steps = [["mount", "--mkdir", "--bind", path, aside[path]] for path in shut]
    steps += [["mount", "-t", "tmpfs", "-o", "mode=755", "none", top] for top in set(shut.values())]
    steps += [["mount", "--mkdir", "--bind", aside[path], path] for path in shut]
    steps += [["umount", each] for each in aside.values()]
    script = "".join(f"{shlex.join(map(str, step))}; " for step in steps) + 'exec "$@"'
    drop = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
    home = ["env", f"--chdir={folder}", f"HOME={folder}"]
    return ["unshare", "--mount", "sh", "-ec", script, "-", *drop, *home]
