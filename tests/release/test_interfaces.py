"""Routes, flags, Python names and series ids are only ever added to."""

import pytest

from tests.release import breaks, surface
from tests.release.releases import RELEASES


def test_the_first_release_is_recorded():
    """With no records, every other test here would be skipped."""
    assert ("0.1.0", "4074e7d") in [(each.version, each.commit[:7]) for each in RELEASES]


def test_the_openapi_document_is_only_added_to(release, tmp_path):
    assert list(breaks.in_openapi(release.load("openapi.json.gz"), surface.openapi(tmp_path))) == []


def test_commands_and_flags_are_only_added_to(release):
    assert list(breaks.in_commands(release.load("commands.json.gz"), surface.commands())) == []


def test_python_names_and_signatures_are_only_added_to(release):
    assert list(breaks.in_python(release.load("python.json.gz"), surface.python_names())) == []


@pytest.mark.parametrize(
    "device", ["cpu", "blackhole", "wormhole", "simulated blackhole", "simulated wormhole"]
)
def test_every_example_suite_and_op_keeps_its_series(release, device):
    pinned = release.load("series.json.gz")
    facts = pinned["devices"][device]
    today = {name: surface.series_ids(job, facts) for name, job in pinned["jobs"].items()}
    released = {name: ids[device] for name, ids in pinned["series"].items()}
    if (release.version, facts["arch"]) == ("0.1.0", "wormhole"):
        # The one exception: with a float32 accumulator, Wormhole's default went from HiFi4 to
        # HiFi3. Asking for HiFi4 continues the released series.
        name = "example op-unpack-to-dest.json"
        job = pinned["jobs"][name]
        assert not set(today[name]) & set(released[name])
        cases = [case | {"compute": {"math_fidelity": "HiFi4"}} for case in job["cases"]]
        today[name] = surface.series_ids(job | {"cases": cases}, facts)
    assert today == released
