"""Peers that freeze, fork and die."""

import os
import signal
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import eventually

import gpuwire

PEER = """
import os, sys, time, gpuwire, numpy as np
engine = gpuwire.TransferEngine(name="peer", transport=sys.argv[1])
memory = engine.allocate(1 << 20)

def write_for_ever(descriptor):
    np.asarray(memory)[:] = 7
    remote = engine.connect(bytes.fromhex(descriptor))
    lists = [gpuwire.BlockList(each, 0, 1 << 20) for each in (memory, remote.registrations)]
    try:
        while True:
            remote.write(*lists, notification="written").wait()
    except gpuwire.TransferError as error:
        return error.status

def use_in_child():
    if child := os.fork():
        return os.waitpid(child, 0)[1]
    try:
        engine.allocate(1)
    except gpuwire.Error as error:
        fresh = gpuwire.TransferEngine()
        works = fresh.connect(fresh.descriptor).notify("").wait(10)
        sys.exit(0 if works and "before a fork" in error.message else 2)
    sys.exit(1)

for line in sys.stdin:
    print(eval(line), flush=True)
"""


class Peer:
    def __init__(self, transport="auto"):
        self.process = subprocess.Popen(
            [sys.executable, "-c", PEER, transport],
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def tell(self, code):
        print(code, file=self.process.stdin, flush=True)

    def ask(self, code):
        self.tell(code)
        return self.process.stdout.readline().strip()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_killed_peer_is_lost_although_its_child_lives(transport):
    engine = gpuwire.TransferEngine(transport=transport, peer_timeout=3600)
    with Peer() as peer:
        descriptor = bytes.fromhex(peer.ask("engine.descriptor.hex()"))
        remote = engine.connect(descriptor)
        lists = [
            gpuwire.BlockList(each, 0, 8) for each in (engine.allocate(8), remote.registrations)
        ]
        assert remote.write(*lists).wait(10)
        child = int(peer.ask("os.fork() or (time.sleep(60), os._exit(0))"))
    try:
        with pytest.raises(gpuwire.TransferError) as raised:
            remote.write(*lists, notification="").wait(20)
        assert raised.value.status == "peer_lost"
        # Its port is free, so a caller is refused rather than left waiting.
        with pytest.raises(gpuwire.Error, match="Connection refused"):
            engine.connect(descriptor)
    finally:
        os.kill(child, signal.SIGKILL)


def test_a_forked_child_gets_an_error_makes_its_own_engine_and_exits():
    with Peer() as peer:
        assert peer.ask("use_in_child()") == "0"
        assert peer.ask("engine.connect(engine.descriptor).notify('').wait(10)") == "True"


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_fence_says_whether_a_frozen_writer_can_still_write(transport):
    engine = gpuwire.TransferEngine()
    memory = engine.allocate(1 << 20)
    with Peer(transport) as peer:
        peer.tell(f"write_for_ever('{engine.descriptor.hex()}')")
        assert engine.next_notification(20).sender == "peer"
        peer.freeze()
        is_safe = engine.fence("peer", 0.1)
        assert is_safe == (transport == "tcp")
        if is_safe:
            np.asarray(memory)[:] = 0
        peer.process.send_signal(signal.SIGCONT)
        if not is_safe:
            assert engine.fence("peer", 20)
            np.asarray(memory)[:] = 0
        assert peer.process.stdout.readline().strip() == "peer_lost"
    assert not np.asarray(memory).any()
    assert memory.close()


def test_a_fenced_peer_that_stays_frozen_confirms_no_deregistration():
    engine = gpuwire.TransferEngine()
    memory = engine.allocate(1 << 20)
    with Peer("shm") as peer:
        peer.tell(f"write_for_ever('{engine.descriptor.hex()}')")
        engine.next_notification(20)
        peer.freeze()
        assert not engine.fence("peer", 0)
        assert not memory.close()
    assert engine.fence("peer", 20)
    assert memory.close()


def test_a_tensor_that_a_frozen_peer_can_reach_outlives_its_registration(caplog):
    engine = gpuwire.TransferEngine(peer_timeout=0.5)
    array = np.zeros(1 << 20, np.uint8)
    tensor, memory = weakref.ref(array), engine.register(array)
    with Peer("shm") as peer:
        peer.tell(f"write_for_ever('{engine.descriptor.hex()}')")
        engine.next_notification(20)
        peer.freeze()
        del array, memory
        assert tensor() is not None
        assert "its memory is kept" in caplog.text
    assert eventually(lambda: tensor() is None)


def test_dropping_a_request_to_a_frozen_peer_does_not_wait():
    engine = gpuwire.TransferEngine(transport="tcp", peer_timeout=3600, request_timeout=3600)
    own = engine.allocate(1 << 20)
    with Peer() as peer:
        remote = engine.connect(bytes.fromhex(peer.ask("engine.descriptor.hex()")))
        lists = [gpuwire.BlockList(each, 0, 1 << 20) for each in (own, remote.registrations)]
        assert remote.read(*lists).wait(10)
        peer.freeze()
        request = remote.read(*lists)
        assert not request.wait(0.05)
        del request
        peer.process.send_signal(signal.SIGCONT)
        assert remote.read(*lists).wait(10)


def test_peers_that_come_and_go_leave_nothing_behind():
    def held():
        return [len(list(Path("/proc/self", name).iterdir())) for name in ("fd", "task")]

    engine = gpuwire.TransferEngine(transport="tcp")
    own = engine.allocate(1 << 16)

    def visit(turn):
        with gpuwire.TransferEngine() as peer, peer.allocate(1 << 16):
            remote = engine.connect(peer.descriptor)
            lists = [gpuwire.BlockList(each, 0, 1 << 16) for each in (own, remote.registrations)]
            request = remote.write(*lists)
            if turn % 2:
                assert request.wait(10)

    visit(1)
    before = held()  # It may include some that are still closing.
    for turn in range(60):
        visit(turn)
    assert eventually(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
