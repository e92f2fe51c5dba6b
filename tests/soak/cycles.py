"""Peers that connect, transfer, and are killed, frozen or dropped in the middle of it."""

import contextlib
import multiprocessing
import os
import signal
import time
from collections import Counter

import numpy as np

import gpuwire

BYTES = 1 << 20
PATIENCE = 60


def be_target(pipe, memory):
    engine = gpuwire.TransferEngine()
    registration = engine.allocate(BYTES, memory)
    pipe.send((registration.descriptor, engine.descriptor))
    time.sleep(PATIENCE)


def be_initiator(pipe, memory, transport, descriptor):
    engine = gpuwire.TransferEngine(transport=transport, name="initiator")
    local = engine.allocate(BYTES, memory)
    request = engine.session(local, descriptor).request()
    end = time.monotonic() + PATIENCE
    for notification in ["first", *[None] * 100000]:
        request.write(0, 0, BYTES, notification=notification)
        if not request.wait(PATIENCE) or time.monotonic() > end:
            return


def outlive_target(engine, local, pipe, child, number):
    assert pipe.poll(PATIENCE)
    session = engine.session(local, pipe.recv()[0])
    request = session.request()
    words = np.asarray(local).view(np.uint64)
    words[:] = np.arange(len(words)) + number
    request.write(0, 0, BYTES)
    assert request.wait(PATIENCE)
    words[:] = 0
    request.read(0, 0, BYTES)
    assert request.wait(PATIENCE) and (words == np.arange(len(words)) + number).all()
    request.write(0, 0, BYTES)
    child.kill()
    end = time.monotonic() + PATIENCE
    try:
        while request.wait(PATIENCE) and time.monotonic() < end:
            request.write(0, 0, BYTES)
    except gpuwire.TransferError as error:
        assert error.status == "peer_lost", error
        return f"target on {session.transport}"
    raise AssertionError("the target's death went unnoticed")


def leave_target(engine, local, pipe, child, freezes):
    assert pipe.poll(PATIENCE)
    with engine.connect(pipe.recv()[1]) as remote:
        lists = [
            gpuwire.BlockList(each, 0, 4000, 256, 4096) for each in (local, remote.registrations)
        ]
        first = remote.write(*lists)
        assert first.wait(PATIENCE)
        if freezes:
            os.kill(child.pid, signal.SIGSTOP)
        remote.read(*lists, notification="dropped")
        request = remote.write(*lists, notification="cancelled")
        request.cancel()
        with contextlib.suppress(gpuwire.TransferError):
            request.wait(0.01)
        how = f"{'frozen' if freezes else 'dropped'} target on {first.transport}"
    child.kill()
    return how


def run_cycles(cycles, memory):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["cycles"])
    engines = {name: gpuwire.TransferEngine(transport=name) for name in ("auto", "tcp")}
    for engine in engines.values():
        engine.connect(engine.descriptor)  # Its block workers start now.
    killed = Counter()
    for number in range(cycles):
        transport = list(engines)[number % 2]
        engine = engines[transport]
        is_target = number % 4 >= 2
        local = engine.allocate(BYTES, memory if is_target else "host")
        ours, theirs = processes.Pipe()
        more = (transport, local.descriptor) if is_target else ()
        work = be_initiator if is_target else be_target
        child = processes.Process(target=work, args=(theirs, memory, *more), daemon=True)
        child.start()
        if is_target:
            assert engine.next_notification(PATIENCE) == (local.id, b"first")
            freezes = number % 12 >= 8
            if freezes:
                os.kill(child.pid, signal.SIGSTOP)
                engine.fence("initiator", 0.01)
            child.kill()
            assert engine.fence("initiator", PATIENCE)
            killed[f"{'frozen ' if freezes else ''}initiator on {transport}"] += 1
        elif number % 12 >= 4:
            killed[leave_target(engine, local, ours, child, number % 12 >= 8)] += 1
        else:
            killed[outlive_target(engine, local, ours, child, number)] += 1
        child.join()
        assert local.close(), "a dead peer still holds the registration"
        for each in (child, ours, theirs):
            each.close()
        yield number / cycles
    print(f"Killed: {dict(killed)}")
