"""Moves a small model's weights from two tensor-parallel processes to three.

    python examples/reshard.py

Each new process reads its share from the old ones that hold it, with one request to each, and keeps
one matrix in another layout. It fails unless the three compute what the whole model does.
The tensors are NumPy's. Those of PyTorch and CuPy work in the same way, also on a GPU.
"""

import multiprocessing
import sys
from multiprocessing.connection import Connection

import numpy as np
from numpy.typing import NDArray

import gpuwire

LAYERS, WIDTH, HIDDEN = 4, 64, 250
OLD_RANKS, NEW_RANKS = 2, 3

Floats = NDArray[np.float32]
Weights = dict[str, Floats]


def whole_model() -> Weights:
    """Gated feed-forward layers. Tensor parallelism divides their HIDDEN axis."""
    random = np.random.default_rng(1)
    shapes = {"gate_up": (2, HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}
    return {
        f"{layer}.{name}": random.normal(0, 1 / 8, shape).astype(np.float32)
        for layer in range(LAYERS)
        for name, shape in shapes.items()
    }


def feed_forward(tokens: Floats, gate_up: Floats, down: Floats) -> Floats:
    gate, up = tokens @ gate_up.transpose(0, 2, 1)
    result: Floats = (np.tanh(gate) * up) @ down.T
    return result


def share_of(rank: int, ranks: int) -> slice:
    return slice(HIDDEN * rank // ranks, HIDDEN * (rank + 1) // ranks)


def run_old_rank(rank: int, pipe: Connection) -> None:
    weights = {
        name: whole[:, share_of(rank, OLD_RANKS)].copy() for name, whole in whole_model().items()
    }
    engine = gpuwire.TransferEngine()
    _registered = engine.register(weights, read_only=True)
    pipe.send(engine.descriptor)
    pipe.recv()


def read_share(share: slice, descriptors: list[bytes]) -> Weights:
    size = share.stop - share.start
    weights: Weights = {}
    for layer in range(LAYERS):
        weights[f"{layer}.gate_up"] = np.empty((2, size, WIDTH), np.float32)
        weights[f"{layer}.down"] = np.empty((size, WIDTH), np.float32).T  # Column by column.
    engine = gpuwire.TransferEngine()
    ours = engine.register(weights)
    requests = []
    for rank, descriptor in enumerate(descriptors):
        held = share_of(rank, OLD_RANKS)
        start, stop = max(share.start, held.start), min(share.stop, held.stop)
        if start < stop:
            old = engine.connect(descriptor)
            local = [ours[name][:, start - share.start : stop - share.start] for name in weights]
            remote = [old[name][:, start - held.start : stop - held.start] for name in weights]
            requests.append(old.read(local, remote))
    for request in requests:
        request.wait()
    return weights


def run_new_rank(rank: int, pipe: Connection) -> None:
    weights = read_share(share_of(rank, NEW_RANKS), pipe.recv())
    for layer in range(LAYERS):
        pipe.send(feed_forward(pipe.recv(), weights[f"{layer}.gate_up"], weights[f"{layer}.down"]))


def main() -> None:
    context = multiprocessing.get_context("spawn")
    old: list[Connection] = []
    new: list[Connection] = []
    for pipes, run, ranks in ((old, run_old_rank, OLD_RANKS), (new, run_new_rank, NEW_RANKS)):
        for rank in range(ranks):
            pipe, their_end = context.Pipe()
            context.Process(target=run, args=(rank, their_end), daemon=True).start()
            their_end.close()
            pipes.append(pipe)
    descriptors = [pipe.recv() for pipe in old]
    for pipe in new:
        pipe.send(descriptors)

    whole = whole_model()
    expected = tokens = np.random.default_rng(2).standard_normal((8, WIDTH), np.float32)
    for layer in range(LAYERS):
        expected = expected + feed_forward(
            expected, whole[f"{layer}.gate_up"], whole[f"{layer}.down"]
        )
        for pipe in new:
            pipe.send(tokens)
        tokens = tokens + sum(pipe.recv() for pipe in new)
    for pipe in old:
        pipe.send("done")
    error = np.abs(tokens - expected).max() / np.abs(expected).max()
    if not error < 1e-4:
        sys.exit(f"The output differs from the whole model's by {error:.1e} of its largest value.")
    print(f"The output of {NEW_RANKS} processes equals the whole model's, within {error:.1e}.")


if __name__ == "__main__":
    main()
