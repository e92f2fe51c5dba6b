"""Runs the command on captures and on live senders."""

import json
import os
import re
import shutil
import socket
import struct
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "instruments"
CAPTURES = ROOT.parent / "shared" / "captures"
PROGRAMS = Path(os.environ.get("GPUWIRE_BIN", ROOT / "build" / "bin"))
STAGE = "interfaces.0.rx.reorder_configs.0."

needs_captures = pytest.mark.skipif(not CAPTURES.exists(), reason="the public captures are absent")


def needs_program(name):
    return pytest.mark.skipif(shutil.which(name) is None, reason=f"{name} is not installed")


def free_port(kind=socket.SOCK_DGRAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def udp_frame(payload, port=5000):
    udp = struct.pack(">HHHH", 4000, port, 8 + len(payload), 0) + payload
    ip = struct.pack(">BBHIBBHII", 0x45, 0, 20 + len(udp), 0, 64, 17, 0, 0x7F000001, 0x7F000001)
    return bytes(12) + b"\x08\x00" + ip + udp


def write_frames(path, frames, times_us=None):
    records = (
        struct.pack("<IIII", *divmod(time, 10**6), len(frame), len(frame)) + frame
        for time, frame in zip(times_us or range(len(frames)), frames, strict=True)
    )
    path.write_bytes(struct.pack("<IHHQII", 0xA1B2C3D4, 2, 4, 0, 262144, 1) + b"".join(records))
    return path


def write_payloads(path, payloads, port=5000, times_us=None):
    return write_frames(path, [udp_frame(payload, port) for payload in payloads], times_us)


def write_for(config, path, payloads):
    """A capture of datagrams to that config's port."""
    return write_payloads(path, payloads, int(re.search(r"udp://.*:(\d+)", config.read_text())[1]))


def read_payloads(path):
    """Of a classic capture whose frames are all plain IPv4 and UDP."""
    data, at = path.read_bytes(), 24
    while at < len(data):
        (size,) = struct.unpack_from("<I", data, at + 8)
        frame = data[at + 16 : at + 16 + size]
        yield frame[42 : 34 + int.from_bytes(frame[38:40], "big")]
        at += 16 + size


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def write_config(folder, stage, address="udp://127.0.0.1:5000"):
    interface = {"socket_config": {"local_addr": address}, "rx": {"reorder_configs": [stage]}}
    path = folder / "config.yaml"
    path.write_text(json.dumps({"gpuwire": {"cfg": {"interfaces": [interface]}}}))
    return path


class Run(NamedTuple):
    status: int
    text: str
    result: dict
    output: Path

    @property
    def counters(self):
        return self.result["reorder"][0]

    @property
    def samples(self):
        return np.load(self.output)

    @property
    def meta(self):
        return json.loads(Path(f"{self.output}.meta.json").read_text())

    def has(self, **counters):
        return self.status == 0 and counters.items() <= self.counters.items()


class Command:
    def __init__(self, folder, *arguments, output=None):
        self.result = folder / "result.json"
        self.output = output and folder / output
        self.process = subprocess.Popen(
            [PROGRAMS / "gpuwire", *map(str, arguments), "--json", self.result]
            + (["--output", self.output] if output else []),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def wait_for(self, text):
        lines = []
        for line in self.process.stdout:
            if text in line:
                return
            lines.append(line)
        raise AssertionError("".join(lines))

    def finish(self):
        text = self.process.communicate(timeout=120)[0]
        return Run(self.process.returncode, text, json.loads(self.result.read_text()), self.output)


def run_capture(config, capture, *overrides, output="out.npy"):
    settings = [word for override in overrides for word in ("--set", override)]
    arguments = ("run", config, "--pcap", capture, *settings)
    return Command(capture_folder(config, capture), *arguments, output=output).finish()


def capture_folder(*paths):
    """The first that is the test's own."""
    return next(path.parent for path in paths if path.parent not in (EXAMPLES, CAPTURES))


def run_live(folder, config, send, *overrides):
    """Call send(port) while the config runs. What arrives is also recorded, in live.pcap."""
    port = free_port()
    address = f"interfaces.0.socket_config.local_addr=udp://127.0.0.1:{port}"
    settings = [word for override in (address, *overrides) for word in ("--set", override)]
    recording = ("--record", folder / "live.pcap", "--seconds", 60)
    command = Command(folder, "run", config, *recording, *settings, output="live.npy")
    try:
        command.wait_for("running")
        send(port)
    finally:
        command.process.terminate()
    return command.finish()


def inspect(folder, capture):
    """Return what `inspect` found in the largest flow, and what its config makes of the capture."""
    config = folder / "inspected.yaml"
    page = ("--plot", folder / "page.html")
    found = Command(folder, "inspect", capture, "--emit-config", config, *page).finish()
    assert found.status == 0, found.text
    return found.result["results"][0], run_capture(config, capture, output="inspected.npy")
