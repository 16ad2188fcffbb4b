import os
import stat

import pytest

from tests.support import clusters
from ttbench.errors import Conflict
from ttbench_worker.devices import locks
from ttbench_worker.devices.specs import resolve

A, B = "0000:01:00.0", "0000:41:00.0"


@pytest.fixture
def box(host):
    host.add_chip(0, A)
    host.add_chip(1, B)
    return host


def test_a_held_chip_is_refused_by_name_from_any_data_folder(box, supervisors, tmp_path):
    supervisors("tt:1").hold()
    box.settings = box.settings.model_copy(update={"data": tmp_path / "other"})
    with pytest.raises(Conflict, match=f"chip {B} is held .*process {os.getpid()}"):
        supervisors(f"tt:{A},{B}").hold()
    supervisors("tt:0").hold()  # the refused mesh kept nothing


def test_a_released_chip_can_be_held_again(box, supervisors):
    first = supervisors("tt:0")
    first.hold()
    first.release()
    supervisors("tt:0").hold()


def test_any_user_can_open_a_chips_lock(box, supervisors):
    before = os.umask(0o077)
    try:
        supervisors("tt:0").hold()
    finally:
        os.umask(before)
    assert stat.S_IMODE(locks.chip_lock(A).path.stat().st_mode) == 0o666


def test_a_link_in_place_of_a_lock_is_not_followed(box, supervisors):
    target = box.write("notes", "precious")
    path = locks.chip_lock(A).path
    path.parent.mkdir(parents=True)
    path.symlink_to(target)
    with pytest.raises(OSError, match="symbolic links"):
        supervisors("tt:0").hold()
    assert target.read_text() == "precious\n"


def test_overlapping_cores_conflict(host, supervisors, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    supervisors("cpu:0-1").hold()
    supervisors("cpu:2-3").hold()
    with pytest.raises(Conflict, match="core 3"):
        supervisors("cpu:3-4").hold()
    with pytest.raises(Conflict, match="the CPU"):
        supervisors("cpu").hold()


def test_overlapping_chips_of_a_mock_conflict(host, supervisors, tmp_path):
    file = clusters.t3k(tmp_path)
    supervisors(f"mock:{file}:1").hold()
    supervisors(f"mock:{file}:2").hold()
    for spec in (f"mock:{file}:5", f"mock:{file}"):
        with pytest.raises(Conflict, match=r"chip 1 of t3k\.yaml"):
            supervisors(spec).hold()


@pytest.mark.parametrize("spec", ["cpu", "sim:blackhole"])
def test_other_devices_are_held_per_data_folder(host, supervisors, tmp_path, spec):
    supervisors(spec).hold()
    with pytest.raises(Conflict):
        supervisors(spec).hold()
    elsewhere = host.settings.model_copy(update={"data": tmp_path / "other"})
    locks.release(locks.acquire(resolve(spec, elsewhere)[0].locks))
