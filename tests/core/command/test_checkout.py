import os
import shutil
import subprocess

import pytest

from tests.support.needs import need_program
from ttbench.command.checkout import read_checkout
from ttbench.command.files import manifest_of
from ttbench.errors import InvalidInput

TIME = "2026-01-31T12:00:00+01:00"


@pytest.fixture(autouse=True)
def _own_home(tmp_path, monkeypatch):
    need_program("git")
    for name in [name for name in os.environ if name.startswith(("GIT_", "TTBENCH_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_COMMITTER_DATE", TIME)


def git(folder, *args):
    settings = ["user.name=Ann", "user.email=ann@example.invalid", "protocol.file.allow=always"]
    command = ["git", *(word for each in settings for word in ("-c", each)), *map(str, args)]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def write(folder, *names, text="text"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def commit(folder):
    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "A commit")
    return folder


@pytest.fixture
def repo(tmp_path):
    write(tmp_path / "repo", ".gitignore", text="*.log\nscratch/\n")
    return commit(write(tmp_path / "repo", "a.py", "sub/b.py"))


def sent(folder):
    return {file.path: file for file in manifest_of(read_checkout(folder).files).files}


def test_a_clean_checkout_is_sent_with_its_commit(repo):
    write(repo, "run.log", "scratch/big", "new.py", "ttbench-out/7/bench.json")
    found = read_checkout(repo)
    assert sorted(found.files) == [".gitignore", "a.py", "new.py", "sub/b.py"]
    assert (found.project, found.untracked) == ("repo", ["new.py"])
    head = git(repo, "rev-parse", "HEAD")
    assert found.labels == {"commit": head, "commit_time": TIME, "branch": "main"}
    git(repo, "switch", "--detach")
    assert read_checkout(repo).labels == {"commit": head, "commit_time": TIME}


@pytest.mark.parametrize(
    "change",
    [
        lambda repo: write(repo, "a.py", text="edited"),
        lambda repo: (repo / "a.py").unlink(),
        lambda repo: (repo / "a.py").chmod(0o755),
        lambda repo: git(write(repo, "new.py"), "add", "new.py"),
        lambda repo: git(repo, "switch", "--orphan", "no-commits"),
    ],
    ids=["edited", "deleted", "executable", "staged", "no commits"],
)
def test_uncommitted_changes_give_only_the_label_dirty(repo, change):
    change(repo)
    assert read_checkout(repo).labels == {"dirty": "true"}
    assert ("a.py" in sent(repo)) == (repo / "a.py").exists()


def test_odd_names_links_and_modes_arrive_as_they_are(repo, tmp_path):
    odd = ["a b", "ü\n\"'", "-rf", "? x", "back\\slash", ":(top)"]
    write(repo, *odd)
    (repo / "a.py").chmod(0o700)
    (repo / "dangling").symlink_to("nowhere/")
    (repo / "other").symlink_to(commit(write(tmp_path / "other", "secret")))
    os.mkfifo(repo / "pipe")
    files = sent(repo)
    assert files.keys() == {*odd, ".gitignore", "a.py", "sub/b.py", "dangling", "other"}
    assert [name for name in files if files[name].executable] == ["a.py"]
    assert (files["dangling"].link, files["other"].chunks) == ("nowhere/", [])


def test_nothing_is_read_through_a_folder_that_has_become_a_link(repo, tmp_path):
    shutil.move(repo / "sub", tmp_path / "elsewhere")
    (repo / "sub").symlink_to(tmp_path / "elsewhere")
    assert sent(repo).keys() == {".gitignore", "a.py", "sub"}


def test_submodules_are_sent_by_their_own_rules(repo, tmp_path):
    library = commit(write(write(tmp_path / "library", ".gitignore", text="*.o"), "lib.c"))
    git(repo, "submodule", "add", library, "third/lib")
    write(commit(repo), "third/lib/lib.o", "third/lib/new.c")
    found = read_checkout(repo)
    inner = {name.removeprefix("third/lib/") for name in found.files if name.startswith("third")}
    assert (inner, found.untracked) == ({".gitignore", "lib.c", "new.c"}, ["third/lib/new.c"])
    assert "commit" in found.labels
    assert read_checkout(write(repo, "third/lib/lib.c", text="edit")).labels == {"dirty": "true"}


def test_a_subfolder_is_a_project_of_its_own(repo):
    found = read_checkout(write(repo, "a.py", text="edited") / "sub")
    assert (found.project, list(found.files)) == ("repo/sub", ["b.py"])
    assert "commit" in found.labels


def test_an_ignored_folder_is_sent_whole_and_has_no_commit(repo):
    found = read_checkout(write(repo / "scratch/try", "a.log"))
    assert (found.project, list(found.files), found.labels) == ("try", ["a.log"], {})


def test_clones_and_worktrees_are_named_by_their_origin(repo, tmp_path):
    git(repo, "remote", "add", "origin", "unset")
    git(repo, "worktree", "add", "-b", "topic", tree := tmp_path / "tree")
    for url in (
        "git@example.invalid:model.git",
        "https://ann:token@example.invalid/team/model/",
        "../model/.git",
    ):
        git(repo, "remote", "set-url", "origin", url)
        assert (found := read_checkout(tree)).project == "model"
    assert found.labels["branch"] == "topic" and len(found.files) == 3


def test_outside_git_all_is_sent_but_caches_and_environments(tmp_path):
    left_out = ["__pycache__/a.pyc", "env/pyvenv.cfg", "env/bin/python", "ttbench-out/1/a"]
    folder = write(tmp_path / "plain", "a.py", "ttbench-outline", "sub/b.log", *left_out)
    (folder / "loop").symlink_to(".")
    found = read_checkout(folder)
    assert sorted(found.files) == ["a.py", "loop", "sub/b.log", "ttbench-outline"]
    assert (found.project, found.untracked, found.labels) == ("plain", [], {})


def test_the_data_folder_and_the_home_folder_are_never_sent(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("TTBENCH_DATA", str(write(repo / "data", "token")))
    assert "data/token" not in sent(repo)
    for folder in (repo / "data", write(tmp_path / "home", "key"), tmp_path):
        with pytest.raises(InvalidInput, match="this would send all of"):
            read_checkout(folder)


def test_when_git_cannot_say_what_is_ignored_nothing_is_sent(repo, monkeypatch):
    write(repo, ".git/index", text="damaged")
    with pytest.raises(InvalidInput, match="git cannot read this checkout"):
        read_checkout(repo)
    monkeypatch.setenv("PATH", str(repo))
    with pytest.raises(InvalidInput, match="git is not installed"):
        read_checkout(repo)
