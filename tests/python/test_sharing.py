"""Readers in other processes, overlap, history and triggers."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import uuid

import numpy as np
import pytest
from radio import (
    BATCH_NS,
    SAMPLES,
    SLOTS,
    START_NS,
    radio_capture,
    radio_packets,
    radio_samples,
    radio_stage,
)
from running import Command, free_port, write_config
from support import config, needs_gpu, send_batch

import gpuwire

HOLDER = """
import sys, gpuwire
reader = gpuwire.Reader(sys.argv[1])
print(flush=True)
try:
    held = [batch for batch in reader]
except gpuwire.Error as error:
    print(error)
"""
SUMMER = """
import sys, gpuwire, numpy as np
reader = gpuwire.Reader(sys.argv[1])
print(flush=True)
for batch in reader:
    if sys.argv[2] == "device":
        import torch
        print(batch.id, *(torch.from_dlpack(a).sum().item() for a in (batch, batch.overlapped)))
    else:
        print(batch.id, np.asarray(batch).sum(), np.asarray(batch.overlapped).sum())
"""


@pytest.fixture
def name():
    return uuid.uuid4().hex


def published(name, kind="host", **keys):
    made = config(kind)
    made["interfaces"][0]["rx"]["reorder_configs"][0] |= {"publish": name} | keys
    return made


@contextlib.contextmanager
def attached(program, *arguments):
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout.readline() == "\n"
            yield process
        finally:
            process.kill()


def pass_batches(stream, numbers):
    """Send each, and take it as the stage's own application."""
    stage, sent = stream.reorder(), []
    for number in numbers:
        sent.append(send_batch(stream, number))
        with stage.next(20) as batch:
            assert batch.id == number and (batch.copy() == sent[-1]).all()
    return sent


@contextlib.contextmanager
def live_radio(folder, batches, **keys):
    """Gives the stream, and a function that passes that range of batches through it."""
    packets, port = radio_packets(folder, batches), free_port()
    with (
        gpuwire.Stream(
            write_config(folder, radio_stage(**keys), f"udp://127.0.0.1:{port}")
        ) as stream,
        socket.socket(type=socket.SOCK_DGRAM) as out,
    ):

        def play(first, end):
            for packet in packets[first * SLOTS : end * SLOTS]:
                out.sendto(packet, ("127.0.0.1", port))
            while stream.reorder().next(20).time_ns < START_NS + (end - 1) * BATCH_NS:
                pass

        yield stream, play


@pytest.mark.parametrize("kind", ["host", pytest.param("device", marks=needs_gpu)])
def test_other_processes_get_every_batch(name, kind):
    with (
        gpuwire.Stream(published(name, kind, overlap=10, reader_timeout=60)) as stream,
        attached(SUMMER, name, kind) as one,
        attached(SUMMER, name, kind) as other,
    ):
        sent = np.array(pass_batches(stream, range(50))).reshape(50, -1).astype(float)
        stream.stop()
        before = np.append(0, sent[:-1, -10:].sum(1))
        expected = np.stack([np.arange(50), sent.sum(1), sent.sum(1) + before], 1)
        for reader in (one, other):
            np.testing.assert_array_equal(np.loadtxt(reader.stdout), expected)
            assert reader.wait() == 0


def test_a_reader_cannot_change_what_others_see(name):
    with gpuwire.Stream(published(name)) as stream, gpuwire.Reader(name) as reader:
        send_batch(stream, 0)
        batch = reader.next(20)
        assert (
            not np.asarray(batch).flags.writeable and not np.asarray(batch.present).flags.writeable
        )


def test_a_killed_reader_frees_its_buffers(name):
    with gpuwire.Stream(published(name, reader_timeout=600)) as stream:
        for first in range(0, 60, 12):
            with attached(HOLDER, name):
                pass_batches(stream, range(first, first + 4))
            pass_batches(stream, range(first + 4, first + 12))
        assert stream.reorder().counters()["missing"] == 0


def test_a_stalled_reader_is_detached_and_named(name):
    with (
        gpuwire.Stream(published(name, reader_timeout=0.2)) as stream,
        attached(HOLDER, name) as holder,
    ):
        pass_batches(stream, range(40))
        assert "has detached this reader" in holder.stdout.read()
        assert any(f"process {holder.pid}" in each for each in stream.warnings)


def test_a_monitor_holds_nothing_up_and_knows_what_it_skipped(name):
    with (
        gpuwire.Stream(published(name, monitors=1, reader_timeout=600)) as stream,
        gpuwire.Reader(name, monitor=True) as monitor,
    ):
        with pytest.raises(gpuwire.Error, match="already has 1 monitors"):
            gpuwire.Reader(name, monitor=True)
        numbers, taken = iter(range(1000)), []
        for _ in range(2):
            while (batch := monitor.next(0.01)) is None:
                last = pass_batches(stream, [next(numbers)])
            taken.append((batch, batch.copy()))
            pass_batches(stream, [next(numbers) for _ in range(50)])
        assert last and all((batch.copy() == then).all() for batch, then in taken)
        assert monitor.skipped == taken[1][0].id - 1 >= 50


def test_a_killed_publisher_ends_its_readers_and_leaves_nothing(tmp_path, name):
    settings = write_config(tmp_path, radio_stage(), f"udp://127.0.0.1:{free_port()}")
    for _ in range(2):  # The name is free again at once.
        command = Command(tmp_path, "run", settings, "--publish", name, "--seconds", 60)
        reader = gpuwire.Reader(name, wait=20)
        command.process.kill()
        command.process.communicate()
        with pytest.raises(gpuwire.Error, match="has died"):
            list(reader)
    assert not [each for each in os.listdir("/dev/shm") if name in each]


