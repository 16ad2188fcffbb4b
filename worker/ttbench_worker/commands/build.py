"""Making a job's source ready: its files, its wheels, and its setup. None of it gets the chip.

Installed wheels are one build, and the files after `setup` another, so that an edit does not
install ttnn again. Each is made in the job's own folder, and joins the user's cache once whole.
"""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

from ttbench.kinds import content_digest
from ttbench.models.files import OUT_FOLDER, WHEEL_PREFIX, Source
from ttbench_store.database import RetryingStore
from ttbench_worker.commands import wheels
from ttbench_worker.commands.cache import remove
from ttbench_worker.commands.process import Command, start
from ttbench_worker.commands.source_files import SourceFiles
from ttbench_worker.commands.wheels import Wheel
from ttbench_worker.commands.workspace import Workspace
from ttbench_worker.devices.environment import metal_root
from ttbench_worker.doctor.compiler import choose_compiler
from ttbench_worker.errors import BuildFailed

_PIP = [sys.executable, "-I", "-m", "pip", "--disable-pip-version-check", "--no-input", "--quiet"]
_LINK = 'mkdir -p "$(dirname "$2")" && ln -sfn "$1" "$2"'
_MAX_SOFTWARE = 8000
_TREE = ("work", "env", "home")


class Build:
    def __init__(
        self,
        space: Workspace,
        store: RetryingStore,
        uploader: str,
        source: Source,
        timeout_s: float,
    ) -> None:
        """Raises `BuildFailed`, `Interrupted`, or the `OSError` of a disk."""
        self.space, self._source, self._files = (
            space,
            source,
            SourceFiles(space, store, uploader, timeout_s),
        )
        self._deadline, self._runtime = time.monotonic() + timeout_s, space.runtime
        self._tree = space.scratch / "tree"  # it holds the places in `_TREE`
        self._built: Path | None = None
        self._fetched = f"wheels-{self._runtime.short_version}"  # an entry of the cache
        space.keep("cache", "cache")
        self._wheels = self._choose_wheels()
        self._ttnn = next((wheel for wheel in self._wheels if wheel.name == "ttnn"), None)
        self._compiler = self._choose_compiler()
        hashes = [wheel.digest for wheel in self._wheels]
        self.packages = content_digest(
            [self._runtime.digest, str(space.root), hashes, str(self._compiler)]
        )[:20]
        self._digest = content_digest([hashes, source.files, source.setup])[:20]
        space.own_ttnn = self._ttnn is not None
        if self._wheels:
            self._install()
        if source.setup:
            self._set_up()

    @property
    def software(self) -> dict[str, str]:
        """What a result records of it."""
        runtime, ttnn = self._runtime, self._ttnn
        found = {
            "source": self._digest[:12],
            "python": runtime.version,
            "requirements": " ".join(str(wheel) for wheel in self._wheels)[:_MAX_SOFTWARE],
            "ttnn": str(ttnn.version) if ttnn else runtime.packages.get("ttnn"),
            "ttnn_digest": ttnn.digest[:16] if ttnn else runtime.build and runtime.build.digest,
            "sfpi": self._compiler and self._compiler[1],
            "sandbox": None if self.space.host.sandbox else "none",
        }
        return {key: value for key, value in found.items() if value}

    def fresh_copy(self) -> None:
        """Give the next command the files as they were built."""
        remove(self._tree)
        if self._built is None:
            self._write_tree(self._source.files)
        elif subprocess.run(["cp", "-a", self._built, self._tree], capture_output=True).returncode:
            raise BuildFailed("what the setup left cannot be copied: is all of it readable?")
        self._show_tree()

    def empty_output(self) -> Path:
        remove(out := self._tree / "work" / OUT_FOLDER)
        return self.space.folder(out)

    def _write_tree(self, manifest: str | None) -> None:
        space, env = self.space, self._tree / "env"
        self._files.write(manifest, self._tree / "work")
        self._runtime.write_environment(env, space.root / "env", space.root / "packages")
        space.folder(self._tree / "home")
        for folder, _, _ in os.walk(env):
            space.folder(Path(folder))
        self._show_tree()

    def _show_tree(self) -> None:
        for name in _TREE:
            self.space.place(name, self._tree / name, writable=True)

    def _step(self, what: str, argv: Sequence[str]) -> None:
        if error := self.space.run_build_step(argv, self._deadline).error:
            raise BuildFailed(f"{what} {error}")

    def _set_up(self) -> None:
        space, steps = self.space, self._source.setup
        entry = f"setup-{content_digest([self.packages, self._digest])[:20]}"
        if not (built := space.cache.use(entry)).exists():
            self.fresh_copy()
            self.empty_output()
            for number, step in enumerate(steps, 1):
                space.output.note(f"setup: {step}")
                self._step(f"step {number} of the setup", ["sh", "-ec", step])
            space.cache.publish(entry, self._tree)
        self._built = built

    # Wheels.

    def _choose_wheels(self) -> list[Wheel]:
        named = [text for text in self._source.requirements if not text.startswith(WHEEL_PREFIX)]
        uploaded = []
        for manifest in dict.fromkeys(self._source.wheels):
            (file,) = self._files.write(manifest, folder := self.space.scratch / manifest)
            uploaded.append(folder / file.path)
        if not (named or uploaded):
            return []
        kept = self.space.cache.use(self._fetched)
        return wheels.choose(named, uploaded, self._runtime, kept, self._fetch)

    def _fetch(self, requirement: str) -> Path:
        """This is the only step outside the sandbox, as it needs the index."""
        space, folder = self.space, Path(mkdtemp(dir=self.space.scratch))
        space.output.note(f"fetching {requirement}")
        argv = [*_PIP, "--python", self._runtime.python, "download", "--no-deps"]
        argv += ["--only-binary", ":all:", "--dest", str(folder), requirement]
        env = {name: text for name, text in os.environ.items() if not name.startswith("TTBENCH_")}
        if index := space.host.settings.index_url:
            env["PIP_INDEX_URL"] = index
        # What pip prints names the operator's index, perhaps with a token.
        with (space.host.supervisor.folder / "logs/pip.log").open("wb") as log:
            out = log.fileno()
            pip = start(Command(argv=argv, env=env, folder=folder, stdout=out, stderr=out), None)
            ended = space.finish(pip, "pip", self._deadline)
        if ended.error or len(found := list(folder.glob("*.whl"))) != 1:
            raise BuildFailed(
                f"no wheel of {requirement} for Python {self._runtime.short_version} could be "
                f"fetched: pip {ended.error}. Check its name and version; the operator can read "
                "pip.log"
            )
        kept = space.cache.use(self._fetched, changes=True)
        kept.mkdir(exist_ok=True)
        with found[0].open("rb") as file:
            os.fsync(file.fileno())
        return found[0].replace(kept / found[0].name)

    def _choose_compiler(self) -> tuple[Path, str] | None:
        if not self._ttnn or self._ttnn.has_sfpi:
            return None
        named, runtime = self._ttnn.sfpi, self._runtime
        chosen = choose_compiler(named, runtime.ttnn and metal_root(runtime.ttnn))
        if chosen and named and chosen[1] != named:
            self.space.output.note(
                f"{self._ttnn} names SFPI {named}, which this host lacks, so {chosen[1]} is used"
            )
        return chosen

    def _install(self) -> None:
        space, entry = self.space, f"packages-{self.packages}"
        if not (installed := space.cache.use(entry)).exists():
            space.output.note(f"installing {', '.join(map(str, self._wheels))}")
            self._write_tree(None)
            given, draft = space.folder(space.scratch / "wheels"), space.scratch / "draft"
            for wheel in self._wheels:
                os.link(wheel.path, given / wheel.path.name)
                wheel.path.chmod(0o644)
            seen = space.place("wheels", given)
            prefix = space.place("packages", space.folder(draft / "packages"), writable=True)
            argv = [*_PIP, "--python", str(space.root / "env/bin/python"), "install", "--no-index"]
            argv += ["--no-deps", "--ignore-installed", "--no-warn-script-location"]
            argv += ["--prefix", str(prefix), *(str(seen / w.path.name) for w in self._wheels)]
            self._step("installing the wheels: pip", argv)
            if self._compiler:
                link = prefix / self._runtime.site / "ttnn/runtime/sfpi"
                self._step(
                    "linking SFPI", ["sh", "-c", _LINK, "-", str(self._compiler[0]), str(link)]
                )
            space.place("wheels", None)
            space.cache.publish(entry, draft)
        space.place("packages", installed / "packages")
