"""A stream that is shuffled, lossy and duplicated, beside a flow that comes and goes."""

import socket
import time
from collections import Counter

import numpy as np

import gpuwire

WORDS = 256  # In a packet: its counter, its flow's tag, and samples.
SLOTS = 64
GROUP = 4 * SLOTS


def words_at(positions):
    words = (positions[:, None] * np.arange(-1, WORDS - 1)).astype(">u4")
    words[:, 0] = positions % 2**32
    return words


def flow(tag):
    match = {"flex_item_id": 0, "val": tag, "mask": 2**32 - 1}
    return {"id": 1 + tag, "match": match, "action": {"type": "queue", "id": tag}}


def region(name, count, size=4 * WORDS, kind="host"):
    return {"name": name, "kind": kind, "num_bufs": count, "buf_size": size}


def queue(number, name):
    return {"id": number, "batch_size": 32, "timeout_us": 5000000, "memory_regions": [name]}


def free_udp_address():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"udp://127.0.0.1:{probe.getsockname()[1]}"


def config(memory):
    address = free_udp_address()
    counter = {"sequence_number": {"bit_offset": 0, "bit_width": 32}, "packets_per_batch": SLOTS}
    stage = {
        "name": "samples",
        "flow_ids": [1],
        "memory_region": "batches",
        "offset_base": "udp_payload",
        "payload_byte_offset": 8,
        "method": {"seq_packets_per_batch": counter},
    }
    receiver = {
        "name": "in",
        # With GRO, the kernel would count a dropped train as one packet.
        "socket_config": {"mode": "server", "local_addr": address, "gro": False},
        "rx": {
            "flow_isolation": True,
            "queues": [queue(0, "packets")],
            "flex_items": [{"id": 0, "offset": 4}],
            "flows": [flow(0)],
            "reorder_configs": [stage],
        },
    }
    sender = {
        "name": "out",
        "socket_config": {"mode": "client", "remote_addr": address},
        "tx": {"queues": [{"id": 0, "batch_size": 32, "memory_regions": ["outgoing"]}]},
    }
    return {
        "stream_type": "socket",
        "memory_regions": [
            region("outgoing", 1024),
            region("packets", 8192, kind=memory),
            region("batches", 256, 4 * WORDS * SLOTS, memory),
        ],
        "interfaces": [receiver, sender],
    }


class Soak:
    def __init__(self, stream, first):
        self.stream = stream
        self.stage = stream.reorder()
        self.first = self.next = first
        self.random = np.random.default_rng(1)
        self.counts = Counter()
        self.side = None
        self.lowest = self.highest = None

    def send_group(self):
        positions = np.arange(self.next, self.next + GROUP)
        self.next += GROUP
        copies = self.random.choice(3, GROUP, p=[0.01, 0.985, 0.005])
        positions = np.repeat(positions, copies)
        order = np.argsort(positions + self.random.uniform(0, SLOTS / 2, len(positions)))
        words = np.vstack([words_at(positions[order]), np.ones((8, WORDS), ">u4")], dtype=">u4")
        self.counts.update(
            sent=len(words), distinct=int((copies > 0).sum()), twice=int((copies > 1).sum())
        )
        sender = self.stream.tx()
        for start in range(0, len(words), 32):
            rows = words[start : start + 32].view(np.uint8)
            burst = sender.acquire(30)
            burst.extend(*rows.shape)
            np.asarray(burst.data())[:, : rows.shape[1]] = rows
            sender.send(burst)

    def take(self):
        while (batch := self.stage.next(0)) is not None:
            present = batch.present.copy()
            positions = (batch.id * SLOTS + np.arange(SLOTS))[present]
            samples = batch.copy().view(">u4")
            assert (samples[present] == words_at(positions)[:, 2:]).all(), "a sample is wrong"
            assert not samples[~present].any(), "an absent packet is not zeros"
            assert self.highest is None or positions[0] > self.highest, "batches went back"
            self.lowest, self.highest = self.lowest or int(positions[0]), int(positions[-1])
            self.counts["verified"] += len(positions)
        while self.side is not None and (burst := self.side.next(0)) is not None:
            self.counts["beside"] += len(burst)

    def open_side(self):
        self.stream.add_region(region("side", 2048))
        self.side = self.stream.add_rx_queue("in", queue(1, "side"))
        self.stream.add_rx_flow("in", flow(1))
        self.counts["flows added"] += 1

    def close_side(self):
        self.stream.remove_rx_flow("in", 2)
        self.stream.remove_rx_queue("in", 1)
        self.take()
        self.stream.remove_region("side")

    def balance(self):
        self.stream.stop()
        self.take()
        counts, stage = self.counts, self.stage.counters()
        drops = Counter()
        for each in (self.stream.rx("in"), self.side):
            drops.update({k: n for k, n in each.counters().items() if k.startswith("dropped")})
        print(f"Traffic: {dict(counts)}\n  {stage}\n  {dict(drops)}")
        assert self.lowest < 2**32 < self.highest, "the counter did not wrap"
        assert self.stream.tx().counters()["packets"] == counts["sent"]
        assert counts["sent"] == stage["received"] + counts["beside"] + drops.total()
        fates = ("placed", "duplicate", "late", "malformed", "overrun")
        assert stage["received"] == sum(stage[fate] for fate in fates)
        assert stage["placed"] == counts["verified"]
        assert stage["placed"] + stage["missing"] == self.highest - self.lowest + 1
        if stage["received"] - stage["overrun"] == counts["distinct"] + counts["twice"]:
            assert stage["placed"] == counts["distinct"]


def run_traffic(seconds, rate, memory):
    groups = 20  # For each state of the side flow.
    rounds = max(int(seconds * rate / (2 * groups * GROUP)), 5)
    with gpuwire.Stream(config(memory)) as stream:
        soak = Soak(stream, 2**32 - rounds * groups * GROUP)
        start = time.monotonic()
        for done in range(rounds):
            for change in (soak.open_side, soak.close_side):
                change()
                for _ in range(groups):
                    soak.send_group()
                    soak.take()
                    time.sleep(max(start + (soak.next - soak.first) / rate - time.monotonic(), 0))
            yield done / rounds
        soak.balance()
