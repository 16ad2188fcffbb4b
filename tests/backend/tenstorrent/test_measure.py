"""`ttbench.measure` in a user's script, with real ttnn on a simulated chip."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent, indent

from tests.support.needs import need_simulator
from ttbench.settings import Settings
from ttbench_worker.devices.environment import for_device, inherited
from ttbench_worker.devices.specs import resolve

SCRIPT = """
import numpy as np, pytest, ttnn, ttbench
from ttbench import measuring

def upload(values, dtype=ttnn.bfloat16):
    return ttnn.Tensor(tensor=values, data_type=dtype, layout=ttnn.TILE_LAYOUT, device=device)

def measure(function, **options):
    return ttbench.measure(function, device, **{{"name": "f", "reference": values}} | options)

def in_turn(*functions):
    remaining = iter(functions)
    return lambda: next(remaining)()

def clone():
    return ttnn.clone(x)

def idle():  # its output lies where the last one did
    return ttnn.empty([32, 32], ttnn.bfloat16, ttnn.TILE_LAYOUT, device)

device = ttnn.open_device(device_id=0, **{opening})
try:
    values = np.arange(1024, dtype=np.float32).reshape(32, 32) % 64
    x = upload(values)
{body}
finally:
    ttnn.close_device(device)
"""

IN_EVERY_MODE = """
found = measure(clone, work={"tokens": 32})
assert (found.mode, found.samples, found.rates) == (MODE, [], {})
del found

with pytest.raises(measuring.WrongAnswer, match="is 112"):
    measure(in_turn(clone, idle))
measure(lambda: x)  # an output that is also an input is left as it is

narrow = lambda: ttnn.clone(x, memory_config=ttnn.L1_MEMORY_CONFIG)
with pytest.raises(measuring.CompiledWhileTimed, match="CloneOperation"):
    measure(in_turn(clone, narrow))
narrow()  # the guard has been lifted

measuring._NO_REAL_CHIP = ()  # take the samples that a card would get
found = measure(clone, runs=2, calls=2, work={"tokens": 32})
assert len(found.samples) == 2 and found.rates == {"tokens": 32 / found.best}
"""


def run(spec, folder, *parts, **opening):
    need_simulator()
    (device,) = resolve(spec, Settings(data=folder))
    library = Path(find_spec("ttnn").origin).parent
    base = inherited(own_python=True)
    env = for_device(device, base, library=library, cache=folder, logs=folder)
    env["WOLFPINE_PYTHON"] = sys.executable
    body = indent(os.linesep.join(map(dedent, parts)), "    ")
    command = [sys.executable, "-c", SCRIPT.format(body=body, opening=opening)]
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done


def test_slow_dispatch_is_timed_eagerly(tmp_path):
    refusal = """
    with pytest.raises(measuring.CannotTrace, match="fast dispatch"):
        measure(clone, mode="trace")
    """
    done = run("sim:blackhole", tmp_path, "MODE = 'eager'", IN_EVERY_MODE, refusal)
    assert "f runs in eager mode, because it cannot be traced" in done.stderr
    assert done.stdout.count("f.eager.time: ") == done.stdout.count("f.eager.tokens: ") == 1


def test_fast_dispatch_is_traced_where_the_function_allows(ttsim, tmp_path):
    others = """
    assert measure(clone, mode="eager").mode == "eager"
    assert measure(lambda: clone().cpu()).mode == "eager"
    assert measure(lambda: ttnn.clone(upload(values))).mode == "eager"
    assert measure(clone).mode == "trace"
    """
    done = run(ttsim, tmp_path, "MODE = 'trace'", IN_EVERY_MODE, others)
    assert "Writes are not supported during trace capture" in done.stderr
    assert done.stdout.count("f.trace.time: ") == 2


def test_a_trace_too_large_for_its_region_falls_back(ttsim, tmp_path):
    body = """
    measuring._NO_REAL_CHIP = ()
    assert measure(clone, runs=1, calls=100).mode == "eager"
    """
    assert "cannot be traced" in run(ttsim, tmp_path, body, trace_region_size=8192).stderr
