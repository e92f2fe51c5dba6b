import gc
import hashlib
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from support import (
    SAMPLES,
    SLOTS,
    config,
    frame_of,
    samples_of,
    script,
    send,
    send_batch,
    write_capture,
)

import gpuwire

CAPTURES = Path(os.environ.get("GPUWIRE_SHARED", "../shared")) / "captures"


@pytest.fixture
def stream():
    with gpuwire.Stream(config()) as opened:
        yield opened


@pytest.mark.parametrize(
    ("output", "dtype"),
    [(None, "uint8"), ("fp16", "float16"), ("fp32", "float32"), ("fp64", "float64")],
)
def test_a_batch_reaches_numpy_without_a_copy(output, dtype):
    with gpuwire.Stream(config(output=output)) as stream:
        expected = send_batch(stream, 0)
        batch = stream.reorder().next(10)
        array = np.from_dlpack(batch)
        assert (batch.id, batch.shape, batch.dtype) == (0, (SLOTS, SAMPLES), dtype)
        assert array.dtype == dtype
        np.testing.assert_array_equal(array, expected.astype(dtype))
        assert np.shares_memory(array, np.asarray(batch))
        assert not np.shares_memory(array, batch.copy())
        assert np.from_dlpack(batch.present).tolist() == [True] * SLOTS


def test_bfloat16_is_refused_by_numpy_and_copied_as_bits():
    with gpuwire.Stream(config(output="bf16")) as stream:
        expected = send_batch(stream, 0)
        batch = stream.reorder().next(10)
        with pytest.raises(TypeError, match="no bfloat16"):
            np.asarray(batch)
        np.testing.assert_array_equal((batch.copy().astype(np.uint32) << 16).view("f4"), expected)


def test_a_tensor_keeps_its_buffer_from_reuse_and_outlives_the_stream(stream):
    stage = stream.reorder()
    expected = send_batch(stream, 0)
    with stage.next(10) as batch:
        kept = np.from_dlpack(batch)[1:]
    for index in range(1, 30):
        later = send_batch(stream, index)
        with stage.next(10) as batch:
            np.testing.assert_array_equal(batch, later)
    stream.close()
    del stage, batch
    gc.collect()
    np.testing.assert_array_equal(kept, expected[1:])


def test_hoarding_batches_is_explained(tmp_path, caplog):
    capture = write_capture(tmp_path / "a.pcap", map(frame_of, range(20 * SLOTS)))
    with gpuwire.Stream(config(), pcap=capture) as stream:
        stage = stream.reorder()
        kept = []
        while (batch := stage.next(1.5)) is not None:
            kept.append(np.from_dlpack(batch))
        assert "no free buffer" in caplog.text
        held = len(kept)
        kept.clear()
        assert held + sum(1 for _ in stage) == 20


def test_read_capture_orders_rows_and_leaves_gaps_as_zeros(tmp_path):
    numbers = [1, 0, 3, 2, 4, 6, 7, *range(12, 16)]
    strangers = [frame_of(0, port=6000)] * 2000
    capture = write_capture(tmp_path / "é.pcap", strangers + [frame_of(n) for n in numbers])
    samples, present = gpuwire.read_capture(config(), capture)
    assert np.flatnonzero(present).tolist() == sorted(numbers)
    np.testing.assert_array_equal(samples, [samples_of(n) * (n in numbers) for n in range(16)])


def test_read_capture_says_when_nothing_matches(tmp_path, caplog):
    capture = write_capture(tmp_path / "a.pcap", [frame_of(0, port=6000)])
    with pytest.raises(gpuwire.Error, match="no batch"):
        gpuwire.read_capture(config(), capture)
    assert "127.0.0.1:6000" in caplog.text


def test_a_file_that_is_no_capture_is_named(tmp_path):
    (tmp_path / "a.pcap").write_text("not a capture")
    with pytest.raises(gpuwire.Error, match=r"a\.pcap") as raised:
        gpuwire.read_capture(config(), tmp_path / "a.pcap")
    assert raised.value.layer == "input"


@pytest.mark.skipif(not CAPTURES.exists(), reason="the public captures are absent")
@pytest.mark.filterwarnings("ignore:.*silent")  # A 4-bit count, in a capture with pauses.
def test_public_captures_give_their_digests():
    expected = json.loads((CAPTURES / "expected.json").read_text())
    assert expected
    for name, facts in expected.items():
        samples, present = gpuwire.read_capture(CAPTURES / facts["config"], CAPTURES / name)
        assert hashlib.sha256(samples).hexdigest() == facts["output_sha256"]
        assert present.sum() == facts["placed"]


def test_bursts_carry_what_feeds_no_stage(stream):
    frames = [frame_of(n, port=6000) for n in range(4)]
    queue = stream.tx("port", 0)
    out = queue.acquire()
    out.extend(len(frames), len(frames[0]))
    np.from_dlpack(out.data())[:, : len(frames[0])] = [list(frame) for frame in frames]
    queue.send(out)
    assert queue.flush(10)
    with stream.rx().next(10) as burst:
        assert [bytes(burst.packet(i)) for i in range(len(burst))] == frames
        assert bytes(burst.payload(-1)) == frames[-1][42:]
        assert burst.flow_id(0) is None
        with pytest.raises(IndexError):
            burst.packet(4)
    assert stream.rx().counters()["packets"] == queue.counters()["packets"] == 4
    with pytest.raises(ValueError, match="released"):
        len(burst)
    with pytest.raises(ValueError, match="has been sent"):
        queue.send(out)


