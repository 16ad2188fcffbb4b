from dataclasses import replace

import pytest

from tests.support.queue import CARD, CASE, CPU, MOCK, SIMULATOR
from ttbench.errors import InvalidInput
from ttbench_store import workers


def placed(queue, **job):
    return [(each.device_class, each.device) for each in queue.plan(**job).placements]


def test_a_card_comes_before_the_cpu_and_that_before_a_simulator(queue):
    for name, description in [("h/sim", SIMULATOR), ("h/cpu", CPU), ("h/card", CARD)]:
        registration = queue.add_device(name, description)
        assert placed(queue) == [(description.device_class, None)]
    queue.write(workers.leave, registration)
    assert queue.job(queue.submit()).waiting == "h/card is offline"
    assert placed(queue, target={"fidelity": "simulated"}) == [(SIMULATOR.device_class, None)]
    assert placed(queue, target={"card": "P150A"}) == [(CARD.device_class, None)]


def test_a_target_that_nothing_matches_is_told_what_there_is(queue):
    with pytest.raises(InvalidInput, match="no device was ever registered"):
        queue.plan()
    queue.add_device()
    queue.add_device("h/mock", MOCK)
    with pytest.raises(InvalidInput, match=r"target: no device matches.*x86_64/Test CPU"):
        queue.plan(target={"backend": "tenstorrent"})
    with pytest.raises(InvalidInput, match="no worker has the runtime 'nightly'; there are: def"):
        queue.plan(target={"runtime": "nightly"})


def test_a_name_pins_a_job_and_a_spec_of_a_whole_class_does_not(queue):
    queue.add_device("a/cpu")
    queue.add_device("b/cpu")
    assert placed(queue, target={"device": "b/cpu"}) == [(CPU.device_class, "b/cpu")]
    assert placed(queue, target={"device": "cpu"}) == [(CPU.device_class, None)]


def test_a_case_goes_to_a_class_that_it_fits_or_is_refused(queue):
    queue.add_device("a/cpu", replace(CPU, card="Small", host_memory_bytes=2**29))
    large = {**CASE, "count": 2**25}
    with pytest.raises(InvalidInput, match=r"cases\[1\]: on x86_64/Small.*bytes"):
        queue.plan([CASE, large])
    queue.add_device("b/cpu")
    assert placed(queue, cases=[CASE, large]) == [(CPU.device_class, None)]


def test_a_job_is_told_what_its_device_ignores(queue):
    def warnings(cases, **job):
        return queue.job(queue.submit(cases=cases, **job)).warnings

    queue.add_device()
    queue.add_device("host/sim", replace(SIMULATOR, arch="wormhole"))
    plain = {"op": "matmul", "inputs": [{"shape": [32, 32]}] * 2}
    tuned = plain | {"compute": {"fp32_dest_acc_en": True}, "args": {"memory": "l1"}}
    landed, ignored = warnings([plain, tuned, tuned], kind="op")
    assert "times NumPy on the CPU, not ttnn" in landed
    assert ignored == "cases[1] and 1 more: the CPU times NumPy, and ignores compute, memory"
    assert warnings([plain], kind="op", target={"backend": "cpu"}) == warnings(1) == []
    (fault,) = warnings([tuned], kind="op", target={"arch": "wormhole"})
    assert "defaults to HiFi3" in fault
    (ignored,) = warnings(1, options={"layout": "slot", "threads": 2})
    assert ignored == "cases[0]: x86_64/Test CPU ignores the options layout"
