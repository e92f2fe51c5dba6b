"""A VITA 49 radio whose batches last 0.1 s, for the tests of readers and of files."""

import numpy as np
from running import read_payloads, write_config, write_payloads

import gpuwire

START_NS = 1_800_000_000 * 10**9
BATCH_NS = 10**8
SLOTS = 4
SAMPLES = 250


def radio_stage(output="fp32", **keys):
    method = {"sample_rate": 10000, "packets_per_batch": SLOTS}
    types = {"input_type": "int16", "output_type": output, "complex": True}
    return {
        "name": "radio",
        "method": {"vita49": method},
        "data_types": types,
        "packet_size": 4 * SAMPLES,
    } | keys


def radio_samples(batches):
    parts = np.random.default_rng(3).integers(-2000, 2000, (batches * SLOTS, SAMPLES, 2))
    return (parts @ [1, 1j]).astype(np.complex64)


def radio_packets(folder, batches, start_ns=START_NS):
    """Those with samples."""
    (folder / "sent.pcap").unlink(missing_ok=True)
    with gpuwire.Sender(
        write_config(folder, radio_stage()), to=folder / "sent.pcap", start_ns=start_ns
    ) as sender:
        sender.send(radio_samples(batches))
    return [each for each in read_payloads(folder / "sent.pcap") if each[0] >> 4 == 1]


def radio_capture(folder, batches, lost=()):
    packets = [
        each for number, each in enumerate(radio_packets(folder, batches)) if number not in lost
    ]
    return write_payloads(folder / "radio.pcap", packets)
