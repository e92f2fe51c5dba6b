"""Streams from programs that we did not write must come out as those programs meant them."""

import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from running import (
    EXAMPLES,
    STAGE,
    cut,
    inspect,
    needs_program,
    run_capture,
    run_live,
    write_config,
    write_payloads,
)

import gpuwire

BACKENDS = [
    "cpu",
    pytest.param("gpu", marks=pytest.mark.skipif(not gpuwire.gpu_count(), reason="no GPU")),
]


def send_spead(port, voltages, repeats_pointers):
    """Each antenna has a socket of its own, and sends its descriptors now and then."""
    import spead2
    import spead2.send

    senders = []
    for antenna in range(4):
        settings = spead2.send.StreamConfig(max_packet_size=1472, rate=20e6)
        stream = spead2.send.UdpStream(spead2.ThreadPool(), [("127.0.0.1", port)], settings)
        stream.set_cnt_sequence(antenna + 1, 4)
        items = spead2.send.ItemGroup(flavour=spead2.Flavour(4, 64, 48, 0))
        for number, name in (0x1600, "timestamp"), (0x4101, "feng_id"), (0x4103, "frequency"):
            items.add_item(number, name, "", shape=(), format=[("u", 48)])
        items.add_item(0x4300, "feng_raw", "Voltages", shape=(256, 32, 2), dtype=np.int8)
        senders.append((stream, items))
    for step, antenna, band in np.ndindex(voltages.shape[:3]):
        stream, items = senders[antenna]
        if step % 5 == 0 and band == 0:
            stream.send_heap(items.get_heap(descriptors="all", data="none"))
        items["timestamp"].value = (1000 + step) * 4096
        items["feng_id"].value = antenna
        items["frequency"].value = band * 256
        items["feng_raw"].value = voltages[step, antenna, band]
        # Some heaps carry descriptors as well as data.
        heap = items.get_heap(descriptors="all" if step == 7 else "none", data="all")
        heap.repeat_pointers = repeats_pointers
        stream.send_heap(heap)
    for stream, items in senders:
        stream.send_heap(items.get_end())


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("repeats_pointers", [False, True])
def test_spead2_sends_antennas_and_bands(tmp_path, repeats_pointers, backend):
    pytest.importorskip("spead2")
    voltages = np.random.default_rng(1).integers(-128, 128, (12, 4, 2, 256, 32, 2), np.int8)
    run = run_live(
        tmp_path,
        EXAMPLES / "spead.yaml",
        lambda port: send_spead(port, voltages, repeats_pointers),
        f"{STAGE}reorder_type={backend}",
    )
    assert run.has(missing=0, late=0, malformed=0, outside=0, backend=backend), run.text
    assert run.counters["control"] >= 16
    expected = voltages.astype(np.float32).view(np.complex64).reshape(12, 4, 2, -1)
    np.testing.assert_array_equal(run.samples, expected, strict=True)

    found, again = inspect(tmp_path, tmp_path / "live.pcap")
    assert (found["method"], found["senders"], found["unsure"]) == ("spead", 4, [])
    np.testing.assert_array_equal(again.samples, voltages.reshape(12, 4, 2, -1), strict=True)
    assert "First heap" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("packet_bytes", [200, 1472])
@pytest.mark.parametrize("types", [{}, {"input_type": "int16"}])
@pytest.mark.parametrize("described", [{"format": [("i", 16)]}, {"dtype": "<i2"}, {"dtype": ">i2"}])
def test_spead2_describes_the_byte_order_of_samples_and_time(
    tmp_path, described, types, packet_bytes
):
    spead2 = pytest.importorskip("spead2")
    send = pytest.importorskip("spead2.send")
    samples = np.random.default_rng(2).integers(-30000, 30000, (8, 300), np.int16)
    items = send.ItemGroup(flavour=spead2.Flavour(4, 64, 48, 0))
    items.add_item(0x1600, "timestamp", "", shape=(), dtype="<u4")
    items.add_item(0x4300, "samples", "", shape=(300,), **described)
    payloads = []
    for step, row in enumerate(samples):
        items["timestamp"].value = 252 + step
        items["samples"].value = row
        payloads += send.PacketGenerator(items.get_heap(), step + 1, packet_bytes)
    capture = write_payloads(tmp_path / "in.pcap", payloads)
    method = {"spead": {"heap_bytes": 600, "axes": [{"item": 0x1600, "per_batch": 4}]}}
    stage = {"method": method, "data_types": {"output_type": "fp32", **types}}
    run = run_capture(write_config(tmp_path, stage), capture)
    assert run.has(missing=0, malformed=0, resyncs=0), run.text
    np.testing.assert_array_equal(run.samples, samples.astype(np.float32), strict=True)
    assert run.meta["segments"][0]["index"] == 252

    stage["data_types"] = {"input_type": "int16", "output_type": "fp32"}
    stage["data_types"]["endianness"] = "network" if described.get("dtype") == "<i2" else "host"
    refused = run_capture(write_config(tmp_path, stage), capture, output="refused.npy")
    assert refused.status == 1
    assert "Correct endianness" in refused.text


