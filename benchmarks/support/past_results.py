"""A lab's history, with made-up figures: one suite of 3,400 cases, run over and over."""

import json
from contextlib import closing
from itertools import count, islice, product

import numpy as np

from tests.support.results import CHIP, CPU, config, hour, measurement, store, store_job
from ttbench.kinds import series_id
from ttbench.models.results import Measurement
from ttbench_migrations import upgrade
from ttbench_store.database import Database

CASES = 3400
SUITE = list(
    product(
        [f"UNIFORM:8:{stride}" for stride in range(1, 101)], ["gather", "scatter"], range(10, 27)
    )
)
CHIPS = [CHIP | {"name": f"lab/0000:0{number}:00.0"} for number in range(1, 5)]
RETIRED = CHIP | {"name": "old/0000:01:00.0", "arch": "wormhole", "card": "n150"}
CANARY = config("UNIFORM:16:1")  # a case that runs after every hundred others
SLOWED = range(7, CASES, 200)  # the cases that take 30% longer from the tenth run on
_OPTIONS = {"layout": "packed", "coalesce": False, "cores": 130, "atomic_writes": False}


def series_of(case_config):
    return series_id("spatter", case_config, _OPTIONS, "measured", "blackhole/p150a")


def case_config(case):
    pattern, kernel, power = SUITE[case]
    return config(pattern, kernel, 2**power)


def _run_fields(run):
    """The first two runs are the only ones of their devices, so a filter must reach far back."""
    return {
        "device": {0: RETIRED, 1: CPU}.get(run, CHIPS[run % len(CHIPS)]),
        "user": "former" if run == 0 else f"user{run % 5}",
        "labels": {"commit": f"{run:07x}", "branch": "main" if run % 4 else "topic"},
        "software": {"ttbench": "0.1.0", "ttnn": f"0.{run // 20}.0", "driver": "2.4.1"},
        "options": _OPTIONS,
    }


def _lines():
    rng = np.random.default_rng(0)
    usual = {"kind": "spatter", "fidelity": "measured", "cache": "warm", "bytes": 65536}
    configs = [json.dumps(case_config(case)) for case in range(CASES)]
    canary = json.dumps(CANARY)
    for run in count():
        shared = json.dumps(usual | _run_fields(run))[:-1]
        noise = rng.normal(0, 0.01, (CASES, 1)) + rng.exponential(0.01, (CASES, 10))
        noise[SLOWED] += np.log(1.3) * (run >= 10)
        for case, samples in enumerate((1e-3 * np.exp(noise)).round(9).tolist()):
            figures = f'"time_s":{min(samples)},"bandwidth_mb_s":{0.065536 / min(samples)}'
            outcome = f'"verified":true,"samples_s":{samples},{figures}'
            if case == run:
                outcome = '"verified":false,"error":"wrong output"'
            yield (
                f'{shared},"case":{case},"created_at":"{hour(run + case / 3600).isoformat()}",'
                f'"config":{configs[case] if case % 100 else canary},{outcome}}}\n'
            )


def write(path, size):
    """Write `size` results as JSON Lines."""
    with path.open("w") as file:
        file.writelines(islice(_lines(), size))


def fill(url, size):
    """Store `size` results as the service's own. An older release can run this too."""
    lines = islice(_lines(), size)
    with closing(Database(url)) as database:
        upgrade(database)
        while some := list(islice(lines, 5 * CASES)):
            store(database, map(Measurement.model_validate_json, some))


def time_of(number):
    """When the result on that line was made, counting from 0."""
    run, case = divmod(number, CASES)
    return hour(run + case / 3600)


def add_job(database, run):
    """Store the suite as a job on the first chip, at the hour `run`."""
    fields = _run_fields(run) | {"device": CHIPS[0]}
    cases = [measurement(run + n / 3600, config=case_config(n), **fields) for n in range(CASES)]
    return store_job(database, cases)
