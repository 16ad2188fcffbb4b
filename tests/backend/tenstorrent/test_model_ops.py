"""The ops that take many arguments: on a simulator if their kernels compile, and else on a mock."""

import pytest

from tests.support import clusters
from tests.support.chip import simulated
from tests.support.model_ops import ON_A_MOCK, ON_TTSIM, ON_WOLFPINE, conv
from tests.support.ops import op_request
from ttbench.ops.registry import call_of


def errors(spec, cases, folder):
    with simulated(spec, folder) as chip:
        requests = {name: op_request(each, chip.supervisor.open()) for name, each in cases.items()}
        found = {name: chip.supervisor.run(each, timeout_s=280) for name, each in requests.items()}
    return {name: outcome.error for name, outcome in found.items() if not outcome.verified}


def test_on_wolfpine(tmp_path):
    """Its Wormhole gets tilize wrong."""
    assert errors("sim:blackhole", ON_WOLFPINE, tmp_path) == {}


def test_on_ttsim(ttsim, tmp_path):
    assert errors(ttsim, ON_TTSIM, tmp_path) == {}


def test_a_trace_holds_each_op(ttsim, tmp_path):
    """A capture refuses writes from the host, so the weights must have been prepared before it."""
    cases = {name: each | {"timing": "trace"} for name, each in ON_WOLFPINE.items()}
    assert errors(ttsim, cases, tmp_path) == {}


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mock")
    with simulated(f"mock:{clusters.n300(folder)}", folder) as chip:
        yield chip.supervisor


@pytest.mark.parametrize("given", ON_A_MOCK.values(), ids=ON_A_MOCK)
def test_ttnn_takes_the_call_and_agrees_on_its_output(mock, given):
    request = op_request(given, mock.open())
    answer, ours = mock.check(request, timeout_s=280), call_of(request.config).output
    assert (answer.get("valid"), answer.get("reason")) == (True, None), answer
    theirs = answer["output"]
    assert (tuple(theirs["shape"]), theirs["dtype"], theirs["layout"]) == (
        ours.shape,
        ours.dtype,
        ours.layout,
    )
    assert ours.memory in (None, theirs["memory"])


def test_a_mock_does_not_prepare_weights_that_its_host_cannot_hold(mock):
    depthwise = conv((1, 3, 3, 2**18), (2**18, 1, 3, 3), groups=2**18)
    answer = mock.check(op_request(depthwise, mock.open()), timeout_s=280)
    assert "bytes of host memory" in answer["reason"]
