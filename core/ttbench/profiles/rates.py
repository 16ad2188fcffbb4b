"""The work that a call does, and what a chip could do at best."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ttbench.hardware import DRAM_PEAK_GB_S
from ttbench.models.profiles import Peaks, Tensor
from ttbench.profiles.rows import FIDELITIES, MAX_TENSORS, Call

BOUND = 0.65  # the share of a peak from which it counts as the limit

# These read and write each of their tensors once. A slice or an embedding touches only a part.
_STREAMING = re.compile(
    r"unary|binary|ternary|typecast|layernorm|rmsnorm|softmax|transpose|permute|concat|tilize|copy"
    r"|clone|^reduce(?!scatter)|fastreduce|interleavedtosharded|shardedtointerleaved|createheads"
)
_WINDOW = re.compile(r"window_hw\W{1,6}([0-9]{1,6})\W{1,3}([0-9]{1,6})")


@dataclass(frozen=True)
class Chip:
    tflops_a_core: tuple[float, ...]  # for each of `FIDELITIES`
    cores: int
    dram_gb_s: float
    dram_cores: int  # those that run a DRAM-sharded matmul

    @property
    def peaks(self) -> Peaks:
        each = zip(FIDELITIES, self.tflops_a_core, strict=True)
        flops = {name: tflops * 1e12 * self.cores for name, tflops in each}
        return Peaks(cores=self.cores, flops=flops, bandwidth_mb_s=self.dram_gb_s * 1000)

    def peak_flops(self, call: Call) -> float | None:
        """Of the cores that the call used."""
        is_dram_sharded = "DRAMShardedProgramConfig" in call.attribute_text
        cores = self.dram_cores if is_dram_sharded else call.cores
        if not (cores and call.math_fidelity):
            return None
        return self.tflops_a_core[FIDELITIES.index(call.math_fidelity)] * 1e12 * cores


_WORMHOLE = (262 / 72, 148 / 72, 74 / 54, 74 / 72)
_BLACKHOLE = (5.5296, 2.7648, 1.8432, 1.3824)


def arch_of_card(card: str) -> str | None:
    found = re.match(r"([np])[0-9]00|([np])150", card.lower())
    return {"n": "wormhole", "p": "blackhole"}[found[0][0]] if found else None


def chip_of(arch: str, card: str, worker_cores: int) -> Chip | None:
    if arch == "wormhole":
        return Chip(_WORMHOLE, worker_cores or 64, DRAM_PEAK_GB_S["n150"], 12)
    if arch != "blackhole":
        return None
    model, channels = ("p100a", 7) if card.lower().startswith("p100") else ("p150a", 8)
    return Chip(_BLACKHOLE, worker_cores or 110, DRAM_PEAK_GB_S[model], channels)


class Work(NamedTuple):
    """Padding counts, as the chip computes it too."""

    size: str
    operations: int | None = None
    dram_bytes: float | None = None


def work_of(call: Call) -> Work:
    tensors = call.tensors()
    first = next((each.shape for each in tensors.values() if each.shape), ())
    plain = Work(spell_shape(first))
    if call.type != "device":
        return plain
    operands = [tensors.get(name) for name in ("INPUT_0", "INPUT_1", "OUTPUT_0")]
    if len(known := [each for each in operands if each and each.padded_shape]) == len(operands):
        if "matmul" in call.lower_code:
            return _matmul(call, *known)
        if re.search("conv2d|optimizedconvnew", call.lower_code):
            return _convolution(call, *known) or plain
    may_have_more = any(f"{side}_{MAX_TENSORS - 1}" in tensors for side in ("INPUT", "OUTPUT"))
    if _STREAMING.search(call.lower_code) and not may_have_more:
        return plain._replace(dram_bytes=_dram_bytes(_whole(tensors.values())))
    return plain


def spell_shape(shape: tuple[int, ...]) -> str:
    while len(shape) > 2 and shape[0] == 1:
        shape = shape[1:]
    return "x".join(map(str, shape))


def _matmul(call: Call, a: Tensor, b: Tensor, out: Tensor) -> Work:
    (w, z, m, k), (b_w, b_z, _, n) = a.padded_shape, b.padded_shape
    batch, elements = max(w, b_w) * max(z, b_z), _whole([a, b, out])
    if "sparsematmul" in call.lower_code:
        if not re.fullmatch("[0-9]{1,12}", active := call.attributes().get("nnz", "")):
            return Work(f"?x{m}x{k}x{n}")
        batch = int(active)
        elements = {a: batch * m * k, b: batch * k * n, out: batch * m * n}
    return Work(spell_shape((batch, m, k, n)), 2 * batch * m * k * n, _dram_bytes(elements))


def _convolution(call: Call, image: Tensor, weights: Tensor, out: Tensor) -> Work | None:
    if not (window := _WINDOW.search(call.attribute_text)):
        return None
    k = image.padded_shape[3] * int(window[1]) * int(window[2])
    m, n = out.padded_shape[2], weights.padded_shape[3]
    return Work(f"{m}x{k}x{n}", 2 * m * k * n)


def _whole(tensors: Iterable[Tensor]) -> dict[Tensor, int]:
    return {tensor: prod(tensor.padded_shape) for tensor in tensors}


def _dram_bytes(elements: Mapping[Tensor, int]) -> float | None:
    """None unless the file says enough of every tensor that may be in DRAM."""
    in_dram = [tensor for tensor in elements if "DRAM" in tensor.memory or not tensor.memory]
    if not all(tensor.memory and tensor.dtype and tensor.padded_shape for tensor in in_dram):
        return None
    return sum(elements[tensor] * _element_bytes(tensor.dtype) for tensor in in_dram) or None


def _element_bytes(dtype: str) -> float:
    bits = re.search("[0-9]{1,2}", dtype)
    return int(bits[0]) / 8 if bits else 4
