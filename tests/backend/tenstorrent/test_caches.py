import os

from ttbench_backend.tenstorrent.chip import KernelCache


def add_build(folder, name, last_loaded):
    build = folder / "tt-metal-cache123/kernels/Kernel" / name
    (build / "brisc").mkdir(parents=True)
    for file, time in [("brisc.elf", 1), ("brisc.elf.xip.elf", last_loaded)]:
        (build / "brisc" / file).write_bytes(bytes(100))
        os.utime(build / "brisc" / file, (time, time))
    return build


def test_the_builds_loaded_longest_ago_go_first(tmp_path):
    builds = [add_build(tmp_path, name, time) for name, time in [("a", 30), ("b", 10), ("c", 20)]]
    KernelCache(tmp_path, max_bytes=500).trim()
    assert [build.exists() for build in builds] == [True, False, True]


def test_loading_is_not_taken_for_compiling(tmp_path):
    cache, build = KernelCache(tmp_path), add_build(tmp_path, "a", 10)
    before = cache.binaries()
    (build / "brisc/brisc.elf.xip.elf").touch()
    assert cache.binaries() == before
    (build / "brisc/brisc.elf").touch()
    assert cache.binaries() != before
