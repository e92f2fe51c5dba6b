import gc
import mmap
import pickle
import weakref

import numpy as np
import pytest

import gpuwire
from gpuwire import BlockList


@pytest.fixture(params=["auto", "tcp"])
def engines(request):
    with (
        gpuwire.TransferEngine(transport=request.param, name="prefill") as ours,
        gpuwire.TransferEngine(name="decode") as peer,
    ):
        yield ours, peer


def test_chosen_blocks_of_every_layer_move_in_one_request(engines):
    random = np.random.default_rng(1)
    layers, blocks = 6, 40
    source = [random.random((2, blocks, 16), np.float32) for _ in range(layers)]
    target = [np.zeros_like(layer) for layer in source]
    kept = engines[1].register(target)
    remote = engines[0].connect(engines[1].descriptor)
    assert remote.name == "decode"
    assert [(each.id, each.nbytes) for each in remote.registrations] == [
        (each.id, each.nbytes) for each in kept
    ]
    ours = BlockList(engines[0].register(source), 0, 64, count=2 * blocks)
    theirs = BlockList(remote.registrations, 0, 64, count=2 * blocks)
    assert len(ours) == layers * 2 * blocks

    def in_every_layer(ids):
        return (np.arange(2 * layers)[:, None] * blocks + ids).ravel()

    taken, given = random.permutation(blocks)[:9], random.permutation(blocks)[:9]
    text = random.bytes(65536)
    request = remote.write(
        ours, theirs, in_every_layer(taken), in_every_layer(given).tolist(), notification=text
    )
    heard = engines[1].next_notification(10)
    assert (heard.sender, heard.text, heard.registration) == ("prefill", text, 0)
    assert pickle.loads(pickle.dumps(heard)).sender == "prefill"
    expected = np.zeros((layers, 2, blocks, 16), np.float32)
    expected[:, :, given] = np.array(source)[:, :, taken]
    np.testing.assert_array_equal(target, expected)
    assert request.wait(10)
    assert request.transport in ("shm", "tcp")


def test_a_stride_picks_some_heads_of_each_token(engines):
    whole, half = np.arange(5 * 8, dtype=np.uint8).reshape(5, 8), np.zeros((5, 4), np.uint8)
    kept = engines[1].register(whole)
    with engines[0].connect(engines[1].descriptor) as remote:
        theirs = BlockList(remote.add(kept.descriptor), offset=4, nbytes=4, count=5, stride=8)
        assert remote.read(BlockList(engines[0].register(half), 0, 4, 5), theirs).wait(10)
    np.testing.assert_array_equal(half, whole[:, 4:])
    assert not remote.connected


def test_bad_blocks_raise_with_their_cause(engines):
    own, kept = engines[0].allocate(64), engines[1].allocate(64)
    remote = engines[0].connect(engines[1].descriptor)
    ours, theirs = BlockList(own, 0, 8, 8), BlockList(remote.registrations, 8, 8, 8)
    for local, far, status, words in [
        ([0], [7], "out_of_range", "8 bytes at offset 64 lie outside a remote"),
        ([8], [0], "out_of_range", "no block 8 in a list of 8"),
        (np.array([-1]), [0], "out_of_range", "no block"),
        ([0, 1], [0], "invalid", "lengths differ: 2 and 1"),
    ]:
        with pytest.raises(gpuwire.TransferError, match=words) as raised:
            remote.write(ours, theirs, local, far)
        assert raised.value.status == status
        assert "block" in raised.value.advice.lower()
    with pytest.raises(gpuwire.TransferError, match="Give the local list first"):
        remote.read(theirs, ours)
    with pytest.raises(ValueError, match="differ in length"):
        BlockList([own, own], [0, 8, 16], 8)
    with pytest.raises(TypeError, match="expected a Registration"):
        BlockList(kept.id, 0, 8)
    with pytest.raises(ValueError, match="up to 65536"):
        remote.notify(bytes(65537))


def test_read_only_memory_can_be_read_and_not_written(engines, tmp_path):
    (tmp_path / "weights").write_bytes(b"constant")
    with open(tmp_path / "weights", "rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    frozen = engines[1].register(mapped)
    assert frozen.read_only
    assert not np.asarray(frozen).flags.writeable
    copy = np.zeros(8, np.uint8)
    request = engines[0].session(engines[0].register(copy), frozen.descriptor).request()
    with pytest.raises(gpuwire.TransferError) as raised:
        request.write(0, 0, 8)
    assert raised.value.status == "read_only"
    request.read(0, 0, 8)
    assert request.wait(10)
    assert copy.tobytes() == b"constant"
    assert engines[0].register(copy, read_only=True).read_only


def test_a_permuted_view_registers_as_the_memory_that_it_fills():
    base = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    engine = gpuwire.TransferEngine()
    assert bytes(engine.register(base.transpose(1, 0, 2))) == base.tobytes()


def test_a_pointer_registers_and_keeps_its_owner():
    array = np.arange(8, dtype=np.uint8)
    alive = weakref.ref(array)
    engine = gpuwire.TransferEngine()
    registration = engine.register_pointer(array.ctypes.data + 2, 3, owner=array)
    del array
    assert bytes(registration) == bytes([2, 3, 4])
    assert alive() is not None
    registration.close()
    assert alive() is None
    with pytest.raises(gpuwire.Error, match="not all of them are mapped"):
        engine.register_pointer(8, 8)


def test_a_request_keeps_its_sessions_registration(engines):
    target = engines[1].allocate(4)
    request = engines[0].session(engines[0].register(b"kept"), target.descriptor).request()
    gc.collect()
    request.write(0, 0, 4)
    assert request.wait(10)
    assert bytes(target) == b"kept"


def test_an_absent_nic_is_refused_at_once():
    with pytest.raises(gpuwire.Error):
        gpuwire.TransferEngine(rdma_device="no_such_nic")
