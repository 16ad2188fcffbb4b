import pytest

from ttbench_worker.devices.host import host_facts, host_load

POOL = "sys/kernel/mm/hugepages/hugepages-{}kB/{}_hugepages"
GOVERNOR = "sys/devices/system/cpu/cpufreq/policy{}/scaling_governor"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("TTBENCH_SYSTEM_ROOT", str(tmp_path))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_what_a_host_lacks_is_left_out(write):
    assert (host_facts(), host_load()) == ({}, None)
    write({"proc/loadavg": "nan", "etc/os-release": "ID=x", POOL.format(2048, "nr"): "many"})
    assert (host_facts(), host_load()) == ({}, None)


def test_the_facts_do_not_move_with_the_hosts_use(write):
    write(
        {
            "etc/os-release": 'NAME="Ubuntu"\nPRETTY_NAME="Ubuntu 22.04.5 LTS"',
            "proc/sys/kernel/osrelease": "6.8.0-52-generic",
            "proc/loadavg": "1.25 0.50 0.10 2/300 4242",
            "sys/kernel/mm/transparent_hugepage/enabled": "always [madvise] never",
            GOVERNOR.format(0): "powersave",
            GOVERNOR.format(1): "performance",
            GOVERNOR.format(2): "performance",
            POOL.format(1048576, "nr"): 4,
            POOL.format(2048, "nr"): 0,
        }
    )
    facts = {
        "os": "Ubuntu 22.04.5 LTS",
        "os_kernel": "6.8.0-52-generic",
        "governor": "performance, powersave",
        "huge_pages": "4 x 1 GiB, transparent: madvise",
    }
    assert (host_facts(), host_load()) == (facts, 1.25)
    write({POOL.format(1048576, "free"): 1})
    write({POOL.format(2048, name): 7 for name in ("nr", "surplus")})
    assert host_facts() == facts
