"""What a small team might have stored: branches, chips, sweeps, imports and a simulated op."""

import json
from types import SimpleNamespace

from tests.support.ops import case, tensor
from tests.support.results import CHIP, CPU, config, hour, measurement, store, store_job
from ttbench import Client
from ttbench.kinds import get_kind

OTHER_CHIP = CHIP | {"name": "lab/0000:02:00.0"}
SIMULATOR = CHIP | {"name": "lab/sim:blackhole", "card": "wolfpine"}
NIGHTLY = {"name": "nightly", "config": config("0,3,5,9")}
COMMITS = 24
SLOW_COMMIT = 12


def fill(service):
    """Returns the users' tokens, and the ids of some jobs."""
    tokens = {name: service.add_user(name) for name in ("ada", "bo")}
    database = service.database
    nightlies = [store_job(database, _nightly(number)) for number in range(COMMITS)]
    for number in range(6):
        labels = {"branch": "tiling", "commit": f"t{number:02}", "suite": "nightly"}
        store_job(database, [measurement(50 + 24 * number, 0.7e-3, labels=labels, **NIGHTLY)])
    sweeps = [
        store_job(database, sweep([1, 2], 4096, CHIP, 1)),
        store_job(database, sweep([4, 8], 4096, CHIP, 2)),
        store_job(database, sweep([1, 2, 4, 8], 256, CHIP, 3)),
        store_job(database, sweep([1, 2, 4, 8], 4096, CPU, 4)),
        store_job(database, sweep([1, 2, 4, 8], 4096, OTHER_CHIP, 5)),
    ]
    store(database, map(_simulated_op, range(3)))
    with Client(service.url, tokens["bo"]) as bo:
        bo.import_results("\n".join(map(_imported, range(COMMITS))).encode())
    return SimpleNamespace(tokens=tokens, nightlies=nightlies, sweeps=sweeps)


def sweep(strides, elements, device=CHIP, at=0, **fields):
    """As the shipped suite has it: the count falls as the stride grows."""
    return [
        measurement(
            at,
            1e-2 * stride / (elements * (8 if device is CPU else 32)) ** 0.5,
            config=config(f"UNIFORM:8:{stride}:NR", count=elements // stride),
            device=device,
            **fields,
        )
        for stride in strides
    ]


def _nightly(number):
    """Main slows by 25%. Its second chip is always slower, and commit 3 was run last."""
    labels = {"branch": "main", "commit": f"c{number:02}", "suite": "nightly"}
    labels["commit_time"] = hour(24 * number).isoformat()
    time_s = 1e-3 * (1.25 if number >= SLOW_COMMIT else 1) * (1 + number * 7 % 5 / 400)
    at = 24 * (COMMITS if number == 3 else number) + 1
    return [
        measurement(at, time_s * offset, labels=labels, device=device, **NIGHTLY)
        for device, offset in [(CHIP, 1), (OTHER_CHIP, 1.1)]
    ]


def _imported(number):
    """Its own time is steady, and its rate falls by a fifth."""
    rate = (100 if number < SLOW_COMMIT else 80) * (1 + number % 3 / 500)
    run = measurement(
        24 * number + 12,
        1.6e-3,
        user="bo",
        labels={"branch": "main", "build": str(number)},
        metrics=[{"name": "throughput", "value": rate, "unit": "tokens/s"}],
        **NIGHTLY,
    )
    return json.dumps(run.model_dump(mode="json"))


def _simulated_op(number):
    (softmax,) = get_kind("op").resolve([case("softmax", tensor())], {}).cases
    accuracy = {"pcc": 0.9999 - number / 10_000, "max_abs_error": 0.002 * (number + 1)}
    where = {"fidelity": "simulated", "device": SIMULATOR}
    return measurement(number, None, kind="op", config=softmax.config, **where, **accuracy)
