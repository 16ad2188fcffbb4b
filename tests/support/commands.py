"""Users' own code, as tests send it: folders, wheels, and an index of them."""

import shutil
import zipfile
from pathlib import Path

import psutil

from tests.support.needs import need_program

EXAMPLES = Path(__file__).parents[2] / "examples"


def need_sandbox():
    need_program("bwrap", "bubblewrap")


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def copy_of_example(name, folder):
    """Outside the checkout, so that its labels do not depend on the checkout's state."""
    return shutil.copytree(EXAMPLES / name, folder / name)


def command(script, *, source=None, device=None, name="test", **job):
    """The job that runs a shell script, or a list of words."""
    argv = ["sh", "-c", script] if isinstance(script, str) else list(map(str, script))
    target = {"device": device} if device else {}
    case = {"name": name, "argv": argv}
    return {"kind": "command", "cases": [case], "source": source, "target": target, **job}


def run(client, *args, **kwargs):
    """The ended job, and what its command printed on standard output."""
    job = client.submit(command(*args, **kwargs))
    pieces = list(client.output(job.id))
    return client.job(job.id), "".join(p.text for p in pieces if p.stream == "stdout")


def make_wheel(folder, name, version="1.0", files=None, requires=(), scripts=None):
    info = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    members = {
        **(files or {f"{name}.py": f"VERSION = {version!r}\n"}),
        f"{info}/METADATA": metadata + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts or ''}\n",
        f"{info}/RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for member, text in members.items():
            wheel.writestr(member, text)
    return path


class Index:
    """A package index in a folder."""

    def __init__(self, folder):
        self.folder, self.url = folder, folder.as_uri()
        folder.mkdir(parents=True)

    def add(self, name, *args, **kwargs):
        make_wheel(self.folder / name, name, *args, **kwargs)
        self.list(name)

    def list(self, name):
        files = (file.name for file in (self.folder / name).glob(f"{name}-*"))
        links = "".join(f'<a href="{file}">{file}</a>' for file in files)
        (self.folder / name / "index.html").write_text(f"<!DOCTYPE html>{links}")


def processes_with(word):
    """The host's living processes that have this among their arguments."""
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if word in (p.info["cmdline"] or []) and p.info["status"] != "zombie"]
