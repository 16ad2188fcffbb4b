import json
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.own_code import digest
from ttbench.command.files import (
    chunks_to_send,
    in_batches,
    manifest_of,
    pack_chunks,
    read_manifest,
    unpack_chunks,
)
from ttbench.errors import Conflict, InvalidInput, TooLarge
from ttbench.models.files import (
    CHUNK_BYTES,
    MAX_FILES,
    MAX_SOURCE_BYTES,
    MAX_UPLOAD_BYTES,
    MAX_UPLOAD_CHUNKS,
    check_requirement,
)


def listing(*paths, **keys):
    return json.dumps({"files": [{"path": path, **keys} for path in paths]}).encode()


@pytest.mark.parametrize(
    "path",
    ["", ".", "..", "a/../../b", "/a", "a/", "a//b", "./a", "a\0", "\udc80", "é" * 128,
     "a/" * 64 + "a", "/".join(["a" * 200] * 6)],
    ids=lambda path: ascii(path[:12]),
)  # fmt: skip
def test_a_path_that_is_no_file_inside_the_folder_is_refused(path):
    with pytest.raises(InvalidInput) as refusal:
        read_manifest(listing(path))
    assert refusal.value.field == "files[0].path"


@given(st.lists(st.lists(st.sampled_from(["a", "a b", "a.b", "a0"]), min_size=1, max_size=3)))
def test_a_manifest_is_accepted_exactly_if_nothing_lies_at_or_beneath_another_path(paths):
    body = listing(*map("/".join, paths), link="/etc")
    pairs = ((a, b) for i, a in enumerate(paths) for j, b in enumerate(paths) if i != j)
    if any(b[: len(a)] == a for a, b in pairs):
        with pytest.raises(InvalidInput, match="listed twice, or as both"):
            read_manifest(body)
    else:
        assert [file.path.split("/") for file in read_manifest(body).files] == sorted(paths)


KEYS = st.sampled_from(["files", "path", "chunks", "link", "executable", "other"])
LEAVES = st.none() | st.booleans() | st.floats() | st.text(max_size=3) | st.just("0" * 64)
VALUES = LEAVES | st.lists(LEAVES, max_size=2) | st.dictionaries(KEYS, LEAVES, max_size=2)
BODIES = VALUES | st.dictionaries(KEYS, VALUES).map(lambda file: {"files": [{"path": "a", **file}]})


@given(st.binary() | BODIES.map(lambda body: json.dumps(body).encode()))
def test_any_body_gives_a_manifest_or_a_message(body):
    try:
        manifest = read_manifest(body)
    except InvalidInput:
        return
    assert read_manifest(manifest.model_dump_json().encode()) == manifest


HOSTILE = {
    "keys": lambda: b'{"files":[{%s}]}' % b",".join(b'"%x":0' % key for key in range(600_000)),
    "chunks": lambda: b'{"files":[{"path":"a","chunks":[%s0]}]}' % (b"0," * 4_000_000),
    "arrays": lambda: b'{"files":[%s[]]}' % (b"[]," * 2_000_000),
    "depth": lambda: b"[" * 2_000_000,
}


@pytest.mark.parametrize("body", HOSTILE.values(), ids=HOSTILE)
def test_a_body_of_countless_values_is_refused_unparsed(body):
    body = body()
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            read_manifest(body)
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "file", [{"chunks": [0] * 50_000}, dict.fromkeys(map(str, range(50_000)))], ids=["list", "keys"]
)
def test_many_faults_cost_no_more_than_one(file, monkeypatch):
    counts = []
    monkeypatch.setattr(
        "ttbench.validation.invalid_input",
        lambda complaints: counts.append(len(complaints)) or InvalidInput("bad"),
    )
    with pytest.raises(InvalidInput):
        read_manifest(listing("a", "b", **file))
    assert sum(counts) <= 1


