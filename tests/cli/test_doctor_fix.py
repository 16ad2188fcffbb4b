"""Downloading SFPI from a server of the test's own, into a ttnn of its own."""

import hashlib
import io
import os
import platform
import sys
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from tests.support.hosts import host  # noqa: F401
from tests.support.stack import cli
from ttbench_cli.commands import demo
from ttbench_cli.main import main

PROGRAM = "sfpi/compiler/bin/riscv-tt-elf-g++"
ARCHIVE = f"/releases/download/7.1.0/sfpi_7.1.0_{platform.machine()}_debian.txz"


def compiler(version):
    return f"#!/bin/sh\necho 'g++ (tenstorrent/sfpi:{version}[1050]) 15.1.0'\n".encode()


def archive(*members, program=None):
    """Each further member is a name, a type and a link's target."""
    packed, program = io.BytesIO(), program or compiler("7.1.0")
    with tarfile.open(fileobj=packed, mode="w:xz", preset=0) as tar:
        member = tarfile.TarInfo(PROGRAM)
        member.size, member.mode = len(program), 0o4755
        tar.addfile(member, io.BytesIO(program))
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, 0o755
            tar.addfile(member)
    return packed.getvalue()


class Releases(BaseHTTPRequestHandler):
    """Redirects to the file, as GitHub does."""

    def do_GET(self):
        body = self.server.body
        self.server.asked += 1
        if self.path == ARCHIVE and body:
            self.send_response(302)
            self.send_header("Location", "/file")
            self.end_headers()
        elif self.path == "/file":
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: self.server.cut_at])
        else:
            self.send_error(404)

    def log_message(self, *_):
        pass


class Ttnn:
    def __init__(self, folder, server):
        self.folder, self.runtime, self.server = folder, folder / "runtime", server
        for each in (self.runtime, folder / "tt_metal"):
            each.mkdir(parents=True)
        (folder / "__init__.py").touch()

    def publish(self, body, *, named=None, cut_at=None):
        self.server.body, self.server.cut_at, self.server.asked = body, cut_at, 0
        digest = hashlib.sha256(named or body).hexdigest()
        (self.folder / "tt_metal/sfpi-version").write_text(
            f"sfpi_repo='http://127.0.0.1:{self.server.server_port}'\nsfpi_version='7.1.0'\n"
            f"sfpi_hashtype='sha256'\nsfpi_{platform.machine()}_debian_txz_hash='{digest}'\n"
        )

    def add_compiler(self, version):
        (self.runtime / PROGRAM).parent.mkdir(parents=True)
        (self.runtime / PROGRAM).write_bytes(compiler(version))
        (self.runtime / PROGRAM).chmod(0o755)


@pytest.fixture
def ttnn(host, tmp_path, monkeypatch):  # noqa: F811
    """It hides the real ttnn from this process and its children."""
    with HTTPServer(("127.0.0.1", 0), Releases) as server:
        ttnn = Ttnn(tmp_path / "packages/ttnn", server)
        monkeypatch.delitem(sys.modules, "ttnn", raising=False)
        monkeypatch.syspath_prepend(ttnn.folder.parent)
        monkeypatch.setenv("PYTHONPATH", str(ttnn.folder.parent))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield ttnn
        server.shutdown()


@pytest.fixture
def fix(ttnn, monkeypatch, capsys):
    """Runs `doctor --fix`, and gives its status and the lines of its standard error."""

    def run():
        monkeypatch.setattr(sys, "argv", ["ttbench", "doctor", "--fix"])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, capsys.readouterr().err.splitlines()

    return run


def test_the_named_release_replaces_an_older_one_and_is_downloaded_once(ttnn, fix):
    ttnn.add_compiler("6.12.0")
    link = ("sfpi/compiler/bin/c++", tarfile.SYMTYPE, "riscv-tt-elf-g++")
    ttnn.publish(archive(link, ("sfpi/compiler/bin/g++", tarfile.LNKTYPE, PROGRAM)))
    assert fix() == (0, ["Downloading SFPI 7.1.0, ttnn's kernel compiler"])
    for name in ("c++", "g++"):
        assert (ttnn.runtime / "sfpi/compiler/bin" / name).read_bytes() == compiler("7.1.0")
    assert (ttnn.runtime / PROGRAM).stat().st_mode & 0o7777 == 0o755
    assert [path.name for path in ttnn.runtime.iterdir()] == ["sfpi"]
    assert (fix(), ttnn.server.asked) == ((0, []), 2)


FAILURES = {
    "wrong hash": ({"body": archive(), "named": b"another"}, "does not have the hash"),
    "cut off": ({"body": archive(), "cut_at": 50}, "cannot download"),
    "not found": ({"body": b""}, "404 Not Found"),
    "no archive": ({"body": b"a page"}, "cannot unpack"),
    "does not run": ({"body": archive(program=b"#!/bin/sh\necho no mpc; exit 1")}, "here: no mpc"),
    "parent": ({"body": archive(("../../out", tarfile.REGTYPE, ""))}, "cannot unpack"),
    "link out": ({"body": archive(("sfpi/a", tarfile.SYMTYPE, "../../../b"))}, "cannot unpack"),
    "link beside": ({"body": archive(("sfpi/a", tarfile.SYMTYPE, "../b"))}, "cannot unpack"),
    "hard link": ({"body": archive(("sfpi/a", tarfile.LNKTYPE, "../../b"))}, "cannot unpack"),
    "pipe": ({"body": archive(("sfpi/a", tarfile.FIFOTYPE, ""))}, "cannot unpack"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_is_one_line_and_changes_nothing(ttnn, fix, failure):
    release, cause = FAILURES[failure]
    ttnn.add_compiler("6.12.0")
    ttnn.publish(**release)
    before = sorted(ttnn.folder.rglob("*"))
    status, (_, line) = fix()
    assert status == 1 and cause in line
    assert sorted(ttnn.folder.rglob("*")) == before
    assert (ttnn.runtime / PROGRAM).read_bytes() == compiler("6.12.0")


def test_an_absolute_path_in_the_archive_is_refused(ttnn, fix, tmp_path):
    ttnn.publish(archive((str(tmp_path / "out"), tarfile.REGTYPE, "")))
    assert fix()[0] == 1
    assert not (tmp_path / "out").exists() and not any(ttnn.runtime.iterdir())


def test_the_demo_downloads_a_missing_compiler_unless_told_not_to(ttnn):
    ttnn.publish(archive())
    assert "not installed" in demo._compiler_problem(fix=False) and not ttnn.server.asked
    assert demo._compiler_problem(fix=True) is None
    assert (ttnn.runtime / PROGRAM).exists()


def test_the_demo_goes_on_with_the_cpu_if_the_download_fails(ttnn):
    ttnn.publish(b"")
    run = cli("demo", env=os.environ)
    assert run.returncode == 0, run.stderr
    (line,) = [line for line in run.stdout.splitlines() if line.startswith("No chip")]
    assert line.endswith("404 Not Found")
    assert run.stdout.count("verified") == 4