def test_a_burst_refuses_what_does_not_fit(stream):
    burst = stream.tx().acquire()
    with pytest.raises(ValueError, match="longer than"):
        burst.append(bytes(257))
    with pytest.raises(ValueError, match="room for 4"):
        burst.extend(5, 64)
    with pytest.raises(TypeError, match="expected an array"):
        burst.append("text")
    assert len(burst) == 0


def test_queues_and_flows_come_and_go(stream):
    stream.add_region({"name": "more", "kind": "host", "num_bufs": 16, "buf_size": 256})
    queue = stream.add_rx_queue("port", {"id": 1, "batch_size": 1, "memory_regions": "more"})
    flow = {"id": 7, "match": {"udp_dst": 7000}, "action": {"type": "queue", "id": 1}}
    stream.add_rx_flow("port", flow)
    send(stream, [frame_of(0, port=7000)])
    assert queue.next(10).flow_id(0) == 7
    stream.remove_rx_flow("port", 7)
    stream.remove_rx_queue("port", 1)
    assert list(queue) == []
    with pytest.raises(gpuwire.Error, match="Did you mean 'match'"):
        stream.add_rx_flow("port", {"id": 8, "macth": {}, "action": flow["action"]})


def test_a_config_is_a_dict_at_any_level_or_a_path(tmp_path):
    whole = {"gpuwire": {"cfg": config()}}
    (tmp_path / "a.yaml").write_text(json.dumps(whole))
    for form in whole, whole["gpuwire"], config(), tmp_path / "a.yaml", str(tmp_path / "a.yaml"):
        renamed = ["interfaces.rx.reorder_configs.name=other"]
        with gpuwire.Stream(form, overrides=renamed) as stream:
            assert stream.reorder().name == "other"


def test_wrong_configs_name_the_key():
    wrong = config()
    wrong["memory_regions"][1]["num_bufs"] = -1
    with pytest.raises(gpuwire.Error) as raised:
        gpuwire.Stream(wrong)
    assert raised.value.layer == "config"
    assert raised.value.message.startswith("memory_regions[1].num_bufs: ")
    with pytest.raises(TypeError, match="'loopback' is a set"):
        gpuwire.Stream({"loopback": {1}})
    with pytest.raises(TypeError, match="path or a dict"):
        gpuwire.Stream(3)
    wrong["again"] = wrong
    with pytest.raises(ValueError, match="nested too deeply"):
        gpuwire.Stream(wrong)


def test_everything_on_a_closed_stream_raises(stream):
    stage, rx, tx = stream.reorder(), stream.rx(), stream.tx()
    burst = tx.acquire()
    stream.close()
    stream.close()
    assert stream.closed
    calls = [stage.next, stage.counters, rx.next, rx.counters, tx.acquire, tx.flush, tx.counters]
    for call in [*calls, stream.reorder, stream.rx, stream.stop, lambda: tx.send(burst)]:
        with pytest.raises(ValueError, match="stream is closed"):
            call()


def test_wrong_arguments_raise(stream):
    stage = stream.reorder()
    for timeout in -1, float("nan"):
        with pytest.raises(ValueError, match="timeout"):
            stage.next(timeout)
    for cuda_stream in "default", 17, 1.5:
        with pytest.raises(TypeError, match="CUDA stream"):
            stage.next(0, stream=cuda_stream)
    with pytest.raises(gpuwire.Error, match="samples"):
        stream.reorder("sample")
    for kind in gpuwire.Batch, gpuwire.Array, gpuwire.Request, gpuwire.Reorder:
        with pytest.raises(TypeError):
            kind()


def test_a_wait_lets_other_threads_run_and_ends_on_close(stream):
    stage = stream.reorder()
    ids = []
    first = threading.Event()

    def consume():
        try:
            for batch in stage:
                ids.append(batch.id)
                first.set()
        except ValueError:
            pass

    thread = threading.Thread(target=consume)
    thread.start()
    send_batch(stream, 0)
    assert first.wait(10)
    stream.close()
    thread.join(10)
    assert not thread.is_alive()
    assert ids == [0]


@pytest.mark.parametrize(
    "wait",
    [
        "stream.reorder().next()",
        "next(stream.rx())",
        "[stream.tx().acquire() for _ in range(1000)]",
        "gpuwire.TransferEngine().next_notification()",
    ],
)
def test_ctrl_c_ends_a_wait(wait):
    outcome = script(f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stream = gpuwire.Stream(config())
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert (outcome.returncode, outcome.stdout) == (0, "interrupted\n"), outcome.stderr


def test_the_interpreter_can_exit_while_a_daemon_waits():
    outcome = script("""
        import threading, time
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.2)
        slow = Slow()
        stream = gpuwire.Stream(config())
        send_batch(stream, 0)
        kept = np.from_dlpack(stream.reorder().next(10))
        threading.Thread(target=stream.reorder().next, daemon=True).start()
        time.sleep(0.1)
    """)
    assert (outcome.returncode, outcome.stderr) == (0, "")
