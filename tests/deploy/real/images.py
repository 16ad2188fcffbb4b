"""Building docker/Dockerfile with buildah, in a store of the test's own and with no registry."""

import json
import os
import re
import shutil
import ssl
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.support.deployment import ROOT, checker, run

_DOCKERFILE = ROOT / "docker/Dockerfile"
_PYTHONS_LIBRARIES = "libbz2-1.0,libffi8,liblzma5,libreadline8,libsqlite3-0,libssl3"
_AUTHORITIES = "/usr/local/share/ca-certificates/host.crt"


class Images:
    def __init__(self, folder):
        self.folder, self._built = folder, set()
        self._command = [
            checker("buildah"),
            "--root",
            folder / "store",
            "--runroot",
            folder / "run",
        ]

    def __enter__(self):
        self._make_base()
        return self

    def __exit__(self, *_):
        self.buildah("rm", "--all")
        self.buildah("rmi", "--all", "--force")

    def buildah(self, *args):
        return run(*self._command, *args, env=os.environ | {"BUILDAH_ISOLATION": "chroot"}).strip()

    def _make_base(self):
        """In place of the Dockerfile's first image: Debian, with this Python in /usr/local."""
        name, version, suite = re.search(
            r"FROM (python:([\d.]+)-slim-(\w+))", _DOCKERFILE.read_text()
        ).groups()
        assert version == "{}.{}".format(*sys.version_info) and sys.base_prefix != "/usr", (
            f"the venv must be on a Python {version} with a folder of its own, such as pyenv's"
        )
        container = self.buildah("from", "scratch")
        root = Path(self.buildah("mount", container))
        packages = f"--include=ca-certificates,netbase,tzdata,{_PYTHONS_LIBRARIES}"
        run(checker("debootstrap"), "--variant=minbase", packages, suite, root)
        unneeded = shutil.ignore_patterns("site-packages", "test", "*.a", "*.opt-?.pyc")
        local = root / "usr/local"
        shutil.copytree(
            Path(sys.base_prefix, "lib"), local / "lib", True, unneeded, dirs_exist_ok=True
        )
        shutil.copy(Path(sys.base_prefix, f"bin/python{version}"), local / "bin")
        for link in ("python", "python3"):
            (local / "bin" / link).symlink_to(f"python{version}")
        # pip must reach the index that this machine does.
        shutil.copy(ssl.get_default_verify_paths().cafile, root / _AUTHORITIES[1:])
        settings = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin", "PIP_CERT": _AUTHORITIES}
        settings |= {name: os.environ[name] for name in {"PIP_INDEX_URL"} & set(os.environ)}
        self.buildah("config", *(f"--env={k}={v}" for k, v in settings.items()), container)
        self.buildah("run", container, "ldconfig")
        self.buildah("commit", "--rm", container, name)

    def container(self, target):
        """A fresh copy of that image's files."""
        if target not in self._built:
            options = ["--layers", "--pull-never", "--file", _DOCKERFILE, "--target", target]
            options += self._without_download() if target == "worker" else []
            self.buildah("build", *options, "--tag", target, ROOT)
            self._built.add(target)
        return Container(self, self.buildah("from", "--pull-never", target))

    def _without_download(self):
        """During the build, an SFPI seems to be there, so `doctor --fix` does not go to GitHub."""
        notes = Path(find_spec("ttnn").origin).with_name("tt_metal") / "sfpi-version"
        version = re.search(r"sfpi_version='(.*)'", notes.read_text())[1]
        program = self.folder / "sfpi/compiler/bin/riscv-tt-elf-g++"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\necho sfpi:{version}\n")
        program.chmod(0o755)
        return ["--volume", f"{self.folder / 'sfpi'}:/opt/tenstorrent/sfpi:ro"]


class Container:
    def __init__(self, images, name):
        self.images, self.name = images, name
        self.root = Path(images.buildah("mount", name))
        self.config = json.loads(images.buildah("inspect", name))["OCIv1"]["config"]

    def change(self, script):
        """Run a script as root, with this machine's network."""
        self.images.buildah("run", "--user", "0", self.name, "sh", "-ec", script)

    def command(self, *args, settings, options=()):
        """The image's entry point, as its user, with only its files and processes in sight. As in
        a container, parts of /proc are covered and no privilege can be gained."""
        environment = [*self.config["Env"], *(f"{k}={v}" for k, v in settings.items())]
        user, home = self.config["User"], self.config["WorkingDir"]
        return [
            *("bwrap", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--chdir", home),
            *("--bind", self.root, "/", "--ro-bind", "/sys", "/sys", "--dev", "/dev"),
            *("--perms", "1777", "--tmpfs", "/dev/shm", "--proc", "/proc"),
            *("--ro-bind", "/dev/null", "/proc/keys", *options),
            *("env", "-i", f"HOME={home}", *environment),
            *("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
            *("--inh-caps=-all", "--bounding-set=-all"),
            *self.config["Entrypoint"],
            *(args or self.config["Cmd"]),
        ]
