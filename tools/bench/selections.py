"""Times reads of a KV cache between two processes on one GPU, beside their baselines.

Each time is a median, from building the request until it is done. It needs PyTorch and CuPy, and
for reserved multiprocessors the package cuda-bindings.
"""

import argparse
import contextlib
import datetime
import functools
import os
import socket
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import cupy
import numpy as np
import torch
import torch.distributed as dist

import gpuwire

# A warp copies each piece. The indices are on the GPU already.
GATHER = r"""
extern "C" __global__ void gather(uint4* to, const uint4* from, const long* to_rows,
                                  const long* from_rows, int rows, int vectors) {
  const int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (row >= rows) return;
  for (int i = threadIdx.x % 32; i < vectors; i += 32)
    to[to_rows[row] * vectors + i] = from[from_rows[row] * vectors + i];
}"""
POOL_BYTES = 1 << 30
Action = Callable[[], object]


@dataclass
class Pieces:
    """`count` random blocks of `nbytes`, from a pool of twice as many on each side."""

    count: int
    nbytes: int

    def __post_init__(self) -> None:
        random = np.random.default_rng(self.count)
        self.name = f"{self.count} x {self.nbytes} B"
        self.ours, self.theirs = (random.permutation(2 * self.count)[: self.count] for _ in "ab")

    def view(self, pool: torch.Tensor) -> torch.Tensor:
        return pool[: 2 * self.count * self.nbytes].view(-1, self.nbytes)


SHAPES = [Pieces(256, 32768), Pieces(8192, 32768), Pieces(168_000, 576)]


def name_views(pool: torch.Tensor) -> dict[str, torch.Tensor]:
    """`heads` is blocks, tokens, heads and the bytes of a head."""
    views = {shape.name: shape.view(pool) for shape in SHAPES}
    return views | {"heads": pool.view(-1, 16, 8, 256), "by head": pool.view(-1, 8, 16, 256)}


def start_nccl(rank: int, port: int) -> None:
    # Two ranks may share a GPU only if they seem to be on two hosts, and then they use sockets.
    os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    limit = datetime.timedelta(seconds=30)
    dist.init_process_group("nccl", f"tcp://127.0.0.1:{port}", limit, world_size=2, rank=rank)


