import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.queue import Queue
from ttbench.errors import InvalidInput
from ttbench_cli.sources import RunFlags, read_flags, read_requirements

KEPT = """\
[project]
name = "modèle"

[tool.ttbench]
device = "cpu"
timeout = 90
setup = "make"
with = ["TTNN==0.80.0", "pytest_benchmark"]
label = {team = "vision", batch = 8}
env = ["MODE=fast", "SEED=1"]
"""


def flags(folder, text, **given):
    (folder / "pyproject.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_flags(folder, given)


def test_flags_replace_the_files_but_labels_variables_and_packages_add_to_them(tmp_path):
    wheel = "dist/ttnn-0.81-py3-none-any.whl"
    given = {"timeout": 5.0, "setup": ["ninja"], "label": {"team": "llm"}, "env": {"SEED": "2"}}
    merged = flags(tmp_path, KEPT, **given, **{"with": [wheel]})
    assert merged.model_dump(exclude_defaults=True) == {
        "device": "cpu",
        "timeout": 5,
        "setup": ["ninja"],
        "with_": ["pytest_benchmark", wheel],
        "label": {"team": "llm", "batch": "8"},
        "env": {"MODE": "fast", "SEED": "2"},
    }


def test_a_file_as_windows_saves_it_reads_the_same(tmp_path):
    windows = flags(tmp_path, KEPT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert windows == flags(tmp_path, KEPT) and windows.setup == ["make"]


def test_no_file_or_no_table_gives_no_flags(tmp_path):
    assert read_flags(tmp_path, {}).model_dump(exclude_defaults=True) == {}
    assert flags(tmp_path, "[tool.ruff]").model_dump(exclude_defaults=True) == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("labels = {}", "labels: unknown key, perhaps label"),
        ("timeout = '10m'", "timeout: input should be a valid number"),
        ("timeout = true", "timeout: input should be a valid number"),
        ("label = {version = 1.10}", "label.version: put the value in quotes"),
        ("env = {FAST = true}", "env.FAST: put the value in quotes"),
        ("env = ['FAST']", "'FAST' is not KEY=VALUE"),
        ("setup = [['make']]", "setup[0]: input should be a valid string"),
        ("device = cpu", "not valid TOML: Invalid value (at line 2"),
        ("[[tool.ttbench.name]]", "name: input should be a valid string"),
    ],
)
def test_a_fault_in_the_table_is_named(tmp_path, line, message):
    with pytest.raises(InvalidInput, match=r"^pyproject\.toml: ") as refusal:
        flags(tmp_path, f"[tool.ttbench]\n{line}")
    assert message in str(refusal.value)


def test_a_file_of_another_shape_or_encoding_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="must be a table"):
        flags(tmp_path, "[[tool.ttbench]]")
    with pytest.raises(InvalidInput, match="save the file as UTF-8"):
        flags(tmp_path, KEPT.encode("utf-16"))


KEYS = st.sampled_from([field.alias or key for key, field in RunFlags.model_fields.items()])
VALUES = st.recursive(
    st.sampled_from(["1", "1.5", "nan", "true", "''", "'a=b'", "'a.whl'", "2026-01-31"]),
    lambda inner: inner.map("[{}]".format) | inner.map("{{a = {}}}".format),
)


@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_table_gives_flags_or_a_message(tmp_path_factory, table):
    text = "\n".join(["[tool.ttbench]", *(f"{key} = {value}" for key, value in table.items())])
    (folder := tmp_path_factory.getbasetemp() / "any-table").mkdir(exist_ok=True)
    try:
        read = flags(folder, text)
    except InvalidInput as error:
        assert any(key in str(error) for key in table) or "KEY=VALUE" in str(error)
    else:
        assert all(isinstance(each, str) for each in [*read.setup, *read.env.values()])


def test_a_wheels_pattern_must_match_one(tmp_path):
    (wheel := tmp_path / "a[1]-1-py3-none-any.whl").touch()
    assert read_requirements(["b>=2", f"{tmp_path}/a*.whl", str(wheel)]) == ["b>=2", wheel, wheel]
    (tmp_path / "a-2-py3-none-any.whl").touch()
    for text, message in [
        (f"{tmp_path}/a*.whl", "matches 2 wheels"),
        (f"{tmp_path}/b*.whl", "matches 0 wheels"),
        ("dist/a-1.tar.gz", "or upload a wheel"),
    ]:
        with pytest.raises(InvalidInput, match=f"--with: .*{message}"):
            read_requirements([text])


def test_run_sends_the_folder_and_flags_and_its_spec_can_be_submitted(
    service, ttbench, tmp_path, monkeypatch
):
    Queue(service.database).add_device(commands=True)
    (folder := tmp_path / "model").mkdir()
    (folder / "pyproject.toml").write_text(KEPT, "utf-8")
    (wheel := tmp_path / "ttnn-0.81-py3-none-any.whl").write_bytes(b"zip")
    monkeypatch.chdir(folder)
    status, said = ttbench("run", "--detach", "--with", wheel, "--", "python", "bench.py")
    assert not status and "sent 1 file, 3 bytes" in said
    spec = json.loads(shown := ttbench("show", 1, "--spec")[1])
    assert spec["cases"][0]["name"].startswith("model: $MODE $SEED python bench.py #")
    assert spec["source"] == {
        "files": service.client.upload(folder),
        "setup": ["make"],
        "requirements": ["pytest_benchmark", service.client.upload_wheel(wheel)],
    }
    (tmp_path / "job.json").write_text(shown)
    assert not ttbench("submit", tmp_path / "job.json")[0] and not ttbench("rerun", 2)[0]
    assert service.client.spec(3) == spec
