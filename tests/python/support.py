import json
import struct
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import gpuwire

SAMPLES = 64
SLOTS = 4

needs_gpu = pytest.mark.skipif(gpuwire.gpu_count() == 0, reason="there is no GPU")


def samples_of(number):
    return (np.arange(SAMPLES) + number * 3).astype(np.int8)


def frame_of(number, port=5000):
    payload = struct.pack(">I", number) + samples_of(number).tobytes()
    udp = struct.pack(">HHHH", 4000, port, 8 + len(payload), 0) + payload
    ip = struct.pack(">BBHIBBHII", 0x45, 0, 20 + len(udp), 0, 64, 17, 0, 0x7F000001, 0x7F000001)
    return bytes(12) + b"\x08\x00" + ip + udp


def write_capture(path, frames):
    records = [struct.pack("<IIII", 0, i, len(f), len(f)) + f for i, f in enumerate(frames)]
    path.write_bytes(struct.pack("<IHHQII", 0xA1B2C3D4, 2, 4, 0, 65535, 1) + b"".join(records))
    return path


def config(kind="host", output="fp32", buffers=6):
    """Frames to port 5000 feed the stage, and all others come as bursts."""
    stage = {
        "name": "samples",
        "reorder_type": "cpu" if kind == "host" else "gpu",
        "flow_ids": [1],
        "memory_region": "batches",
        "payload_byte_offset": 46,
        "method": {
            "seq_packets_per_batch": {
                "sequence_number": {"bit_offset": 336, "bit_width": 32},
                "packets_per_batch": SLOTS,
            }
        },
    }
    if output:
        stage["data_types"] = {"input_type": "int8", "output_type": output}
    # No batch may time out because a busy machine has held up the test between two of its packets.
    queue = {"id": 0, "batch_size": 4, "timeout_us": 60_000_000, "memory_regions": ["packets"]}
    return {
        "loopback": "sw",
        "memory_regions": [
            {"name": "outgoing", "kind": "host", "num_bufs": 64, "buf_size": 256},
            {"name": "packets", "kind": kind, "num_bufs": 256, "buf_size": 256},
            {"name": "batches", "kind": kind, "num_bufs": buffers, "buf_size": SLOTS * SAMPLES * 8},
        ],
        "interfaces": [
            {
                "name": "port",
                "tx": {"queues": [{"id": 0, "batch_size": 4, "memory_regions": ["outgoing"]}]},
                "rx": {
                    "flow_isolation": False,
                    "queues": [queue],
                    "flows": [
                        {"id": 1, "match": {"udp_dst": 5000}, "action": {"type": "queue", "id": 0}}
                    ],
                    "reorder_configs": [stage],
                },
            }
        ],
    }


def send(stream, frames):
    queue = stream.tx()
    for frame in frames:
        burst = queue.acquire(10)
        burst.append(frame)
        queue.send(burst)


def send_batch(stream, index):
    """Return the samples that the batch should hold."""
    numbers = range(index * SLOTS, (index + 1) * SLOTS)
    send(stream, map(frame_of, numbers))
    return np.stack([samples_of(number) for number in numbers])


def eventually(condition):
    """False if it has not come true after far longer than it should take."""
    deadline = time.monotonic() + 20
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )


def script(text):
    """Run a program that can import this module."""
    prologue = f"import sys; sys.path[:0] = {sys.path!r}\nfrom support import *\n"
    return python("-c", prologue + textwrap.dedent(text))


def result_of(folder, *arguments):
    path = folder / "result.json"
    outcome = python(*arguments, "--json", path)
    return outcome, json.loads(path.read_text())