def serve(pipe: Connection) -> None:
    pool = torch.randint(1, 256, (POOL_BYTES,), dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    engine = gpuwire.TransferEngine()
    _kept = engine.register(name_views(pool))
    pipe.send((engine.descriptor, pool))
    if port := pipe.recv():
        start_nccl(1, port)
        indices = [torch.from_numpy(shape.theirs).cuda() for shape in SHAPES]
        while (number := pipe.recv()) is not None:
            dist.send(SHAPES[number].view(pool).view(torch.int64)[indices[number]], 0)
        dist.destroy_process_group()


def median_us(action: Action, seconds: float, pause: float = 0) -> float:
    for _ in range(3):
        action()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
        if pause:
            time.sleep(pause)
    return statistics.median(times) * 1e6


def divide_gpu(reserved: int) -> list[torch.cuda.Stream]:
    """Returns a stream with that many multiprocessors, and one with the rest."""
    from cuda.bindings import driver as cu

    def call(function: Callable[..., Any], *arguments: object) -> list[Any]:
        status, *results = function(*arguments)
        if status:
            raise RuntimeError(f"{function.__name__}: {status}")
        return list(results)

    (whole,) = call(cu.cuDeviceGetDevResource, 0, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    (few, *_), _, rest = call(cu.cuDevSmResourceSplitByCount, 1, whole, 0, reserved)
    streams = []
    for part in (few, rest):
        (description,) = call(cu.cuDevResourceGenerateDesc, [part], 1)
        (context,) = call(cu.cuGreenCtxCreate, description, 0, 1)
        (stream,) = call(cu.cuGreenCtxStreamCreate, context, 1, 0)
        streams.append(torch.cuda.ExternalStream(int(stream)))
    return streams


@contextlib.contextmanager
def attention(stream: torch.cuda.Stream) -> Iterator[list[float]]:
    """Keeps the GPU full. At the end, the list has the kernels that ran in a second."""
    query = torch.randn(4, 32, 4096, 128, dtype=torch.float16, device="cuda")
    torch.cuda.synchronize()
    rate: list[float] = []
    is_running, stops = threading.Event(), threading.Event()

    def run() -> None:
        with torch.cuda.stream(stream):
            torch.nn.functional.scaled_dot_product_attention(query, query, query)
            stream.synchronize()
            is_running.set()
            start, rounds, earlier = time.perf_counter(), 0, torch.cuda.Event()
            while not stops.is_set():
                for _ in range(8):
                    torch.nn.functional.scaled_dot_product_attention(query, query, query)
                latest = stream.record_event()
                earlier.synchronize()
                rounds, earlier = rounds + 8, latest
            stream.synchronize()
            rate.append(rounds / (time.perf_counter() - start))

    thread = threading.Thread(target=run)
    thread.start()
    try:
        is_running.wait(30)
        yield rate
    finally:
        stops.set()
        thread.join()


class Reader:
    """A connection to the other process, whose pool is also mapped here for the baselines."""

    def __init__(
        self, descriptor: bytes, pools: list[torch.Tensor], options: dict[str, Any]
    ) -> None:
        self.pool = pools[0]
        self.views = [name_views(pool) for pool in pools]
        self.engine = gpuwire.TransferEngine(**options)
        self.ours = self.engine.register(self.views[0])
        self.remote = self.engine.connect(descriptor)

    def checked(self, names: tuple[str, str], choose: Callable[[Any, Any], Any]) -> Action:
        """`choose` indexes two registered tensors, or two of PyTorch's, in the same way."""
        ours, theirs = self.ours[names[0]], self.remote[names[1]]

        def read() -> None:
            self.remote.read(*choose(ours, theirs), data_ready=True).wait()

        self.pool.zero_()
        torch.cuda.synchronize()
        read()
        arrays = (
            cupy.from_dlpack(side[name]) for side, name in zip(self.views, names, strict=True)
        )
        if not cupy.array_equal(*choose(*arrays)):
            raise RuntimeError("the data check failed")
        cupy.get_default_memory_pool().free_all_blocks()
        return read

    def by_selection(self, shape: Pieces) -> Action:
        return self.checked((shape.name, shape.name), lambda a, b: (a[shape.ours], b[shape.theirs]))

    def by_list(self, shape: Pieces) -> Action:
        (theirs,) = (each for each in self.remote.registrations if each.name == shape.name)
        run = (0, shape.nbytes, 2 * shape.count)
        lists = gpuwire.BlockList(self.ours[shape.name], *run), gpuwire.BlockList(theirs, *run)
        return lambda: self.remote.read(*lists, shape.ours, shape.theirs, data_ready=True).wait()

    def by_kernel(self, shape: Pieces, uploads: bool) -> Action:
        kernel = cupy.RawKernel(GATHER, "gather")
        pools = [np.uint64(side[shape.name].data_ptr()) for side in self.views]
        sizes = np.int32(shape.count), np.int32(shape.nbytes // 16)
        kept = [cupy.asarray(shape.ours), cupy.asarray(shape.theirs)]

        def gather() -> None:
            if uploads:
                kept[0].set(shape.ours)
                kept[1].set(shape.theirs)
            kernel((-(-shape.count // 8),), (256,), (*pools, *kept, *sizes))
            cupy.cuda.Stream.null.synchronize()

        return gather


def report(name: str, figures: dict[str, float]) -> None:
    print(f"{name}:", ", ".join(f"{key} {value:.4g}" for key, value in figures.items()), flush=True)


def time_idle_gpu(reader: Reader, peer_pool: torch.Tensor, seconds: float) -> None:
    for shape in SHAPES:
        actions = {
            "selection": reader.by_selection(shape),
            "list": reader.by_list(shape),
            "gather kernel": reader.by_kernel(shape, uploads=False),
            "with its indices from the host": reader.by_kernel(shape, uploads=True),
        }
        report(
            f"{shape.name}, us", {key: median_us(each, seconds) for key, each in actions.items()}
        )

    def copy() -> None:
        reader.pool[: 1 << 28].copy_(peer_pool[: 1 << 28])
        torch.cuda.synchronize()

    actions = {
        "one copy": copy,
        "a quarter of the heads": reader.checked(
            ("heads", "heads"), lambda a, b: (a[:, :, :2], b[:, :, 4:6])
        ),
        "transposed": reader.checked(
            ("by head", "heads"), lambda a, b: (a[:8192], b[:8192].transpose(0, 2, 1, 3))
        ),
    }
    report("256 MiB, us", {key: median_us(each, seconds) for key, each in actions.items()})
    heads = reader.ours["heads"]
    report("Building 1048576 pieces", {"us": median_us(lambda: heads[:, :, ::4], 0.05)})


def time_beside(
    name: str, read: Action, stream: torch.cuda.Stream, seconds: float, pause: float
) -> None:
    with attention(torch.cuda.Stream()) as alone:
        time.sleep(seconds)
    idle = median_us(read, seconds / 4, pause)
    with attention(stream) as beside:
        busy = median_us(read, seconds, pause)
    report(
        name,
        {"idle us": idle, "beside attention us": busy, "attention keeps": beside[0] / alone[0]},
    )


def time_nccl(pipe: Connection, pool: torch.Tensor, seconds: float) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    pipe.send(port)
    start_nccl(0, port)
    indices = [torch.from_numpy(shape.ours).cuda() for shape in SHAPES]

    def receive(number: int) -> None:
        pipe.send(number)
        rows = SHAPES[number].view(pool).view(torch.int64)
        packed = torch.empty_like(rows[: SHAPES[number].count])
        dist.recv(packed, 1)
        rows[indices[number]] = packed
        torch.cuda.synchronize()

    for number, shape in enumerate(SHAPES):
        time_us = median_us(functools.partial(receive, number), seconds)
        report(f"NCCL over sockets, {shape.name}", {"us": time_us})
    pipe.send(None)
    dist.destroy_process_group()


def main() -> None:
    parts = ["idle", "busy", "tcp", "nccl"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure")
    options = parser.parse_args()
    seconds = options.seconds
    context = torch.multiprocessing.get_context("spawn")
    pipe, their_end = context.Pipe()
    target = context.Process(target=serve, args=(their_end,), daemon=True)
    target.start()
    their_end.close()
    pool = torch.zeros(POOL_BYTES, dtype=torch.uint8, device="cuda")
    descriptor, peer_pool = pipe.recv()
    pools = [pool, peer_pool]
    if "idle" in options.parts:
        time_idle_gpu(Reader(descriptor, pools, {}), peer_pool, seconds / 4)
    if "busy" in options.parts:
        read = Reader(descriptor, pools, {}).by_selection(SHAPES[0])
        time_beside("8 MiB", read, torch.cuda.Stream(), seconds, 0.001)
        reserved, rest = divide_gpu(8)
        read = Reader(descriptor, pools, {"cuda_streams": {0: reserved}}).by_selection(SHAPES[0])
        time_beside("8 MiB, with 8 reserved multiprocessors", read, rest, seconds, 0.001)
    if "tcp" in options.parts:
        plain, encrypted = (
            Reader(descriptor, pools, {"transport": "tcp", "encryption": mode})
            for mode in ("off", "on")
        )
        for shape in SHAPES:
            read, with_tls = plain.by_selection(shape), encrypted.by_selection(shape)
            times = {"us": median_us(read, seconds), "encrypted us": median_us(with_tls, seconds)}
            report(f"tcp, {shape.name}", times)
            time_beside(f"tcp, {shape.name}", read, torch.cuda.Stream(), seconds, 0)
    if "nccl" in options.parts:
        time_nccl(pipe, pool, seconds)
    else:
        pipe.send(None)
    target.join(10)


if __name__ == "__main__":
    main()
