"""Results of users' commands, as a worker stores them, with made-up figures."""

from tests.support.results import CHIP, measurement
from ttbench.history.metrics import normalised
from ttbench.models.results import Metric

SIMULATOR = CHIP | {"name": "lab/sim", "card": "wolfpine"}
HOST = {"os": "Debian 12", "os_kernel": "6.1.0", "governor": "performance"}


def command(at, metrics=None, *, wall=10.0, name="resnet", argv=("python", "bench.py"), **fields):
    """`metrics` maps names to values and units. The labels are those of a commit on main."""
    jitter = 1 + at % 3 / 500
    named = [
        normalised(Metric(name=key, value=value * jitter, unit=unit))
        for key, (value, unit) in (metrics or {}).items()
    ]
    usual = {
        "kind": "command",
        "name": name,
        "config": {"name": name, "argv": list(argv), "env": []},
        "bytes": 0,
        "labels": {"branch": "main", "commit": f"c{at}"},
        "software": {"source": f"digest{at}"} | HOST,
        "metrics": named,
    }
    result = measurement(at, None, **usual | fields)
    if wall is None:
        return result
    return result.model_copy(update={"time_s": wall * jitter, "samples_s": [wall * jitter]})


def failed(at, **fields):
    return command(at, wall=None, verified=False, error="exit status 1", **fields)


def simulated(at, metrics=None, **fields):
    return command(at, metrics, wall=None, fidelity="simulated", device=SIMULATOR, **fields)


def from_a_file(at, metrics, **fields):
    return command(at, metrics, wall=None, argv=(), software={}, **fields)