def ffmpeg(*arguments):
    command = ["ffmpeg", "-nostdin", "-loglevel", "error", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=60).stdout


def send_rtp(port, *arguments):
    # RTCP would otherwise go to the next port, which is not this test's.
    ffmpeg("-re", *arguments, "-f", "rtp", f"rtp://127.0.0.1:{port}?rtcpport={port}")


@needs_program("ffmpeg")
@pytest.mark.parametrize("bits", [8, 10])
def test_ffmpeg_sends_rfc4175(tmp_path, bits):
    source = ("-f", "lavfi", "-i", "testsrc2=size=320x90:rate=30000/1001", "-frames:v", 6)
    layout = "yuv422p10le" if bits == 10 else "uyvy422"
    raw = ffmpeg(*source, "-pix_fmt", layout, "-f", "rawvideo", "-")
    if bits == 10:
        luma, blue, red = np.split(np.frombuffer(raw, "<u2").reshape(6, -1), [28800, 43200], 1)
        expected = np.stack([blue, luma[:, ::2], red, luma[:, 1::2]], -1).reshape(6, 90, 640)
    else:
        expected = np.frombuffer(raw, np.uint8).reshape(6, 90, 640)
    codec = "bitpacked" if bits == 10 else "rawvideo"
    run = run_live(
        tmp_path,
        EXAMPLES / "st2110.yaml",
        lambda port: send_rtp(port, *source, "-pix_fmt", layout, "-c:v", codec),
        f"{STAGE}method.rfc4175={{width: 320, height: 90, line_bytes: {80 * bits}}}",
        f"{STAGE}data_types.input_type=uint{bits}",
    )
    assert run.has(missing=0, malformed=0, batches=6), run.text
    np.testing.assert_array_equal(run.samples, expected)

    found, again = inspect(tmp_path, tmp_path / "live.pcap")
    assert (found["method"], found["unsure"]) == ("rfc4175", [])
    assert "frame_rate: 30000/1001" in (tmp_path / "inspected.yaml").read_text()
    np.testing.assert_array_equal(again.samples, expected)
    assert "First frame" in (tmp_path / "page.html").read_text()


@needs_program("ffmpeg")
@pytest.mark.parametrize("bits", [16, 24])
def test_ffmpeg_sends_rtp_audio(tmp_path, bits):
    noise = "anoisesrc=sample_rate=44100:nb_samples=147:duration=0.4:seed=1"
    source = ("-f", "lavfi", "-i", noise, "-c:a", f"pcm_s{bits}be")
    raw = cut(ffmpeg(*source, "-f", f"s{bits}be", "-"), bits // 8)
    expected = [int.from_bytes(sample, "big", signed=True) for sample in raw]
    stage = {
        "method": {"rtp": {"packets_per_batch": 1}},
        "data_types": {"input_type": f"int{bits}", "output_type": "int32"},
    }
    run = run_live(tmp_path, write_config(tmp_path, stage), lambda port: send_rtp(port, *source))
    assert run.has(missing=0, placed=120, short=0), run.text
    np.testing.assert_array_equal(run.samples.ravel(), expected)

    found, again = inspect(tmp_path, tmp_path / "live.pcap")
    assert found["method"] == "rtp"
    assert again.samples.dtype == (np.int16 if bits == 16 else np.uint8)


def write_camera_registers(control, registers):
    for request, (address, value) in enumerate(registers, 1):
        packet = struct.pack(">BBHHHII", 0x42, 1, 0x82, 8, request, address, value)
        for _ in range(100):  # The camera may still be starting.
            control.sendto(packet, ("127.0.0.1", 3956))
            try:
                if control.recv(64)[6:8] == packet[6:8]:
                    break
            except TimeoutError:
                pass
        else:
            raise TimeoutError("the camera does not answer")


def film_with_fake_camera(folder):
    """Must run inside a network namespace, since the camera broadcasts."""
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == []

    def send(port):
        take_control, acquire = (0xA00, 2), 0x124
        to_receiver = [(0xD18, 0x7F000001), (0xD00, port), (0xD04, 1500)]
        with socket.socket(type=socket.SOCK_DGRAM) as control:
            control.settimeout(0.1)
            size = [(0x100, 200), (0x104, 120)]
            write_camera_registers(control, [take_control, *size, *to_receiver, (acquire, 1)])
            time.sleep(1)
            write_camera_registers(control, [(acquire, 0)])
            time.sleep(0.2)

    with subprocess.Popen(["timeout", "60", "arv-fake-gv-camera-0.8", "-i", "127.0.0.1"]) as camera:
        try:
            size = f"{STAGE}method.gvsp={{frame_bytes: 24000, height: 120}}"
            run = run_live(folder, EXAMPLES / "gige_vision.yaml", send, size)
        finally:
            camera.terminate()
    assert run.has(missing=0, malformed=0, short=0), run.text
    # The camera draws a diagonal ramp that moves on by one with each frame's id.
    frames = run.samples
    first = run.meta["segments"][0]["index"]
    number, y, x = np.indices(frames.shape)
    assert len(frames) >= 3
    np.testing.assert_array_equal(frames, (first + number + y + x) % 255)

    found, again = inspect(folder, folder / "live.pcap")
    assert (found["method"], found["unsure"]) == ("gvsp", [])
    np.testing.assert_array_equal(again.samples, frames, strict=True)


@needs_program("arv-fake-gv-camera-0.8")
def test_aravis_sends_gige_vision(tmp_path):
    enter = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*enter, "true"], capture_output=True).returncode != 0:
        pytest.skip("a network namespace needs CAP_SYS_ADMIN and ip")
    subprocess.run([*enter, sys.executable, __file__, tmp_path], check=True, timeout=120)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["VDIF", "VLBI_VDIF", "MWA_VDIF", "AROCHIME_VDIF", "BPS1_VDIF"])
