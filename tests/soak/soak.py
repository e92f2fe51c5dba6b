"""Impaired traffic through a counter's wrap, readers that are killed, and then peers that are."""

import argparse
import os
from pathlib import Path

from cycles import run_cycles
from readers import run_readers
from traffic import run_traffic

import gpuwire

# What each may grow by, from the second fifth of a part to its last. A huge page is 2048 KiB.
SLACK = {"resident KiB": 4096, "descriptors": 0, "threads": 0, "shared files": 0}


def usage():
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    shared = Path("/proc/self/maps").read_text().count("/memfd:") + len(os.listdir("/dev/shm"))
    return {
        "resident KiB": int(status["VmRSS"].split()[0]),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": int(status["Threads"]),
        "shared files": shared,
    }


def watch(part):
    """Run a generator that yields its progress, from 0 to 1, whenever it is at rest."""
    fifths = [[] for _ in range(5)]
    for progress in part:
        fifths[min(int(progress * 5), 4)].append(usage())
    for key, slack in SLACK.items():
        # The least, since what a peer leaves behind goes a moment after the peer.
        levels = [min(reading[key] for reading in fifth) for fifth in fifths]
        print(f"  {key} in each fifth: {levels}", flush=True)
        assert levels[-1] <= levels[1] + slack, f"{key} grew"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200, help="of traffic")
    parser.add_argument("--rate", type=int, default=20000, help="packets a second")
    parser.add_argument("--shared-packets", type=int, default=10**9)
    parser.add_argument("--cycles", type=int, default=1000)
    options = parser.parse_args()
    memory = "device" if gpuwire.gpu_count() else "host"
    print(f"In {memory} memory", flush=True)
    if options.seconds:
        watch(run_traffic(options.seconds, options.rate, memory))
    if options.shared_packets:
        watch(run_readers(options.shared_packets))
    if options.cycles:
        watch(run_cycles(options.cycles, memory))
