from tests.support.results import CHIP, config, measurement, store, store_job
from ttbench.hardware import Description
from ttbench_store import results, workers

CARD = Description(
    backend="tenstorrent",
    arch="blackhole",
    card="p150a",
    fidelity="measured",
    cores=130,
    host_memory_bytes=2**34,
)
NAMES = [f"lab/0000:0{number}:00.0" for number in range(3)]


def run_everywhere(database, hours, factors, imported=False):
    (store if imported else store_job)(
        database,
        [
            measurement(
                at,
                factor * (1e-3 + at % 3 * 1e-6),
                config=config(count=n),
                device=CHIP | {"name": name},
                imported=imported,
            )
            for at in hours
            for name, factor in zip(NAMES, factors, strict=True)
            for n in (1, 2)
        ],
    )
    with database.read() as session:
        return results.recent_slow_devices(session)


def test_a_chip_is_flagged_while_it_is_steadily_slower_than_its_siblings(database):
    with database.write() as session:
        for name in NAMES:
            facts = {"name": name, "identity": name, "spec": name, "lease_s": 30}
            workers.register(session, **facts, runtimes={"default": CARD})
    assert run_everywhere(database, range(8), [1, 1, 1]) == {}
    assert run_everywhere(database, [8], [1, 3, 1]) == {}
    assert run_everywhere(database, range(100, 120), [1, 1, 2], imported=True) == {}
    flagged = run_everywhere(database, range(9, 17), [1, 1.2, 1])
    assert list(flagged) == [NAMES[1]] and "20% longer" in flagged[NAMES[1]]
    assert run_everywhere(database, range(17, 25), [1, 1, 1]) == {}
