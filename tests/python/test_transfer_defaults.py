"""With no options, a request moves the data that the program meant, even if it is not kept."""

import contextlib
import weakref

import numpy as np
import pytest
from support import eventually, needs_gpu, script

import gpuwire

BLOCKS, BLOCK = 256, 4096


class Pair:
    def __init__(self, ours, theirs, transport="auto"):
        self.target = gpuwire.TransferEngine()
        self.engine = gpuwire.TransferEngine(transport=transport)
        self.theirs = self.target.register(theirs)
        self.ours = self.engine.register(ours)
        self.remote = self.engine.connect(self.target.descriptor)
        self.lists = [
            gpuwire.BlockList(side, 0, BLOCK, BLOCKS)
            for side in (self.ours, self.remote.registrations)
        ]


def blocks_of(value):
    return np.full((BLOCKS, BLOCK), value, np.uint8)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_writes_that_are_not_kept_land_and_then_let_go_of_their_tensor(transport):
    ours, theirs = blocks_of(1), blocks_of(0)
    tensor = weakref.ref(ours)
    pair = Pair(ours, theirs, transport)
    for indices in np.split(np.arange(BLOCKS), 16):
        pair.remote.write(*pair.lists, indices, indices)
    del ours, pair.ours, pair.lists, pair.remote, pair.engine
    assert eventually(theirs.all)
    assert eventually(lambda: tensor() is None)


def test_a_program_that_ends_finishes_its_writes_first():
    target = gpuwire.TransferEngine()
    memory = target.allocate(32 << 20)
    outcome = script(f"""
        engine = gpuwire.TransferEngine(transport="tcp")
        remote = engine.connect({target.descriptor!r})
        sides = engine.register(np.ones(32 << 20, np.uint8)), remote.registrations
        remote.write(*(gpuwire.BlockList(side, 0, 32 << 20) for side in sides), notification="end")
    """)
    assert (outcome.returncode, outcome.stderr) == (0, "")
    assert target.next_notification(0).text == b"end"
    assert np.asarray(memory).all()


def test_leaving_a_with_block_finishes_its_writes():
    theirs = blocks_of(0)
    pair = Pair(blocks_of(1), theirs, "tcp")
    with pair.remote:
        pair.remote.write(*pair.lists)
    assert theirs.all()


def test_the_failure_of_a_write_that_is_not_kept_is_logged(caplog):
    pair = Pair(blocks_of(1), blocks_of(0), "tcp")
    pair.theirs.close()
    pair.remote.write(*pair.lists)
    assert eventually(lambda: "nothing waited for failed (stale)" in caplog.text)
    assert [record.levelname for record in caplog.records] == ["ERROR"]


def test_a_failure_that_was_raised_is_not_logged_too(caplog):
    pair = Pair(blocks_of(1), blocks_of(0), "tcp")
    pair.theirs.close()
    with pytest.raises(gpuwire.TransferError):
        pair.remote.write(*pair.lists).wait()
    pair.remote.close()
    assert caplog.text == ""


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.synchronize = self.torch.cuda.synchronize

    def zeros(self):
        return self.torch.zeros(BLOCKS * BLOCK, dtype=self.torch.uint8, device="cuda")

    def on_new_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())

    def fill_late(self, tensor, value):
        self.torch.cuda._sleep(10**7)
        tensor.fill_(value)


class Cupy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.synchronize = self.cupy.cuda.Device().synchronize
        self.ballast = self.cupy.zeros(1 << 28, "u1")

    def zeros(self):
        return self.cupy.zeros(BLOCKS * BLOCK, "u1")

    def on_new_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def fill_late(self, tensor, value):
        for _ in range(20):
            self.ballast.fill(value)
        tensor.fill(value)


class CupyPerThread(Cupy):
    def on_new_stream(self):
        return self.cupy.cuda.Stream.ptds


@needs_gpu
@pytest.mark.parametrize("library", [Torch, Cupy, CupyPerThread])
@pytest.mark.parametrize("has_own_stream", [False, True])
@pytest.mark.parametrize("api", ["blocks", "session"])
@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_a_request_follows_the_kernels_of_the_current_stream(
    library, has_own_stream, api, transport
):
    gpu = library()
    ours, theirs = gpu.zeros(), gpu.zeros()
    gpu.synchronize()
    pair = Pair(ours, theirs, transport)
    request = pair.engine.session(pair.ours, pair.theirs.descriptor).request()

    def move(name):
        if api == "blocks":
            assert getattr(pair.remote, name)(*pair.lists).wait(20)
        else:
            getattr(request, name)(0, 0, BLOCKS * BLOCK)
            assert request.wait(20)
        gpu.synchronize()

    with gpu.on_new_stream() if has_own_stream else contextlib.nullcontext():
        for value in range(1, 6):
            gpu.fill_late(ours, value)
            move("write")
            assert (theirs == value).all()
            gpu.fill_late(ours, 0)  # It must not land on top of what is read.
            move("read")
            assert (ours == value).all()
