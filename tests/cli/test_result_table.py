from tests.support.ops import CPU as HOST
from tests.support.ops import SAMPLES, settled
from tests.support.results import CHIP, CPU, measurement, store
from ttbench_cli.result_table import print_results


def printed(results, capsys):
    print_results(results)
    return [line.split() for line in capsys.readouterr().out.splitlines()]


def test_a_card_s_time_has_its_cycles_and_clock_beside_it(service, database, capsys):
    store(database, [measurement(device=CHIP | {"clock_mhz": 1350.0}, device_cycles=987)])
    header, row = printed(service.client.results(), capsys)
    assert "time (s) cycles MHz kernel (s)" in " ".join(header)
    assert "0.001 987 1350 7.311e-07" in " ".join(row)


def test_simulated_cycles_give_no_time_and_missing_ones_a_reason(service, database, capsys):
    simulated = {"fidelity": "simulated", "device": CHIP | {"clock_mhz": 1350.0}}
    uncounted = measurement(1, None, software={"no_cycles": "it rained"}, **simulated)
    store(database, [measurement(0, None, device_cycles=987, **simulated), uncounted])
    text = " ".join(word for line in printed(service.client.results(), capsys) for word in line)
    assert "kernel (s)" not in text and "no cycles, because it rained." in text


def test_a_stored_result_says_who_checked_it(service, database):
    op = {"kind": "op", "config": settled(SAMPLES["clone"], HOST).config}
    store(
        database,
        [
            measurement(0, device=CPU),
            measurement(1, device=CHIP, **op),
            measurement(2, device=CPU, **op),
            measurement(3, device=CPU, imported=True, **op),
        ],
    )
    found = sorted(service.client.results(), key=lambda result: result.created_at)
    assert [each.verification for each in found] == ["reference", "reference", "none", "imported"]
    report = service.client.import_results(b"".join(service.client.export()))
    assert (report.added, report.duplicates) == (0, 4)
