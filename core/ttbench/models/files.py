"""Users' files: what a job runs from, and what a command leaves."""

import re
from typing import Annotated

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ttbench.text import storable

CHUNK_BYTES = 2**20
MAX_FILES = 100_000  # of one manifest
MAX_CHUNKS = 2 * MAX_FILES  # that they list
MAX_SOURCE_BYTES = 2 * 2**30  # of their contents
MAX_MANIFEST_BYTES = 32 * 2**20
MAX_UPLOAD_BYTES, MAX_UPLOAD_CHUNKS = 8 * 2**20, 2000  # of one request
OUT_FOLDER = "ttbench-out"
WHEEL_PREFIX = "wheel:"

_DIGEST = "[0-9a-f]{64}"
_ARCHIVE = re.compile(r"\.(whl|zip|tar(\.\w+)?|t[bglx]z)$", re.IGNORECASE)
_MAX_PATH_BYTES, _MAX_NAME_BYTES, _MAX_DEPTH = 1024, 255, 64


def check_path(path: str) -> str:
    """Return the path if it names a file inside its folder, or raise `ValueError`."""
    encoded = storable(path[: _MAX_PATH_BYTES + 1]).encode()
    names = encoded.split(b"/")
    if len(encoded) > _MAX_PATH_BYTES or max(map(len, names)) > _MAX_NAME_BYTES:
        raise ValueError(f"a path has up to {_MAX_PATH_BYTES} bytes, and a name {_MAX_NAME_BYTES}")
    if not {b"", b".", b".."}.isdisjoint(names):
        raise ValueError("a path is relative, with no empty part, `.` or `..`")
    if len(names) > _MAX_DEPTH:
        raise ValueError(f"a path has up to {_MAX_DEPTH} parts")
    return path


def check_requirement(text: str) -> str:
    """Return the text if it is a name with an optional version, or an uploaded wheel."""
    if re.fullmatch(WHEEL_PREFIX + _DIGEST, text):
        return text
    advice = "give a name with an optional version, such as ttnn==0.80.0, or upload a wheel"
    try:
        wanted = Requirement(text)
    except InvalidRequirement:
        wanted = None
    if not (wanted and text.isascii() and text.isprintable()):
        raise ValueError(f"{text!r} is no requirement: {advice}")
    is_file = _ARCHIVE.search(wanted.name) or _ARCHIVE.search(text.strip())  # as pip tells one
    if wanted.url or wanted.marker or is_file or "===" in text:
        raise ValueError(f"{text!r} has a URL, a file's name, a marker or `===`: {advice}")
    return text


Digest = Annotated[str, Field(pattern=f"^{_DIGEST}$")]


class File(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: Annotated[str, AfterValidator(check_path)]
    chunks: list[Digest] = Field(
        default_factory=list,
        fail_fast=True,
        description="The SHA-256 of each piece, of up to 1 MiB, in order",
    )
    executable: bool = False
    link: Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(storable)] | None = (
        Field(default=None, description="The target, if it is a symbolic link")
    )


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    files: list[File] = Field(max_length=MAX_FILES, fail_fast=True)

    @model_validator(mode="after")
    def _a_tree(self) -> "Manifest":
        """Nothing lies beneath a link, so writing the files out cannot leave their folder."""
        self.files.sort(key=lambda file: file.path.replace("/", "\0"))
        for one, following in zip(self.files, self.files[1:], strict=False):
            if f"{following.path}/".startswith(f"{one.path}/"):
                raise ValueError(f"{one.path!r} is listed twice, or as both a file and a folder")
        folders = {""}
        for file in self.files:
            path = file.path
            while (path := path.rpartition("/")[0]) not in folders:
                folders.add(path)
            if len(folders) > MAX_FILES:
                raise ValueError(f"there are more than {MAX_FILES:,} folders, which is the limit")
        return self


class Upload(BaseModel):
    """The answer to a manifest."""

    digest: str | None = Field(description="What `source.files` takes. Null while any is missing")
    missing: list[str] = Field(description="Chunks to send, before sending the manifest again")


class FileUsage(BaseModel):
    file_bytes: int = Field(description="Of the caller's uploads and artifacts")
    stored_bytes: int = Field(description="Of all that counts toward their quota, files included")
    quota_bytes: int | None = Field(description="Null for an admin")


class Source(BaseModel):
    """A user's own code. A job that has any runs in the sandbox."""

    model_config = ConfigDict(extra="forbid", strict=True)

    files: Digest | None = Field(default=None, description="From `POST /files`")
    setup: list[Annotated[str, Field(max_length=10_000), AfterValidator(storable)]] = Field(
        default=[], max_length=20, description="Shell commands that build the files"
    )
    requirements: list[Annotated[str, Field(max_length=256), AfterValidator(check_requirement)]] = (
        Field(
            default=[],
            max_length=50,
            description="Such as ttnn==0.80.0, or wheel:DIGEST for a manifest of one wheel",
        )
    )

    @property
    def wheels(self) -> list[str]:
        """The manifests of its uploaded wheels."""
        uploaded = (each for each in self.requirements if each.startswith(WHEEL_PREFIX))
        return [each.removeprefix(WHEEL_PREFIX) for each in uploaded]


class Artifact(BaseModel):
    """A file that a command left in `$TTBENCH_OUT`."""

    job_id: int
    case: int
    path: str
    bytes: int
