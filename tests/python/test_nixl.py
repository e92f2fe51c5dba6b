"""The GPUWIRE back end in NIXL's own wheel, called as vLLM and SGLang call it."""

import multiprocessing
import time

import numpy as np
import pytest

nixl = pytest.importorskip("nixl", reason="NIXL is not installed; docs/nixl.md says how")

LAYERS, BLOCKS, BLOCK = 4, 32, 1000


class Worker:
    def __init__(self, name, seed, transport="auto"):
        self.agent = nixl.nixl_agent(
            name, nixl.nixl_agent_config(backends=[], capture_telemetry=True)
        )
        if "GPUWIRE" not in self.agent.get_plugin_list():
            pytest.skip("this NIXL has no GPUWIRE plug-in; docs/nixl.md says how to add it")
        self.agent.create_backend("GPUWIRE", {"transport": transport})
        self.cache = make_cache(seed)
        regions = [(layer.ctypes.data, layer.nbytes, 0, "") for layer in self.cache]
        self.agent.register_memory(self.agent.get_reg_descs(regions, "DRAM"), backends=["GPUWIRE"])
        self.blocks = [(block.ctypes.data, BLOCK, 0) for layer in self.cache for block in layer]

    def prepare(self, name, blocks):
        return self.agent.prep_xfer_dlist(name, self.agent.get_xfer_descs(blocks, "DRAM"))

    def finish(self, handle):
        deadline = time.monotonic() + 20
        while (state := self.agent.check_xfer_state(handle)) == "PROC":
            assert time.monotonic() < deadline
        return state

    def hear(self):
        deadline = time.monotonic() + 20
        while not (heard := self.agent.get_new_notifs()):
            assert time.monotonic() < deadline
        return heard


def make_cache(seed):
    random = np.random.default_rng(seed)
    return [random.integers(0, 256, (BLOCKS, BLOCK), np.uint8) for _ in range(LAYERS)]


def serve(pipe):
    worker = Worker("prefill", 1)
    pipe.send((worker.agent.get_agent_metadata(), worker.blocks))
    while pipe.recv():
        pipe.send((worker.hear(), worker.cache))


@pytest.fixture(params=["auto", "tcp"])
def pair(request):
    decode = Worker("decode", 2, request.param)
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs,))
    process.start()
    theirs.close()
    metadata, blocks = pipe.recv()
    name = decode.agent.add_remote_agent(metadata)
    lists = decode.prepare("NIXL_INIT_AGENT", decode.blocks), decode.prepare(name, blocks)
    yield decode, lists, pipe, process
    process.kill()
    process.join()


@pytest.mark.parametrize("operation", ["READ", "WRITE"])
def test_chosen_blocks_move_and_the_target_hears_of_it(pair, operation):
    decode, lists, pipe, _ = pair
    ours, theirs = np.array([3, 4, 5, 30, 0]), np.array([9, 10, 11, 1, 31])
    layers = np.arange(LAYERS)[:, None] * BLOCKS
    handle = decode.agent.make_prepped_xfer(
        operation, lists[0], (layers + ours).ravel(), lists[1], (layers + theirs).ravel(), b"req:1"
    )
    decode.agent.transfer(handle)
    pipe.send(True)
    heard, far_cache = pipe.recv()
    assert heard == {"decode": [b"req:1"]}
    assert decode.finish(handle) == "DONE"
    assert decode.agent.get_xfer_telemetry(handle).totalBytes == LAYERS * 5 * BLOCK
    decode.agent.release_xfer_handle(handle)

    own, far = np.array(make_cache(2)), np.array(make_cache(1))
    if operation == "READ":
        own[:, ours] = far[:, theirs]
    else:
        far[:, theirs] = own[:, ours]
    np.testing.assert_array_equal(decode.cache, own)
    np.testing.assert_array_equal(far_cache, far)

    decode.agent.send_notif("prefill", b"x" * 60000)
    pipe.send(True)
    assert pipe.recv()[0] == {"decode": [b"x" * 60000]}


def test_a_dead_peer_fails_its_transfer(pair):
    decode, lists, _, process = pair
    handle = decode.agent.make_prepped_xfer("READ", lists[0], [0], lists[1], [0], b"req:2")
    process.kill()
    process.join()
    with pytest.raises(Exception, match="NIXL_ERR_BACKEND"):
        decode.agent.transfer(handle)
        decode.finish(handle)
    decode.agent.release_xfer_handle(handle)


def test_an_agent_moves_its_own_blocks_beside_nixls_own_back_ends():
    worker = Worker("alone", 3)
    worker.agent.create_backend("POSIX")
    lists = worker.prepare("NIXL_INIT_AGENT", worker.blocks), worker.prepare("alone", worker.blocks)
    handle = worker.agent.make_prepped_xfer("WRITE", lists[0], [0], lists[1], [BLOCKS + 2])
    worker.agent.transfer(handle)
    assert worker.finish(handle) == "DONE"
    np.testing.assert_array_equal(worker.cache[1][2], make_cache(3)[0][0])
    worker.agent.release_xfer_handle(handle)
