"""An ordinary pytest-benchmark suite. It imports nothing from ttbench.

ttbench run -- python -m pytest --benchmark-json=ttbench-out/bench.json
ttbench run --device cpu -- python -m pytest --cpu --benchmark-json=ttbench-out/bench.json

Add `--with pytest-benchmark` before the `--` if the worker's Python lacks it.
"""

import numpy as np


def operands():
    """Small whole numbers, whose products and sums bfloat16 holds exactly."""
    return np.random.default_rng(0).integers(-2, 3, (2, 32, 32)).astype(np.float32)


def timed(benchmark, backend, op, *arrays):
    tensors = [backend.upload(array) for array in arrays]

    def call():
        output = op(*tensors)
        backend.synchronize()  # ttnn returns before the chip has finished
        return output

    # The warm-up round compiles the kernels.
    return backend.download(benchmark.pedantic(call, warmup_rounds=1, rounds=backend.rounds))


def test_matmul(benchmark, backend):
    left, right = operands()
    output = timed(benchmark, backend, backend.matmul, left, right)
    np.testing.assert_array_equal(output, np.einsum("ik,kj->ij", left, right))


def test_concat(benchmark, backend):
    left, right = operands()
    output = timed(benchmark, backend, backend.concat, left, right)
    np.testing.assert_array_equal(output, [*left, *right])
