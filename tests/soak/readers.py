"""A published stream at full speed, whose readers are killed at random."""

import random
import subprocess
import sys
import time
import uuid

import numpy as np
from traffic import free_udp_address

import gpuwire

SLOTS = 8192
# It checks that its batches follow one another, and that none changes while it holds it.
READER = """
import sys, gpuwire, numpy as np
monitor = sys.argv[2] == "monitor"
last = None
with gpuwire.Reader(sys.argv[1], monitor=monitor) as reader:
    for batch in reader:
        samples = np.asarray(batch)
        assert batch.present_count == len(samples) and (monitor or last in (None, batch.id - 1))
        assert samples[0, 0] == samples[-1, 0] == batch.id % 251
        last = batch.id
"""


def config(name):
    address = free_udp_address()
    counter = {"sequence_number": {"bit_offset": 0, "bit_width": 32}, "packets_per_batch": SLOTS}
    stage = {
        "name": "samples",
        "publish": name,
        "payload_byte_offset": 4,
        "packet_size": 64,
        "offset_base": "udp_payload",
    }
    stage["method"] = {"seq_packets_per_batch": counter}
    return {
        "interfaces": [
            {"socket_config": {"local_addr": address}, "rx": {"reorder_configs": [stage]}}
        ]
    }


def run_readers(packets):
    name, dice, batches = uuid.uuid4().hex, random.Random(1), -(-packets // SLOTS)
    roles = ["lossless", "lossless", "lossless", "monitor"]

    def start(role):
        return subprocess.Popen([sys.executable, "-c", READER, name, role])

    settings = config(name)
    with gpuwire.Stream(settings) as stream, gpuwire.Sender(settings, rate=0) as sender:
        stage, readers, kills = stream.reorder(), [start(role) for role in roles], 0
        samples, taken, due = np.zeros((SLOTS, 64), np.uint8), 0, time.monotonic() + 1
        stage.next(0)
        for number in range(batches):
            samples[[0, -1], 0] = number % 251
            sender.send(samples)
            while number - taken > 1:
                assert stage.next(60).id == taken
                taken += 1
            if time.monotonic() > due:
                yield number / batches
                victim = dice.randrange(len(readers))
                readers[victim].kill()
                assert readers[victim].wait() == -9, "a reader had failed"
                readers[victim], kills = start(roles[victim]), kills + 1
                due = time.monotonic() + dice.uniform(0, 0.6)
        sender.close()
        stream.stop()
        taken += sum(1 for _ in stage)
        assert [reader.wait() for reader in readers] == [0] * len(readers)
        seen = stage.counters()
        print(f"{kills} readers were killed: {seen}", flush=True)
        assert seen["received"] == seen["placed"] == batches * SLOTS == taken * SLOTS
