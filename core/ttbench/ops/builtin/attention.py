"""Scaled dot-product attention, over tensors of [batch, heads, sequence, head size]."""

from typing import Any

import numpy as np

from ttbench.ops.definition import (
    COMPUTE,
    Arg,
    Call,
    Op,
    Operand,
    Shape,
    Tolerance,
    accumulated,
    precision,
)
from ttbench.ops.dtypes import Array

_TYPES = ("bfloat16", "bfloat8_b", "bfloat4_b")
_HIDDEN = -(2.0**30)  # every one of those holds it
_SCORES_AT_ONCE = 2**18  # all of a long sequence's would not fit in the host's memory
_BYTES_A_SCORE = 48  # doubles for it and for its distance, of this block and the last


def _attention(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None = None,
    *,
    is_causal: bool,
    scale: float | None = None,
    sliding_window_size: int | None = None,
    **_: Any,
) -> Array:
    batch, heads, queries, size = q.shape
    keys, sharing = k.shape[2], heads // k.shape[1]
    mask = None if attn_mask is None else np.broadcast_to(attn_mask, (batch, heads, queries, keys))
    back, ahead = _reach(max(queries, keys), is_causal, sliding_window_size)
    output, step = np.empty_like(q), max(1, _SCORES_AT_ONCE // keys)
    for start in range(0, queries, step):
        rows = slice(start, start + step)
        distance = np.arange(keys) - np.arange(queries)[rows, None]
        unseen = (distance < -back) | (distance > ahead)
        for sample, head in np.ndindex(batch, heads):
            scores = q[sample, head, rows] @ k[sample, head // sharing].T
            scores *= scale or size**-0.5
            if mask is not None:
                scores += mask[sample, head, rows]
            scores[unseen] = -np.inf
            scores -= scores.max(-1, keepdims=True)
            np.exp(scores, out=scores)
            weighted = scores @ v[sample, head // sharing]
            output[sample, head, rows] = weighted / scores.sum(-1, keepdims=True)
    return output


def _reach(length: int, is_causal: bool, window: int | None) -> tuple[int, int]:
    """How many keys a query sees before its own position, and after it."""
    reach = length - 1
    if window:
        reach = min(reach, window - 1 if is_causal else window // 2)
    return reach, 0 if is_causal else reach


def _shape(call: Call) -> Shape:
    if any(len(shape) != 4 for shape in call.shapes):
        raise ValueError("every input must have 4 dimensions: [batch, heads, sequence, size]")
    if any(tensor.layout != "tile" for tensor in call.inputs):
        raise ValueError("every input's layout must be tile")
    q, k, v, *mask = call.shapes
    if k != v or (k[0], k[3]) != (q[0], q[3]):
        raise ValueError(f"k and v must have the same shape, [{q[0]}, heads, sequence, {q[3]}]")
    if q[3] % 32:
        raise ValueError(f"a head's size must be a multiple of 32, not {q[3]}")
    if q[1] % k[1]:
        raise ValueError(f"q's {q[1]} heads must divide among the {k[1]} of k and v")
    if call.args.get("scale", 1) <= 0:
        raise ValueError("scale must be above 0")
    by_position = call.args["is_causal"] or "sliding_window_size" in call.args
    if by_position and mask:
        raise ValueError("with attn_mask, set is_causal to false and give no sliding_window_size")
    if by_position and q[2] != k[2]:
        raise ValueError(
            f"q's sequence has {q[2]} positions and k's has {k[2]}, so set is_causal to false and "
            "give no sliding_window_size"
        )
    if mask and mask[0] not in [(b, h, q[2], k[2]) for b in (1, q[0]) for h in (1, q[1])]:
        raise ValueError(f"attn_mask must be {[*q[:3], k[2]]}, or have 1 for its batch or heads")
    return q


def _flops(call: Call) -> int:
    """The two products, for the pairs of a query and a key that their positions allow."""
    (batch, heads, queries, size), keys = call.shapes[0], call.shapes[1][2]
    pairs = queries * keys
    if queries == keys:
        reaches = _reach(keys, call.args["is_causal"], call.args.get("sliding_window_size"))
        pairs = keys + sum(reach * keys - reach * (reach + 1) // 2 for reach in reaches)
    return 4 * size * pairs * batch * heads


def _tolerance(call: Call) -> Tolerance:
    """The exponential turns a score's rounding into an error that grows with the score."""
    size, keys = call.shapes[0][3], call.shapes[1][2]
    (q_mean, q_rms), (k_mean, k_rms) = (each.mean_and_rms for each in call.inputs[:2])
    product = size**0.5 * q_rms * k_rms + size * abs(q_mean * k_mean)
    score = product * call.args.get("scale", size**-0.5)
    relative = accumulated(call, keys, 0).relative + (2 + max(score, 1)) * precision(call)
    return Tolerance(relative, uneven_rows=True)  # a causal query near the start averages little


def _mask(rng: np.random.Generator, call: Call) -> Array:
    """Hides a quarter of the keys from each query, but never the first."""
    hidden = rng.integers(0, 4, call.shapes[3], np.uint8) == 0
    hidden[..., 0] = False
    return np.where(hidden, np.float32(_HIDDEN), np.float32(0))


def _scratch(call: Call) -> int:
    queries, keys = call.shapes[0][2], call.shapes[1][2]
    return _BYTES_A_SCORE * min(queries * keys, max(_SCORES_AT_ONCE, keys))


OPS = [
    Op(
        name="scaled_dot_product_attention",
        summary="softmax(q k' * scale + attn_mask) v, where heads of q may share one of k and v",
        reference=_attention,
        tolerance=_tolerance,
        flops=_flops,
        shape=_shape,
        scratch=_scratch,
        inputs=(
            *(Operand(name, dtypes=_TYPES) for name in "qkv"),
            Operand("attn_mask", "mask", _TYPES, optional=True, draw=_mask),
        ),
        args={
            "is_causal": Arg("bool", True),
            "scale": Arg("float", None, only_if_given=True),
            "sliding_window_size": Arg("count", None, only_if_given=True),
            "program_config": Arg("attention_config", None, only_if_given=True),
        },
        compute=(*COMPUTE, "packer_l1_acc"),
        function="transformer.scaled_dot_product_attention",
    ),
]
