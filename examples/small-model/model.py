"""Tokens a second of a very small language model.

    ttbench run -- python model.py
    ttbench run --device cpu -- python model.py --cpu

The model is an embedding, one head of linear attention and a projection to the vocabulary, with
random weights. Its sizes suit a simulator: raise them for a card.
"""

import argparse

import numpy as np

import ttbench

TOKENS, WIDTH, VOCABULARY = 32, 32, 32


def make_weights(rng: np.random.Generator) -> dict[str, np.ndarray]:
    shapes = dict.fromkeys(("query", "key", "value"), (WIDTH, WIDTH))
    shapes |= {"embedding": (VOCABULARY, WIDTH), "head": (WIDTH, VOCABULARY)}
    return {
        name: rng.standard_normal(shape, np.float32) / WIDTH**0.5 for name, shape in shapes.items()
    }


def reference(tokens: np.ndarray, weights: dict[str, np.ndarray]) -> np.ndarray:
    """The logits in double precision, with the products in the textbook's order."""
    x = weights["embedding"][tokens].astype(np.float64)
    scores = (x @ weights["query"]) @ (x @ weights["key"]).T
    return scores @ (x @ weights["value"]) @ weights["head"]


def measure(forward, device, expected: np.ndarray) -> None:
    ttbench.measure(forward, device, work={"tokens": TOKENS}, reference=expected, pcc=0.999)


def on_cpu(tokens: np.ndarray, weights: dict[str, np.ndarray]) -> None:
    def forward():
        x = weights["embedding"][tokens]
        query, key, value = (x @ weights[name] for name in ("query", "key", "value"))
        return query @ (key.T @ value) @ weights["head"]

    measure(forward, None, reference(tokens, weights))


def on_chip(tokens: np.ndarray, weights: dict[str, np.ndarray]) -> None:
    import ttnn

    def upload(values, dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT):
        return ttnn.Tensor(tensor=values, data_type=dtype, layout=layout, device=device)

    def matmul(left, right):
        return ttnn.matmul(left, right, core_grid=ttnn.CoreGrid(x=1, y=1))

    def forward():
        x = matmul(one_hot, loaded["embedding"])
        query, key, value = (matmul(x, loaded[name]) for name in ("query", "key", "value"))
        return matmul(matmul(query, matmul(ttnn.transpose(key, 0, 1), value)), loaded["head"])

    device = ttnn.open_device(device_id=0)
    try:
        # Uploads stay outside `forward`, so that it can be traced.
        one_hot = upload(np.eye(VOCABULARY, dtype=np.float32)[tokens])
        loaded = {name: upload(values) for name, values in weights.items()}
        measure(forward, device, reference(tokens, weights))
    finally:
        ttnn.close_device(device)


def main() -> None:
    parser = argparse.ArgumentParser(description="Tokens a second of a very small model.")
    parser.add_argument("--cpu", action="store_true", help="run it in NumPy, with no chip")
    run = on_cpu if parser.parse_args().cpu else on_chip
    rng = np.random.default_rng(0)
    weights = make_weights(rng)
    run(rng.integers(0, VOCABULARY, TOKENS), weights)
    ttbench.report("parameters", sum(each.size for each in weights.values()), unit="count")


if __name__ == "__main__":
    main()
