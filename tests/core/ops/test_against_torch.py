"""Every op's reference against the torch function that ttnn attaches to that op.

torch is no dependency, so these run only on request. docs/ops.md says how.
"""

import os
import sys
from operator import attrgetter
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.model_ops import ON_A_MOCK, ON_TTSIM, attention, conv, pool
from tests.support.ops import CARD, SAMPLES, case, settled, tensor
from ttbench.ops.registry import call_of, registered
from ttbench.ops.trial import Trial

if not os.environ.get("TTBENCH_TORCH"):
    pytest.skip("set TTBENCH_TORCH=1, in a Python that has torch", allow_module_level=True)

import torch
import ttnn

from ttbench_backend.tenstorrent.ops.launch import bind
from ttbench_backend.tenstorrent.ops.weights import by_core

_ACTIVATIONS = ("relu", "gelu", "silu")
_REDUCTIONS = ("sum", "mean", "max", "min")
_SPREAD = [0, 1]  # no two chips of a collective have the same part
_OTHERS = [
    case("matmul", tensor(2, 48, 32), tensor(2, 48, 64), args={"transpose_a": True}),
    case("linear", tensor(32, 48), tensor(64, 48), tensor(1, 64), args={"transpose_b": True}),
    *(case("matmul", tensor(), tensor(), args={"activation": each}) for each in _ACTIVATIONS),
    *(conv(bias=True, conv_config={"activation": each}) for each in _ACTIVATIONS),
    *(case(op, tensor(4, 32), args={"dim": 0, "keepdim": True}) for op in _REDUCTIONS),
    *(case(op, tensor()) for op in _REDUCTIONS),
    *(case(op, tensor(), args={"epsilon": 0.5}) for op in ("layer_norm", "rms_norm")),
    case("subtract", tensor(4, 1, 32), tensor(8, 1)),
    case("softmax", tensor(), args={"dim": 0}),
    case("concat", tensor(), tensor(32, 8), args={"dim": 1}),
    case("permute", tensor(2, 3, 4), args={"dims": [1, 2, 0]}),
    case("gather", tensor(3, 9, 5), tensor(2, 20, 4), args={"dim": 1}),
    attention((1, 1, 600, 32)),  # more scores than the reference holds at once
    *(pool((1, n, 7, 8), 3, 3, padding=1, ceil_mode=True) for n in range(4, 8)),
    *(
        case(op, tensor(64, 256, shard_dim=_SPREAD), args=args, mesh=[2, 4])
        for axis in (0, 1)
        for op, args in [
            ("all_gather", {"cluster_axis": axis, "dim": axis}),
            ("reduce_scatter", {"cluster_axis": axis, "dim": axis}),
            ("all_reduce", {"cluster_axis": axis}),
        ]
    ),
]
CASES = SAMPLES | ON_TTSIM | ON_A_MOCK | {f"{c['op']} {n}": c for n, c in enumerate(_OTHERS)}
del CASES["tile_copy"]  # ttbench's own kernel


def test_every_op_of_ttnn_is_compared():
    assert registered().keys() - {each["op"] for each in CASES.values()} == {"tile_copy"}


@pytest.fixture(autouse=True)
def _pooling_helpers(monkeypatch):
    """ttnn's pooling function takes these two changes of layout from tests that its wheel lacks."""

    def to_nchw(values, batch, height, width, channels, padding, pad_fill_value):
        images = values.reshape(batch, height, width, channels).permute(0, 3, 1, 2)
        top, bottom, left, right = padding
        if (top, left) == (bottom, right):
            return images, (top, left)
        return torch.nn.functional.pad(images, (left, right, top, bottom), value=pad_fill_value), 0

    helpers = SimpleNamespace(
        prepare_torch_pool_input=to_nchw,
        pool_output_to_flat_nhwc=lambda out: out.permute(0, 2, 3, 1).flatten(0, 2)[None, None],
    )
    monkeypatch.setitem(sys.modules, "tests.sweep_framework.sweep_utils.pool2d_common", helpers)


def as_torch(values):
    return torch.tensor(values if values.dtype.kind == "f" else values.astype(np.int64))


def golden(trial):
    """ttnn's answer, to the arguments that a chip would get."""
    call = trial.call
    function = ttnn.get_golden_function(attrgetter(call.op.function or call.op.name)(ttnn))
    inputs = [[as_torch(shard) for shard in shards] for shards in trial.inputs]
    launch = bind(function, call, inputs if call.op.collective else [each[0] for each in inputs])
    # Values are compared before they are rounded for the output, and wherever they would lie.
    for name in ("memory_config", "compute_kernel_config", "dtype"):
        launch.keywords.pop(name, None)
    if call.op.collective:
        return launch(_ttnn_golden_mesh_shape=call.mesh, _ttnn_golden_mesh_shard_dims=_SPREAD)
    return launch()


def joined(trial):
    """A collective's outputs as ttnn gives them: as one tensor, with copies left out."""
    call, outputs = trial.call, trial.expected()
    grid = np.reshape(outputs, (*call.mesh, *call.output_shape))
    if not call.op.scatters:
        grid = grid.take([0], call.args["cluster_axis"])
    return np.block([list(row) for row in grid])


@pytest.mark.parametrize("given", CASES.values(), ids=CASES)
def test_the_reference_agrees_with_ttnn_s(given):
    trial = Trial(call_of(settled(given, CARD).config), seed=1)
    ours = joined(trial) if trial.call.op.collective else trial.expected()[0]
    theirs = golden(trial).double().numpy()
    assert theirs.shape == ours.shape
    if given["op"] in ("full", "typecast"):  # ttnn's functions for these always round
        trial.judge([theirs])
    else:
        np.testing.assert_allclose(theirs, ours, rtol=1e-5, atol=1e-5 * np.abs(ours).max())


@pytest.mark.parametrize("cores", [1, 2, 4, 8])
def test_a_group_norm_s_weight_is_cut_up_as_ttnn_does_it(cores):
    weight = np.arange(1, 321, dtype=np.float32)
    theirs = ttnn.create_group_norm_weight_bias_rm(as_torch(weight), 320, cores)
    np.testing.assert_array_equal(by_core(weight, cores), theirs.numpy())
