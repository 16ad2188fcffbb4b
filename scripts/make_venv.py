"""Make the development environment, on a Python that ttnn has a wheel for if there is one.

This runs on whatever `python3` is, so it keeps to what Python 3.8 has.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

WITH_TTNN = ("3.12", "3.10")
WITHOUT_TTNN = ("3.13", "3.11", "3.14")


def candidates(version):
    """pyenv's shims refuse a version that is not selected, so its folders are searched too."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from filter(None, [shutil.which(f"python{version}")])
    yield from sorted(pyenv.glob(f"versions/{version}.*/bin/python"))


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def choose_python():
    ours = "{}.{}".format(*sys.version_info)
    others = (ours, *WITHOUT_TTNN) if ours in WITH_TTNN + WITHOUT_TTNN else WITHOUT_TTNN
    for version in (*WITH_TTNN, *others):
        for python in [sys.executable] if version == ours else candidates(version):
            if succeeds(python, "-c", "import venv, ensurepip"):
                return python, version
    sys.exit("ttbench needs Python 3.10 or later, with venv (on Debian: apt install python3-venv)")


def main(folder):
    python, version = choose_python()
    has_ttnn = version in WITH_TTNN and (sys.platform, platform.machine()) == ("linux", "x86_64")
    extras = "dev,sim" if has_ttnn else "dev"
    print(f"Installing ttbench[{extras}] into {folder}, on Python {version}", flush=True)
    subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
    pip = [Path(folder, "bin/python"), "-m", "pip", "install", "--quiet"]
    sys.exit(subprocess.call([*pip, "-c", "constraints.txt", "-e", f".[{extras}]"]))


if __name__ == "__main__":
    main(sys.argv[1])