def test_vdif_files_give_the_values_of_baseband(tmp_path, name):
    baseband = pytest.importorskip("baseband.vdif")
    path = Path(getattr(pytest.importorskip("baseband.data"), f"SAMPLE_{name}"))
    frames = []
    with baseband.open(str(path), "rb") as file:
        while file.tell() < path.stat().st_size:
            frames.append(file.read_frame(verify=False))
    threads = sorted({frame.header["thread_id"] for frame in frames})
    method = {"frames_per_second": 400000, "frames_per_batch": 1, "threads": threads}
    stage = {"method": {"vdif": method}, "data_types": {"output_type": "fp32"}}
    payloads = cut(path.read_bytes(), frames[0].header.frame_nbytes)
    capture = write_payloads(tmp_path / "in.pcap", payloads)
    if name == "VLBI_VDIF":
        # Half of its threads have their clocks four months wrong, which must not pass unnoticed.
        run = run_capture(write_config(tmp_path, stage), capture)
        assert run.counters["late"] + run.counters["resyncs"] > 0
        assert "warning" in run.text
        return
    run = run_capture(write_config(tmp_path, stage), capture)
    assert run.has(placed=len(frames), missing=0), run.text
    for frame in frames:
        row = frame.header["frame_nr"] - frames[0].header["frame_nr"]
        ours = run.samples[row, threads.index(frame.header["thread_id"])]
        np.testing.assert_allclose(ours.ravel(), frame.data.ravel(), rtol=2e-7)


@pytest.mark.filterwarnings("ignore")
def test_inspect_reads_the_rate_and_the_time_of_baseband_sample(tmp_path):
    path = Path(pytest.importorskip("baseband.data").SAMPLE_VDIF)
    capture = write_payloads(tmp_path / "in.pcap", cut(path.read_bytes(), 5032))
    found, run = inspect(tmp_path, capture)
    assert (found["method"], found["unsure"]) == ("vdif", [])
    assert "frames_per_second: 1600" in (tmp_path / "inspected.yaml").read_text()
    assert run.meta["segments"][0]["time"] == "2014-06-16T05:56:07.000000000Z"


@pytest.mark.filterwarnings("ignore")
def test_mark5b_file_gives_the_values_of_baseband(tmp_path):
    baseband = pytest.importorskip("baseband.mark5b")
    path = Path(pytest.importorskip("baseband.data").SAMPLE_MARK5B)
    with baseband.open(str(path), "rb", kday=56000, nchan=8) as file:
        expected = [file.read_frame().data.ravel() for _ in range(4)]
    capture = write_payloads(tmp_path / "in.pcap", cut(path.read_bytes(), 10016), port=46227)
    epoch = f"{STAGE}method.axes.0.epoch=2012-03-14T00:00:00Z"  # MJD 56000.
    run = run_capture(EXAMPLES / "mark5b.yaml", capture, epoch)
    np.testing.assert_array_equal(run.samples, expected)
    assert run.meta["segments"][0]["time"] == "2014-06-13T05:30:01.000000000Z"


if __name__ == "__main__":
    film_with_fake_camera(Path(sys.argv[1]))
