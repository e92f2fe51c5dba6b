"""A cache on a GPU, between two processes, with each of PyTorch's allocators."""

import multiprocessing

import numpy as np
import pytest
from support import needs_gpu

import gpuwire

torch = pytest.importorskip("torch")

# A layer has 25 MB, and so lies in several of the segments that PyTorch maps.
LAYERS, BLOCKS, BLOCK = 3, 1500, 16400


def make_cache(seed):
    return np.random.default_rng(seed).integers(0, 256, (LAYERS, BLOCKS, BLOCK), np.uint8)


def serve(pipe):
    layers = [torch.from_numpy(layer).cuda() for layer in make_cache(1)]
    torch.cuda.synchronize()
    engine = gpuwire.TransferEngine()
    kept = engine.register(layers)
    pipe.send(engine.descriptor)
    assert engine.next_notification(60).text == b"written"
    pipe.send(torch.stack(layers).cpu().numpy())
    pipe.recv()
    del kept


@needs_gpu
@pytest.mark.parametrize(
    ("allocator", "method"),
    [
        ("backend:native", "one kernel"),
        ("expandable_segments:True", "segments mapped by their handles"),
        ("backend:cudaMallocAsync", "through a shared buffer"),
    ],
)
def test_blocks_move_without_leaving_the_gpu(monkeypatch, allocator, method):
    layers = [torch.from_numpy(layer).cuda() for layer in make_cache(2)]
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", allocator)
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    engine = gpuwire.TransferEngine()
    remote = engine.connect(pipe.recv())
    lists = [
        gpuwire.BlockList(each, 0, BLOCK, BLOCKS)
        for each in (engine.register(layers), remote.registrations)
    ]
    random = np.random.default_rng(3)
    here, there = (np.split(random.permutation(LAYERS * BLOCKS), 2) for _ in "ab")
    read = remote.read(*lists, here[0], there[0], after=torch.cuda.current_stream())
    assert read.wait(60)
    assert (read.transport, method in read.reason) == ("cuda-ipc", True), read.reason
    assert remote.write(*lists, here[1], there[1], notification="written").wait(60)

    own, far = (make_cache(seed).reshape(-1, BLOCK) for seed in (2, 1))
    own[here[0]] = far[there[0]]
    far[there[1]] = own[here[1]]
    assert np.array_equal(torch.cat(layers).cpu().numpy(), own)
    assert np.array_equal(pipe.recv().reshape(-1, BLOCK), far)
    pipe.send("done")
    process.join()
