"""Times SPEAD over loopback UDP from Python: gpuwire's Sender beside spead2's, one thread each.

Both send the same 8 MiB again and again, to a socket that takes whole GSO trains and is never read.
spead2 gets its best of several settings, with heaps that were built beforehand.
"""

import argparse
import itertools
import socket
import statistics
import time
from collections.abc import Callable

import numpy as np
import spead2
import spead2.send
from numpy.typing import NDArray

import gpuwire

UDP_GRO = 104
Samples = NDArray[np.uint8]


def measure(send: Callable[[], object], size: int, seconds: float) -> float:
    """In Gb/s of samples."""
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        send()
        count += 1
    return 8e-9 * count * size / (time.perf_counter() - start)


def time_gpuwire(heaps: Samples, packet: int, port: int, seconds: float) -> float:
    axes = [{"item": 0x1600, "per_batch": len(heaps)}]
    stage = {
        "method": {"spead": {"heap_bytes": heaps.shape[1], "axes": axes}},
        "send": {"packet_size": packet},
    }
    interface = {
        "socket_config": {"local_addr": f"udp://127.0.0.1:{port}"},
        "rx": {"reorder_configs": [stage]},
    }
    with gpuwire.Sender({"interfaces": [interface]}) as sender:

        def send() -> None:
            sender.send(heaps)
            sender.flush()

        return measure(send, heaps.nbytes, seconds)


def time_spead2(heaps: Samples, packet: int, port: int, seconds: float) -> float:
    built = []
    for number, row in enumerate(heaps):
        items = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, 48, 0))
        items.add_item(0x1600, "time", "", shape=(), format=[("u", 48)], value=number)
        items.add_item(0x4300, "samples", "", shape=row.shape, dtype=np.uint8, value=row)
        heap = items.get_heap(descriptors="none", data="all")
        heap.repeat_pointers = True
        built.append(spead2.send.HeapReference(heap))
    listed = spead2.send.HeapReferenceList(built)
    rates = []
    for burst, buffer in itertools.product([65536, 1 << 22], [1 << 19, 1 << 23]):
        settings = spead2.send.StreamConfig(
            max_packet_size=packet + 56, burst_size=burst, max_heaps=len(heaps)
        )
        stream = spead2.send.UdpStream(
            spead2.ThreadPool(1), [("127.0.0.1", port)], settings, buffer_size=buffer
        )
        send = lambda s=stream: s.send_heaps(listed, spead2.send.GroupMode.SERIAL)  # noqa: E731
        rates.append(measure(send, heaps.nbytes, seconds))
    return max(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs="+", default=[1024, 8192])
    parser.add_argument("--seconds", type=float, default=0.2)
    options = parser.parse_args()
    heaps = np.random.default_rng(1).integers(0, 256, (32, 1 << 18), np.uint8)
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.IPPROTO_UDP, UDP_GRO, 1)
        receiver.bind(("127.0.0.1", 0))
        print("Samples(B) gpuwire(Gb/s) spead2(Gb/s)")
        for size in options.size:
            arguments = (heaps, size, receiver.getsockname()[1], options.seconds)
            rounds = [(time_gpuwire(*arguments), time_spead2(*arguments)) for _ in range(3)]
            ours, theirs = map(statistics.median, zip(*rounds, strict=True))
            print(f"{size:10}{ours:14.1f}{theirs:13.1f}")


if __name__ == "__main__":
    main()
