import gc
import pickle
import weakref

import numpy as np
import pytest

import gpuwire


@pytest.fixture(params=["auto", "tcp"])
def engines(request):
    with gpuwire.TransferEngine(transport=request.param) as ours, gpuwire.TransferEngine() as peer:
        yield ours, peer


class Link:
    def __init__(self, engines, source, target, max_pieces=1):
        self.local = engines[0].register(source)
        self.remote = engines[1].register(target)
        self.session = engines[0].session(self.local, self.remote.descriptor)
        self.request = self.session.request(max_pieces)


def test_writes_and_reads_move_the_arrays_bytes(engines):
    source, target = np.arange(1 << 18, dtype=np.float32), np.zeros((512, 512), np.float32)
    link = Link(engines, source, target)
    link.request.write(0, 0, source.nbytes, notification="done")
    assert link.request.wait(10)
    assert engines[1].next_notification(10) == (link.remote.id, b"done")
    np.testing.assert_array_equal(target.ravel(), np.arange(1 << 18))
    link.request.read(0, 8, 4)
    while not link.request.poll():
        pass
    assert source[:2].tolist() == [2, 1]
    assert link.session.remote_nbytes == target.nbytes
    assert engines[1].next_notification(0) is None


@pytest.mark.parametrize(
    "offsets",
    [
        *(np.array([0, 4, 8], kind) for kind in ("u8", "i8", "u4", "i4", "i2")),
        np.arange(12)[::4],
        np.array([8, 4, 0])[::-1],
        [0, np.int64(4), 8],
        range(0, 12, 4),
    ],
)
def test_offsets_are_arrays_of_any_integer(engines, offsets):
    target = np.zeros(8, np.uint8)
    link = Link(engines, np.arange(1, 17, dtype=np.uint8), target, 3)
    link.request.write(offsets, np.array([6, 3, 0]), 2)
    assert link.request.wait(10)
    assert target.tolist() == [9, 10, 0, 5, 6, 0, 1, 2]


@pytest.mark.parametrize(
    ("offsets", "kind", "words"),
    [
        (np.zeros(2), TypeError, "integers of 16 to 64 bits, not float64"),
        (np.zeros(2, ">i8"), TypeError, "integers"),
        (np.zeros(2, bool), TypeError, "integers"),
        (1.0, TypeError, "must be an integer"),
        ("01", TypeError, "must be an integer"),
        (np.zeros((2, 1), int), ValueError, "one dimension"),
        (np.array([0, -1]), ValueError, r"local_offset\[1\] is negative"),
        (-1, ValueError, "negative"),
        (1 << 64, ValueError, "too large"),
        (np.zeros(3, int), ValueError, "differ in length"),
        (np.array([0, 16]), gpuwire.TransferError, "outside its registration"),
        (np.array([0, 2**64 - 1], np.uint64), gpuwire.TransferError, "outside its registration"),
    ],
)
def test_wrong_offsets_raise_and_move_nothing(engines, offsets, kind, words):
    target = np.zeros(16, np.uint8)
    link = Link(engines, np.ones(16, np.uint8), target, 2)
    with pytest.raises(kind, match=words):
        link.request.write(offsets, [0, 1], 1)
    link.request.write(0, 15, 1)
    assert link.request.wait(10)
    assert np.flatnonzero(target).tolist() == [15]


def test_too_many_pieces_raise(engines):
    link = Link(engines, bytearray(8), bytearray(8))
    with pytest.raises(ValueError, match="max_pieces"):
        link.request.write([0, 1], [0, 1], 1)


@pytest.mark.parametrize(
    ("array", "kind", "words"),
    [
        (np.zeros(4, "u1, u2")["f1"], ValueError, "strides that are not whole elements"),
        (np.zeros(0), ValueError, "empty"),
        (np.zeros(4, object), TypeError, "Python objects"),
        ([1, 2], TypeError, "expected an array"),
    ],
)
def test_unsuitable_arrays_are_refused(array, kind, words):
    with pytest.raises(kind, match=words):
        gpuwire.TransferEngine().register(array)


@pytest.mark.parametrize(
    "array", [np.zeros((2, 3), order="F"), np.zeros(6, "i4,f4"), np.zeros(6, "datetime64[s]")]
)
def test_any_contiguous_array_registers(array):
    assert gpuwire.TransferEngine().register(array).nbytes == 48


def test_a_registration_keeps_its_array_until_it_is_closed(engines):
    array = np.zeros(8)
    alive = weakref.ref(array)
    registration = engines[0].register(array)
    del array
    gc.collect()
    assert alive() is not None
    assert registration.close()
    assert alive() is None
    with pytest.raises(ValueError, match="closed"):
        _ = registration.descriptor


def test_allocated_memory_is_an_array_and_takes_signals(engines):
    with engines[0].allocate(64) as local, engines[1].allocate(64) as remote:
        np.from_dlpack(local)[:] = 7
        request = engines[0].session(local, remote.descriptor).request()
        request.write(0, 0, 8, signal=(56, 99))
        assert request.wait(10)
        arrived = np.from_dlpack(remote)
    assert arrived.view("u8")[[0, 1, 7]].tolist() == [0x0707070707070707, 0, 99]


def test_a_request_to_closed_memory_is_stale(engines):
    link = Link(engines, bytearray(8), bytearray(8))
    link.remote.close()
    with pytest.raises(gpuwire.TransferError) as raised:
        link.request.write(0, 0, 8)
        link.request.wait(10)
    copied = pickle.loads(pickle.dumps(raised.value))
    assert (copied.status, copied.layer) == ("stale", "connection")


def test_wrong_set_up_raises(engines):
    local = engines[0].allocate(8)
    with pytest.raises(gpuwire.Error) as raised:
        engines[0].session(local, b"nonsense")
    assert raised.value.layer == "input"
    with pytest.raises(ValueError, match="Did you mean 'device'"):
        engines[0].allocate(8, "devise")
    engines[0].close()
    with pytest.raises(ValueError, match="engine is closed"):
        engines[0].allocate(8)