@pytest.mark.skipif(os.geteuid() != 0, reason="becoming another user needs root")
def test_another_user_gets_nothing(name):
    program = f"""
import os, socket
os.setuid(65534)
with socket.socket(socket.AF_UNIX) as caller:
    caller.connect("\\0gpuwire-batches-0-{name}")
    caller.settimeout(20)
    assert caller.recv(1) == b""
"""
    with gpuwire.Stream(published(name)):
        assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_capture_waits_for_its_reader(tmp_path, name):
    capture, settings = (
        radio_capture(tmp_path, 300, lost={9}),
        write_config(tmp_path, radio_stage()),
    )
    (tmp_path / "reader").mkdir()
    publisher = Command(tmp_path, "run", settings, "--pcap", capture, "--publish", name)
    publisher.wait_for("running")
    time.sleep(0.2)
    read = Command(tmp_path / "reader", "read", name, output="read.npy").finish()
    assert publisher.finish().status == read.status == 0
    assert "batches=300" in read.text and "absent_slots=1 " in read.text
    np.testing.assert_array_equal(read.samples, gpuwire.read_capture(settings, capture)[0])
    assert read.meta["segments"][0]["time_ns"] == START_NS


def test_read_ends_on_ctrl_c_and_names_an_absent_stream(tmp_path, name):
    absent = Command(tmp_path, "read", name).finish()
    assert absent.status != 0 and "no stream of this user publishes" in absent.text
    with gpuwire.Stream(published(name)):
        command = Command(tmp_path, "read", name, "--monitor")
        command.wait_for("reading")
        command.process.send_signal(signal.SIGINT)
        assert command.finish().status == 0


@pytest.mark.parametrize("order", [["time", "thread"], ["thread", "time"]])
@pytest.mark.parametrize("overlap", [3, 700])
def test_overlap_joins_each_source_to_its_own_past(tmp_path, order, overlap):
    values = np.random.default_rng(4).integers(0, 256, (12, 3, 128), np.uint8)
    axes = [
        {"name": "time", "item": 0x1600, "per_batch": 2},
        {"name": "thread", "item": 0x4101, "values": [0, 1, 2]},
    ]
    method = {"heap_bytes": 128, "axes": axes}
    stage = {"method": {"spead": method}}
    with gpuwire.Sender(write_config(tmp_path, stage), to=tmp_path / "in.pcap") as sender:
        sender.send(values, index=0)
    stage["order"] = order
    by_thread = np.pad(values.transpose(1, 0, 2).reshape(3, -1), ((0, 0), (overlap, 0)))
    with gpuwire.Stream(
        write_config(tmp_path, stage | {"overlap": overlap}), pcap=tmp_path / "in.pcap"
    ) as stream:
        seen = [(each.overlapped.copy(), each.has_whole_overlap) for each in stream.reorder()]
    assert len(seen) == 6
    for number, (overlapped, is_whole) in enumerate(seen):
        np.testing.assert_array_equal(overlapped, by_thread[:, 256 * number :][:, : overlap + 256])
        assert is_whole == (256 * number >= overlap)


def test_a_trigger_saves_the_past_and_the_future(tmp_path):
    with live_radio(tmp_path, 30, history=1) as (stream, play):
        play(0, 20)
        stage = stream.reorder()
        saved = gpuwire.trigger(
            stage,
            tmp_path / "a.npy",
            start_ns=START_NS + 15 * BATCH_NS + 1,
            end_ns=START_NS + 24 * BATCH_NS,
        )
        recent = gpuwire.trigger(stage, tmp_path / "b.h5", last=0.3)
        play(20, 24)
        assert (saved.result(20), recent.result(20)) == (9, 3)
        with pytest.raises(gpuwire.Error, match="no batch of the stretch"):
            gpuwire.trigger(
                stage, tmp_path / "c.npy", start_ns=START_NS, end_ns=START_NS + 1
            ).result(20)
        by_command = Command(
            tmp_path, "read", stage.published_name, "--last", 0.5, output="d.npy"
        ).finish()
    by_batch = radio_samples(30).reshape(30, SLOTS, SAMPLES)
    for file, batches in (
        ("a.npy", slice(15, 24)),
        ("b.h5", slice(17, 20)),
        ("d.npy", slice(19, 24)),
    ):
        np.testing.assert_array_equal(
            gpuwire.read_samples(tmp_path / file)[0], by_batch[batches].reshape(-1, SAMPLES)
        )
    assert by_command.status == 0 and not (tmp_path / "c.npy").exists()


def test_async_for_lets_other_tasks_run(name):
    async def take(source):
        return [batch.id async for batch in source]

    async def main(stream):
        takers = asyncio.gather(take(stream.reorder()), take(gpuwire.Reader(name)))
        for number in range(20):
            await asyncio.sleep(0.002)
            send_batch(stream, number)
        await asyncio.to_thread(stream.stop)
        return await takers

    with gpuwire.Stream(published(name)) as stream:
        assert asyncio.run(main(stream)) == [list(range(20))] * 2


def test_prometheus_client_collects_the_counters():
    prometheus = pytest.importorskip("prometheus_client")
    registry = prometheus.CollectorRegistry()
    with gpuwire.Stream(config()) as stream:
        registry.register(gpuwire.PrometheusCollector(stream))
        pass_batches(stream, range(3))
        stream.stop()
        labels = {"interface": "port", "queue": "0", "stage": "samples"}
        assert registry.get_sample_value("gpuwire_reorder_placed_total", labels) == 12
        assert b"# TYPE gpuwire_rx_packets_total counter" in prometheus.generate_latest(registry)
    assert prometheus.generate_latest(registry) == b""
