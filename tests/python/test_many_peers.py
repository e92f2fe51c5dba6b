"""A target with a thousand peers, and one that has run out of files or memory."""

import contextlib
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import eventually

import gpuwire

TARGET = """
import sys, numpy, gpuwire
engine = gpuwire.TransferEngine(workers=4, peer_timeout=600)
kept = engine.register(numpy.ones((512, 600), "u1"), name="x")
print(engine.descriptor.hex(), flush=True)
sys.stdin.read()
"""


class Target:
    def __init__(self, process):
        self.process = process
        self.descriptor = bytes.fromhex(process.stdout.readline())

    def mebibytes(self, field):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(field + r":\s*(\d+)", status)[1]) / 1024

    def files(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def limit(self, which, most):
        hard = resource.prlimit(self.process.pid, which)[1]
        resource.prlimit(self.process.pid, which, (hard if most is None else most, hard))


@pytest.fixture
def target():
    pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
    with subprocess.Popen([sys.executable, "-c", TARGET], text=True, **pipes) as process:
        yield Target(process)


def connect_and_use(engine, ours, target):
    remote = engine.connect(target.descriptor)
    assert remote.write(ours, remote["x"][:, :576]).wait(30)
    assert remote.read(ours, remote["x"][:, :576]).wait(30)
    return remote


@pytest.mark.parametrize("encryption", ["off", "on"])
def test_a_thousand_peers_take_little_memory_and_leave_none(target, encryption):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most_files < 9000:
        pytest.skip("it needs 9000 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    target.limit(resource.RLIMIT_NOFILE, None)
    engine = gpuwire.TransferEngine(
        transport="tcp", channels=4, encryption=encryption, peer_timeout=600
    )
    ours = engine.register(np.ones((512, 576), np.uint8))
    files, resident = target.files(), [target.mebibytes("VmRSS")]
    for _ in range(2):
        with contextlib.ExitStack() as peers:
            for _ in range(1000):
                peers.enter_context(connect_and_use(engine, ours, target))
            resident.append(target.mebibytes("VmRSS"))
        assert eventually(lambda: target.files() <= files)
    print(f"MiB with no peer, 1000 and 1000 others: {resident}")
    assert resident[1] - resident[0] < 256
    assert resident[2] - resident[1] < 16


@pytest.mark.parametrize("spare_files", [0, 2])
def test_a_target_with_no_files_left_refuses_and_both_sides_say_why(target, spare_files):
    engine = gpuwire.TransferEngine(transport="tcp", peer_timeout=600, request_timeout=600)
    ours = engine.register(np.ones((512, 576), np.uint8))
    target.limit(resource.RLIMIT_NOFILE, target.files() + spare_files)
    with pytest.raises(gpuwire.Error, match="Too many open files"):
        connect_and_use(engine, ours, target)
    assert "limit on open files" in target.process.stderr.readline()
    target.limit(resource.RLIMIT_NOFILE, None)
    connect_and_use(engine, ours, target)


def test_a_target_with_no_memory_left_refuses_and_both_sides_say_why(target):
    engine = gpuwire.TransferEngine(transport="tcp", peer_timeout=600, request_timeout=600)
    ours = engine.register(np.ones((512, 576), np.uint8))
    earlier = connect_and_use(engine, ours, target)
    target.limit(resource.RLIMIT_DATA, int((target.mebibytes("VmData") + 4) * 2**20))
    with pytest.raises(gpuwire.Error, match="out of memory"):
        connect_and_use(engine, ours, target)
    assert earlier.read(ours, earlier["x"][:, :576]).wait(30)
    target.limit(resource.RLIMIT_DATA, None)
    assert "out of memory" in target.process.stderr.readline()
    connect_and_use(engine, ours, target)
