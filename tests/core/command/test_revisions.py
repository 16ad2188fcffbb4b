import pytest

from tests.support.git import commit, git
from ttbench.command import files, revisions
from ttbench.command.checkout import read_checkout
from ttbench.command.files import manifest_of
from ttbench.command.revisions import Revisions, find_commit, first_parents
from ttbench.errors import InvalidInput, TooLarge


@pytest.fixture
def repo(tmp_path):
    return tmp_path / "repo"


@pytest.fixture
def read(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()

    def contents(folder, revision):
        found = Revisions(folder, scratch).files(revision)
        return {name: path.read_bytes().decode() for name, path in found.items()}

    return contents


def test_a_revision_is_what_its_checkout_was_and_nothing_is_touched(repo, tmp_path):
    commit(repo, {"top": "0", "sub/run é.sh": "old", "sub/deep/gone": "1", "sub/same": "2"})
    (repo / "sub/run é.sh").chmod(0o755)
    (repo / "sub/link").symlink_to("deep/gone")
    old, expected = commit(repo), manifest_of(read_checkout(repo / "sub").files)
    git(repo, "rm", "sub/deep/gone", "sub/link")
    (repo / "sub/run é.sh").chmod(0o644)
    commit(repo, {"sub/new": "3"})
    (repo / "sub/same").write_text("uncommitted")
    status, index = git(repo, "status", "--porcelain"), (repo / ".git/index").read_bytes()
    assert manifest_of(Revisions(repo / "sub", tmp_path).files(old)) == expected
    assert (repo / ".git/index").read_bytes() == index
    assert git(repo, "status", "--porcelain") == status


def test_an_edit_that_git_is_told_to_overlook_is_in_no_revision(repo, read):
    head = commit(repo, {"a": "committed"})
    git(repo, "update-index", "--assume-unchanged", "a")
    (repo / "a").write_text("edited")
    assert read(repo, head) == {"a": "committed"}


def test_submodules_are_at_their_recorded_commits_even_once_removed(repo, tmp_path, read):
    commit(library := tmp_path / "library", {"k": "1"})
    commit(repo, {"a": ""})
    git(repo, "submodule", "add", "--name", "named", library, "lib")
    first = commit(repo)
    commit(repo / "lib", {"k": "2"})
    second = commit(repo)
    assert [read(repo, each)["lib/k"] for each in (first, second)] == ["1", "2"]
    git(repo, "rm", "lib")
    commit(repo)
    assert read(repo, first)["lib/k"] == "1"
    git(repo, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},other")
    git(repo, "commit", "--message", "Add")
    assert "other" not in read(repo, "HEAD")  # as the working tree lacks it
    git(repo, "rm", "--cached", "other")
    with pytest.raises(InvalidInput, match="submodule other at 111111111111"):
        read(repo, "HEAD")


def test_files_are_converted_as_a_checkout_would_and_unchanged_ones_are_not(repo, read):
    commit(repo, {".gitattributes": "*.bat eol=crlf\n*.up filter=up\n"})
    git(repo, "config", "filter.up.smudge", "tr a-z A-Z")
    old = commit(repo, {"old.bat": "1\n", "same.bat": "1\n", "a.up": "abc"})
    commit(repo, {"old.bat": "2\n", "a.up": "def"})
    found = read(repo, old)
    assert (found["old.bat"], found["same.bat"], found["a.up"]) == ("1\r\n", "1\n", "ABC")
    git(repo, "config", "filter.up.smudge", "false")
    with pytest.raises(InvalidInput, match="filter"):
        read(repo, old)


def test_an_lfs_pointer_never_stands_in_for_its_file(repo, read):
    old = commit(repo, {"weights": "version https://git-lfs.github.com/spec/v1\n"})
    (repo / "weights").write_text("the real thing")
    with pytest.raises(InvalidInput, match="git lfs fetch"):
        read(repo, old)


def test_each_version_of_a_file_is_hashed_once(repo, tmp_path, monkeypatch):
    ids = [commit(repo, {"often": str(n), "seldom": str(n // 3)}) for n in range(6)]
    reads, chunks, hashed, history = [], files._chunks, {}, Revisions(repo, tmp_path)
    monkeypatch.setattr(files, "_chunks", lambda path: reads.append(path.name) or chunks(path))
    manifests = {manifest_of(history.files(each), hashed).model_dump_json() for each in ids}
    assert (len(manifests), reads.count("often"), reads.count("seldom")) == (6, 6, 2)


def test_a_revision_that_is_too_large_is_refused(repo, read, monkeypatch):
    monkeypatch.setattr(revisions, "MAX_SOURCE_BYTES", 3)
    with pytest.raises(TooLarge):
        read(repo, commit(repo, {"a": "1234"}))


def test_a_range_follows_first_parents(repo):
    start = commit(repo, {"a": ""})
    git(repo, "tag", "--annotate", "v1", "--message", "One")
    git(repo, "switch", "--create", "topic")
    commit(repo, {"b": ""})
    git(repo, "switch", "main")
    middle = commit(repo, {"c": ""})
    git(repo, "merge", "topic", "--message", "Merge it")
    good, bad = find_commit(repo, "v1"), find_commit(repo, "main")
    assert (bad.subject, bad.author) == ("Merge it", "Ada")
    assert [each.id for each in first_parents(repo, good, bad, 3)] == [start, middle, bad.id]
    with pytest.raises(TooLarge, match="3 commits"):
        first_parents(repo, good, bad, 2)
    with pytest.raises(InvalidInput, match="no ancestor"):
        first_parents(repo, bad, good, 3)
    for word in ("nothing", "--all", "v1..main", "^main", "main:a", ""):
        assert find_commit(repo, word) is None