def test_the_limits_of_files_and_chunks(tmp_path):
    with pytest.raises(TooLarge, match="more than 100,000 files"):
        read_manifest(listing(*["a"] * (MAX_FILES + 1)))
    with pytest.raises(TooLarge, match="more than 200,000 chunks"):
        read_manifest(listing("a", chunks=["0" * 64] * 200_001))
    with pytest.raises(TooLarge, match="more than 100,000 files"):
        manifest_of(dict.fromkeys(map(str, range(MAX_FILES + 1)), tmp_path / "never read"))
    (sparse := tmp_path / "weights").touch()
    os.truncate(sparse, MAX_SOURCE_BYTES + 1)
    with pytest.raises(TooLarge, match="the largest is weights"):
        manifest_of({"weights": sparse})


def test_what_cannot_be_sent_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("\udc80")
    (file := tmp_path / "file").touch()
    for paths, message in [
        ({"pipe": tmp_path / "pipe"}, "'pipe': it is neither"),
        ({"link": tmp_path / "link"}, "'link': its name or target is not UTF-8"),
        ({"caf\udce9": file}, "not UTF-8"),
        ({"../file": file}, "a path is relative"),
        ({"a": file, "a/b": file}, "both a file and a folder"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            manifest_of(paths)


def test_a_chunk_is_sent_once_and_not_if_it_has_changed(tmp_path):
    (path := tmp_path / "a").write_bytes(bytes(2 * CHUNK_BYTES) + b"end")
    (file,) = manifest_of({"a": path}).files
    assert list(chunks_to_send([(file, path)], file.chunks)) == [bytes(CHUNK_BYTES), b"end"]
    path.write_bytes(b"edited")
    with pytest.raises(Conflict, match="a changed while"):
        list(chunks_to_send([(file, path)], {digest(b"end")}))


@given(st.lists(st.binary(max_size=20), max_size=5), st.data())
def test_a_body_of_chunks_is_read_whole_or_refused(chunks, data):
    body = pack_chunks(chunks)
    ends = [len(pack_chunks(chunks[:count])) for count in range(len(chunks) + 1)]
    assert unpack_chunks(body) == chunks
    if (cut := data.draw(st.integers(0, len(body)))) not in ends:
        with pytest.raises(InvalidInput, match="ends inside"):
            unpack_chunks(body[:cut])


def test_batches_fit_what_the_service_takes():
    chunks = [bytes(CHUNK_BYTES)] * 9 + [b"x"] * (MAX_UPLOAD_CHUNKS + 1)
    bodies = list(map(pack_chunks, in_batches(chunks)))
    assert len(bodies) == 3 and max(map(len, bodies)) <= MAX_UPLOAD_BYTES
    assert [chunk for body in bodies for chunk in unpack_chunks(body)] == chunks
    for too_much in ([bytes(CHUNK_BYTES + 1)], [b""] * (MAX_UPLOAD_CHUNKS + 1)):
        with pytest.raises(TooLarge):
            unpack_chunks(pack_chunks(too_much))


@pytest.mark.parametrize(
    "text", ["ttnn", "ttnn==0.80.0", "a.b_c[extra] >=1, <2", "torch==2.1+cpu", "wheel:" + "0" * 64]
)
def test_a_requirement_is_a_name_and_version_or_an_uploaded_wheel(text):
    assert check_requirement(text) == text


@pytest.mark.parametrize(
    "text",
    ["", ".", "./pkg", "/pkg", "-e pkg", "--pre", "pkg --hash=sha256:0", "pkg\n--pre", "pkg\n",
     "pkg @ file:///pkg", "git+https://example.invalid/pkg", "pkg.tar.gz", "pkg.TAR.bz2", "pkg.tar",
     "pkg.zip[extra]", "pkg==1+a.zip", "pkg.whl", "pkg; os_name=='posix'", "pkg===../x", "wheel:0"],
)  # fmt: skip
def test_a_requirement_is_no_url_path_option_or_archive(text):
    with pytest.raises(ValueError, match="give a name with an optional version"):
        check_requirement(text)


def test_deep_paths_cannot_make_more_folders_than_there_may_be_files():
    files = [{"path": f"{number}/" + "a/" * 62 + "b"} for number in range(1600)]
    with pytest.raises(InvalidInput, match="100,000 folders"):
        read_manifest(json.dumps({"files": files}).encode())
