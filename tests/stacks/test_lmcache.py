"""LMCache's two transfer channels: that of its own server, and that within an engine's process."""

import contextlib
import multiprocessing
import os
import signal
import time
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from servers import free_port, read_counter

PAGE, PAGES = 1 << 16, 64


class ServersChannel:
    def __init__(self, pages, url):
        from lmcache.v1.distributed.transfer_channel.impl import nixl_impl

        arena = SimpleNamespace(ptr=pages.ctypes.data, size=pages.nbytes, align_bytes=PAGE)
        self.context = nixl_impl.NixlTransferChannelContext(arena, url, url, ["GPUWIRE"])

    def read(self, url, ours, theirs):
        client = self.context.get_transfer_channel_client(url)
        sides = ([(page * PAGE, PAGE) for page in side] for side in (ours, theirs))
        task = client.submit_read(*map(self.context.get_transfer_channel_address, sides))
        while not (result := client.query_read_status(task)).finished:
            time.sleep(0.001)
        assert all(result.succeeded_mask)

    def close(self):
        self.context.close()


class EnginesChannel:
    def __init__(self, pages, url):
        from lmcache.inprocess.v1.transfer_channel import nixl_channel

        self.module = nixl_channel
        memory = {"buffer_ptr": pages.ctypes.data, "buffer_size": pages.nbytes, "align_bytes": PAGE}
        self.channel = nixl_channel.NixlChannel(
            device="cpu", role="both", tp_rank=0, peer_init_url=url, backends=["GPUWIRE"], **memory
        )

    def read(self, url, ours, theirs):
        if not self.channel.remote_xfer_handler_exists(url):
            self.channel.lazy_init_peer_connection("reader", url, url)
        objects = [Mock(self.module.MemoryObj, meta=SimpleNamespace(address=page)) for page in ours]
        self.channel.batched_read(objects, {"sender_id": url, "remote_indexes": theirs})

    def close(self):
        """Its own close() waits for a thread that is blocked on a socket."""


def make_pages(seed):
    return np.random.default_rng(seed).integers(0, 256, (PAGES, PAGE), np.uint8)


def serve(kind, seed, url, is_ready):
    pages = make_pages(seed)
    _channel = kind(pages, url)
    is_ready.set()
    time.sleep(600)


@contextlib.contextmanager
def holder(kind, seed):
    context, url = multiprocessing.get_context("spawn"), f"127.0.0.1:{free_port()}"
    is_ready = context.Event()
    process = context.Process(target=serve, args=(kind, seed, url, is_ready))
    process.start()
    try:
        assert is_ready.wait(120)
        yield url, process
    finally:
        process.kill()
        process.join()


@pytest.mark.parametrize("kind", [ServersChannel, EnginesChannel])
def test_pages_move_through_a_pause_and_a_restart_with_flat_memory(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUWIRE_NIXL_COUNTERS", str(tmp_path))
    pages, random = np.zeros((PAGES, PAGE), np.uint8), np.random.default_rng(3)

    def check_read(url, expected):
        ours, theirs = (random.permutation(PAGES)[:8].tolist() for _ in "ab")
        channel.read(url, ours, theirs)
        np.testing.assert_array_equal(pages[ours], expected[theirs])

    with contextlib.closing(kind(pages, f"127.0.0.1:{free_port()}")) as channel:
        with holder(kind, 1) as (url, process):
            expected = make_pages(1)
            check_read(url, expected)
            assert read_counter(tmp_path, "read_bytes") == 8 * PAGE
            os.kill(process.pid, signal.SIGSTOP)
            time.sleep(15)
            os.kill(process.pid, signal.SIGCONT)
            sizes = []
            for _ in range(220):
                check_read(url, expected)
                sizes.append(psutil.Process().memory_info().rss)
            assert sizes[-1] - sizes[20] < 32 << 20
        with pytest.raises(Exception, match="NIXL_ERR_BACKEND"):
            check_read(url, expected)
        with holder(kind, 2) as (url, _):
            check_read(url, make_pages(2))
