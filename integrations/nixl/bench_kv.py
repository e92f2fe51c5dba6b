"""Times the requests of `gpuwire bench kv` from Python, on one machine.

Each of NIXL's back ends is called as vLLM calls it. `direct` is gpuwire's own API. The medians are
`Posted`, from posting a request until it is done, and `Total`, which also has the time that NIXL
takes to build and release it.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
# What a peer needs to connect, and for NIXL the address of each block.
Metadata = tuple[bytes, list[tuple[int, int, int]]]
# Makes a request from both sides' indices. Returns the seconds from posting it until it was done.
Transfer = Callable[[Indices, Indices], float]


def make_layers(options: argparse.Namespace, value: int) -> list[Any]:
    shape = (2 * options.pool, options.block)
    if options.device == "cpu":
        return [np.full(shape, value, np.uint8) for _ in range(options.layers)]
    import torch

    made = [
        torch.full(shape, value, dtype=torch.uint8, device="cuda") for _ in range(options.layers)
    ]
    torch.cuda.synchronize()
    return made


class Direct:
    def __init__(self, options: argparse.Namespace, layers: list[Any]) -> None:
        import gpuwire

        self.options = options
        self.engine = gpuwire.TransferEngine(transport=options.transport)
        self.registrations = self.engine.register(layers)
        self.metadata: Metadata = (self.engine.descriptor, [])

    def connect(self, metadata: Metadata) -> Transfer:
        import gpuwire

        remote = self.engine.connect(metadata[0])
        run = (0, self.options.block, 2 * self.options.pool)
        ours = gpuwire.BlockList(self.registrations, *run)
        theirs = gpuwire.BlockList(remote.registrations, *run)

        def transfer(local: Indices, far: Indices) -> float:
            start = time.perf_counter()
            remote.read(ours, theirs, local, far, data_ready=True).wait()
            return time.perf_counter() - start

        return transfer


class ByNixl:
    def __init__(self, options: argparse.Namespace, layers: list[Any], backend: str) -> None:
        import nixl

        name = multiprocessing.current_process().name
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(backends=[]))
        ours = backend == "GPUWIRE"
        self.agent.create_backend(backend, {"transport": options.transport} if ours else {})
        self.type = "DRAM" if options.device == "cpu" else "VRAM"
        starts = [each.ctypes.data if self.type == "DRAM" else each.data_ptr() for each in layers]
        regions = [(start, layers[0].nbytes, 0, "") for start in starts]
        self.agent.register_memory(self.agent.get_reg_descs(regions, self.type))
        offsets = range(0, layers[0].nbytes, options.block)
        self.blocks = [(start + at, options.block, 0) for start in starts for at in offsets]
        self.metadata: Metadata = (self.agent.get_agent_metadata(), self.blocks)

    def connect(self, metadata: Metadata) -> Transfer:
        agent = self.agent
        peer = agent.add_remote_agent(metadata[0])
        ours = agent.prep_xfer_dlist(
            "NIXL_INIT_AGENT", agent.get_xfer_descs(self.blocks, self.type)
        )
        theirs = agent.prep_xfer_dlist(peer, agent.get_xfer_descs(metadata[1], self.type))

        def transfer(local: Indices, far: Indices) -> float:
            handle = agent.make_prepped_xfer("READ", ours, local, theirs, far)
            start = time.perf_counter()
            state = agent.transfer(handle)
            while state == "PROC":
                os.sched_yield()
                state = agent.check_xfer_state(handle)
            seconds = time.perf_counter() - start
            if state != "DONE":
                raise RuntimeError(f"a transfer ended as {state}")
            agent.release_xfer_handle(handle)
            return seconds

        return transfer


def make_side(options: argparse.Namespace, layers: list[Any], backend: str) -> Direct | ByNixl:
    return Direct(options, layers) if backend == "direct" else ByNixl(options, layers, backend)


def serve(options: argparse.Namespace, backend: str, pipe: Connection) -> None:
    layers = make_layers(options, 1)
    side = make_side(options, layers, backend)
    pipe.send(side.metadata)
    pipe.recv()


def measure(options: argparse.Namespace, backend: str) -> None:
    context = multiprocessing.get_context("spawn")
    pipe, their_end = context.Pipe()
    target = context.Process(target=serve, args=(options, backend, their_end), daemon=True)
    target.start()
    their_end.close()
    layers = make_layers(options, 0)
    side = make_side(options, layers, backend)
    transfer = side.connect(pipe.recv())
    random = np.random.default_rng(1)
    pools = np.arange(2 * options.layers)[:, None] * options.pool
    written = np.zeros(pools.size * options.pool, bool)
    for blocks in options.blocks:
        times = []
        for _ in range(options.warmup + options.iters):
            local, far = (
                (pools + random.choice(options.pool, blocks, False)).ravel() for _ in "ab"
            )
            written[local] = True
            start = time.perf_counter()
            posted = transfer(local, far)
            times.append((posted, time.perf_counter() - start))
        for layer, expected in zip(layers, written.reshape(len(layers), -1), strict=True):
            if (layer.sum(1) != 0).tolist() != expected.tolist():
                raise RuntimeError("the data check failed")
        posted, total = np.median(times[options.warmup :], axis=0) * 1e6
        size = pools.size * blocks * options.block
        print(f"{backend:8}{size:11}{posted:11.0f}{total:10.0f}{size / total / 1e3:10.2f}")
    pipe.send("done")
    target.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["direct", "GPUWIRE", "UCX"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--transport", default="auto", help="gpuwire's; set UCX_TLS for UCX")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--block", type=int, default=32768)
    parser.add_argument("--blocks", type=int, nargs="+", default=[4, 128])
    parser.add_argument("--iters", type=int, default=20)
    parser.add_argument("--warmup", type=int, default=3)
    options = parser.parse_args()
    options.pool = 2 * max(options.blocks)
    print("Back end Request(B) Posted(us) Total(us)  BW(GB/s)")
    for backend in options.backends:
        measure(options, backend)


if __name__ == "__main__":
    main()
