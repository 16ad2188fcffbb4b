"""Timing a user's function on a ttnn device.

The function's tensors are the user's. So, unlike the backend's op runner, this never deallocates
one, and overwrites only those that the function itself made.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import ttnn

from ttbench.measuring.checking import Array
from ttbench.measuring.errors import CannotTrace, CompiledWhileTimed

Timed = tuple[Any, list[float]]  # the last call's output, and the seconds a call of each sample

_POISON = 112  # every dtype holds it
_CACHE_MISS = "program cache miss"
_NOT_IN_NUMPY = (ttnn.bfloat16, ttnn.bfloat8_b, ttnn.bfloat4_b)


class Timer:
    def __init__(
        self,
        function: Callable[[], Any],
        device: ttnn.MeshDevice,
        runs: int,
        calls: int,
        *,
        poisons: bool,
    ) -> None:
        """With `poisons`, the warm-up's output cannot pass for that of a timed call."""
        self._function, self._device, self._runs, self._calls = function, device, runs, calls
        self._poisons = poisons
        # An output in one of these may also be an input, as after an op that works in place.
        self._older_buffers = {
            (buffer.buffer_type, buffer.address)
            for buffer in (ttnn._ttnn.reports.get_buffers(device) if poisons else [])
        }
        self._ends_on_host = False

    @contextmanager
    def warmed_up(self, name: str, calls: int) -> Iterator[None]:
        """Build the function's programs, then refuse to build any other inside the block."""
        self._device.enable_program_cache()
        output = self._call(calls)
        ttnn.synchronize_device(self._device)
        self._ends_on_host = any(_is_host_data(each) for each in _leaves(output))
        self._poison(output)  # the allocator gives the next output the same place
        del output
        self._device.set_program_cache_misses_allowed(False)
        try:
            yield
        except RuntimeError as error:
            if _CACHE_MISS not in str(error):
                raise
            op = re.search(r'operation "(.+?)"', str(error))
            raise CompiledWhileTimed(
                f"{name} has no figure, because a timed call needed a program that the warm-up had "
                f"not built{f' (for {op[1]})' if op else ''}, and building it would count as run "
                "time. Give every call the same shapes, dtypes and settings. If only the first "
                f"few calls differ, raise warmup= from {calls}."
            ) from None
        finally:
            self._device.set_program_cache_misses_allowed(True)

    def eager(self) -> Timed:
        """A sample has the function's Python, its dispatch and the device's work."""
        samples = []
        for _ in range(self._runs):
            output = None
            ttnn.synchronize_device(self._device)
            start = perf_counter()
            output = self._call(self._calls)
            ttnn.synchronize_device(self._device)
            samples.append((perf_counter() - start) / self._calls)
        return output, samples

    def traced(self) -> Timed:
        """A sample is one replay of the device's work, with none of the function's Python."""
        if "TT_METAL_SLOW_DISPATCH_MODE" in os.environ:
            raise CannotTrace("a trace needs fast dispatch, and this device uses slow dispatch.")
        if "TT_METAL_MOCK_CLUSTER_DESC_PATH" in os.environ and not os.getenv("TT_METAL_SIMULATOR"):
            raise CannotTrace("a mock device crashes on a trace.")
        if self._ends_on_host:
            raise CannotTrace("its output is on the host, and a trace replays only the device.")
        with self._captured() as (trace, output):
            self._poison(output)
            samples = []
            for _ in range(self._runs):
                ttnn.synchronize_device(self._device)
                start = perf_counter()
                ttnn.execute_trace(self._device, trace, blocking=True)
                samples.append((perf_counter() - start) / self._calls)
        return output, samples

    @contextmanager
    def _captured(self) -> Iterator[tuple[ttnn.MeshTraceId, Any]]:
        with _refusal_explained():
            trace = ttnn.begin_trace_capture(self._device)
        try:
            with _refusal_explained():
                try:
                    output = self._call(self._calls)
                finally:
                    ttnn.end_trace_capture(self._device, trace)
            yield trace, output
        finally:
            ttnn.release_trace(self._device, trace)

    def _call(self, times: int) -> Any:
        """Each output is dropped before the next is made, since L1 may not hold two."""
        for _ in range(times - 1):
            self._function()
        return self._function()

    def _poison(self, output: Any) -> None:
        for tensor in filter(_is_on_device, _leaves(output) if self._poisons else []):
            place = tensor.memory_config().buffer_type, tensor.buffer_address()
            if place not in self._older_buffers:
                _overwrite(tensor, self._device)


def download(output: Any) -> list[Array]:
    """Each chip's part of a tensor, or any other output as one array."""
    if not isinstance(output, ttnn.Tensor):
        return [np.asarray(output)]
    parts = ttnn.get_device_tensors(output.cpu())
    if output.dtype in _NOT_IN_NUMPY:
        parts = [ttnn.to_dtype(part, ttnn.float32) for part in parts]
    return [np.reshape(part.to_numpy(), tuple(output.shape)) for part in parts]


@contextmanager
def _refusal_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if _CACHE_MISS in str(error):
            raise
        reason = str(error).partition("\nbacktrace:")[0].rpartition("\ninfo:\n")[2]
        raise CannotTrace(f'capturing it failed with "{" ".join(reason.split())}"') from error


def _overwrite(tensor: ttnn.Tensor, device: ttnn.MeshDevice) -> None:
    values = np.full(tuple(tensor.shape), _POISON, np.float32)
    tile = tensor.tile if tensor.layout == ttnn.TILE_LAYOUT else None
    part = ttnn.Tensor(tensor=values, data_type=tensor.dtype, layout=tensor.layout, tile=tile)
    on_host = ttnn.from_host_shards([part] * device.get_num_devices(), device.shape)
    ttnn.copy_host_to_device_tensor(on_host, tensor)


def _leaves(output: Any) -> list[Any]:
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, tuple | list):
        return [leaf for each in output for leaf in _leaves(each)]
    return [output]


def _is_on_device(value: Any) -> bool:
    return isinstance(value, ttnn.Tensor) and value.storage_type() == ttnn.StorageType.DEVICE


def _is_host_data(value: Any) -> bool:
    is_array = isinstance(value, ttnn.Tensor) or hasattr(value, "__array__")
    return is_array and not _is_on_device(value)
