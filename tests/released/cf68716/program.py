from pathlib import Path

import numpy as np

import gpuwire

FILES = Path(__file__).parent / "files"


def read_a_capture():
    samples, present = gpuwire.read_capture(
        FILES / "stream.yaml", FILES / "recording.pcap", "samples", overrides=["log_level=warn"]
    )
    assert (samples.shape, samples.dtype) == ((12, 16), np.float32)
    assert list(np.flatnonzero(~present)) == [5]
    assert samples.tobytes() == np.load(FILES / "samples.npy").tobytes()


def take_batches():
    with gpuwire.Stream(FILES / "stream.yaml", pcap=FILES / "recording.pcap") as stream:
        stage = stream.reorder()
        assert (stage.name, stage.backend, stream.engine("port")) == ("samples", "cpu", "capture")
        with stage.next(20.0) as batch:
            assert (batch.id, batch.follows_resync, batch.present_count) == (0, False, 4)
            assert (batch.shape, batch.nbytes, batch.memory) == ((4, 16), 256, "host")
            assert np.from_dlpack(batch)[3, 0] == batch.copy()[3, 0] == 1.5
            assert bytes(batch) == np.asarray(batch).tobytes()
        masks = [np.from_dlpack(batch.present).tolist() for batch in stage]
        assert masks == [[True, False, True, True], [True] * 4]
        assert stage.ended
        assert stage.counters()["missing"] == 1
        assert stream.substitutions == []
        assert isinstance(stream.warnings, list)
    assert stream.closed


def send_and_receive_bursts():
    interface = {"name": "port", "address": "loopback"}
    stream = gpuwire.Stream({"gpuwire": {"cfg": {"interfaces": [interface]}}}, portable=True)
    for name in "in", "out":
        stream.add_region({"name": name, "kind": "host", "num_bufs": 256, "buf_size": 128})
    tx = stream.add_tx_queue("port", {"name": "tx", "id": 0, "memory_regions": ["out"]})
    queue = {"name": "rx", "id": 0, "batch_size": 3, "memory_regions": ["in"]}
    rx = stream.add_rx_queue("port", queue)
    stream.add_rx_flow("port", {"name": "all", "id": 4, "action": {"type": "queue", "id": 0}})
    outgoing = tx.acquire(20.0)
    outgoing.extend(2, 60)
    np.from_dlpack(outgoing.data())[:] = 1
    outgoing.append(bytes(range(64)))
    assert (len(outgoing), outgoing.max_packet_size) == (3, 128)
    tx.send(outgoing)
    assert tx.flush(20.0)
    with stream.rx("port", 0).next(20.0) as burst:
        assert (len(burst), burst.nbytes, burst.segments, burst.flow_id(0)) == (3, 184, 1, 4)
        assert bytes(burst.packet(2)) == bytes(range(64))
        assert burst.timestamp_ns(0) > 0
    stream.remove_rx_flow("port", 4)
    stream.stop()
    assert rx.counters()["packets"] == tx.counters()["packets"] == 3
    stream.close()


def transfer():
    with gpuwire.TransferEngine("127.0.0.1", transport="tcp", channels=2) as engine:
        source = np.arange(1024, dtype=np.uint32)
        local, remote = engine.register(source), engine.allocate(4096, "host")
        session = engine.session(local, remote.descriptor)
        assert (session.transport, session.remote_nbytes) == ("tcp", 4096)
        request = session.request(max_pieces=2)
        request.write(np.array([4, 8]), [8, 4], 4, notification="swapped")
        request.wait()
        assert request.poll()
        assert engine.next_notification(20.0) == (remote.id, b"swapped")
        request.read(0, 4, 8)
        request.wait(20.0)
        assert list(source[:2]) == [2, 1]
        try:
            request.write(0, 4096, 1)
            raise AssertionError
        except gpuwire.TransferError as error:
            assert error.status == "out_of_range"
        remote.close()


def fail():
    try:
        gpuwire.Stream(FILES / "absent.yaml")
        raise AssertionError
    except gpuwire.Error as error:
        assert error.layer == "config"
        assert error.message
        assert error.advice


assert gpuwire.__version__
assert gpuwire.gpu_count() >= 0
read_a_capture()
take_batches()
send_and_receive_bursts()
transfer()
fail()
