from tests.support.results import CHIP, measurement
from ttbench_store.results.rows import Packer


def packed(*measurements):
    packer = Packer()
    for each in measurements:
        packer.add(each)
    return packer.take()


def test_fingerprints_and_series_are_those_that_stores_already_hold():
    sensors = {"clock_mhz": 1350, "power_w": 60.5, "temperature_c": 41, "neighbours": 1}
    figures = {"pcc": 0.5, "max_abs_error": -0.0, "flops": 7, "peak_share": 0.25}
    facts = {"case": 3, "name": "a", "cache": "warm", "cores": 2, "device_cycles": 9}
    documents = {"labels": {"branch": "é"}, "software": {"ttnn": "1"}, "options": {"cores": 2}}
    columns = packed(
        measurement(1, device=CHIP | sensors, **figures, **facts, **documents),
        measurement(2, None, verified=False, error="bad\x1b", pcc=float("nan")),
    ).columns
    assert [each.hex() for each in columns["fingerprint"]] == [
        "00e2cdd6e5e08400c7f07c3ecdb8948c9a18ef08",
        "00e2cdd7bc74280072a1794d2e75e2bea09bb171",
    ]
    assert columns["series"] == ("s1-69c36c2837d8257708e9", "s1-b05a5e5a7df100b79701")


def test_a_result_is_packed_alike_whatever_shares_its_batch():
    changes = [
        {},
        {"options": {"cores": 1}},
        {"options": {"cores": True}},
        {"labels": {"a": "b"}},
        {"software": {"a": "b"}},
        {"device": CHIP | {"firmware": "19"}},
        {"device": CHIP | {"mesh": (1, 2)}},
    ]
    results = [measurement(**change) for change in changes]
    alone = [packed(result).columns["fingerprint"][0] for result in results]
    assert list(packed(*results).columns["fingerprint"]) == alone
    assert len(set(alone)) == len(changes)
