"""What gpuwire sends, programs that we did not write must read, and so must the same config."""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from running import (
    CAPTURES,
    EXAMPLES,
    STAGE,
    Command,
    free_port,
    needs_captures,
    needs_program,
    read_payloads,
    run_capture,
    write_config,
    write_payloads,
)

import gpuwire

START_NS = 1_800_000_000 * 10**9


def integers(shape, dtype, bits=None):
    limits = np.iinfo(dtype)
    highest = limits.max if bits is None else 2**bits - 1
    return np.random.default_rng(1).integers(limits.min, highest, shape, dtype, endpoint=True)


def capture_of(folder, stage, array, **options):
    path = folder / "sent.pcap"
    with gpuwire.Sender(write_config(folder, stage), to=path, start_ns=START_NS) as sender:
        sender.send(array, **options)
    return path


def send(folder, *arguments):
    return Command(folder, "send", *arguments).finish()


def dissect(capture, protocol, fields, *options):
    command = [
        "tshark",
        "-r",
        capture,
        "-d",
        f"udp.port==5000,{protocol}",
        *options,
        "-T",
        "fields",
    ]
    command += [word for field in ["_ws.malformed", *fields] for word in ("-e", field)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    rows = [line.split("\t") for line in lines]
    assert rows and not any(row[0] for row in rows)
    return [row[1:] for row in rows]


@pytest.mark.parametrize("wire", ["int8", "int16", "int12", "fp32"])
def test_spead2_reads_heaps_by_their_descriptors(tmp_path, wire):
    spead2 = pytest.importorskip("spead2")
    recv = pytest.importorskip("spead2.recv")
    values = integers((3, 2, 6000, 2), np.int8)
    bits = int(wire.lstrip("intfp"))
    axes = [
        {"name": "timestamp", "item": 0x1600, "step": 4096, "per_batch": 3},
        {"name": "feng_id", "item": 0x4101, "values": [5, 9]},
    ]
    stage = {"method": {"spead": {"heap_bytes": 1500 * bits, "axes": axes}}}
    stage["data_types"] = {"input_type": wire, "output_type": "fp32", "complex": True}
    stream = recv.Stream(spead2.ThreadPool())
    stream.add_buffer_reader(b"".join(read_payloads(capture_of(tmp_path, stage, values, index=30))))
    items, seen = spead2.ItemGroup(), []
    for heap in stream:
        if "samples" in items.update(heap):
            seen.append([items[name].value for name in ("timestamp", "feng_id", "samples")])
    assert [(time, antenna) for time, antenna, _ in seen] == [
        (4096 * step, antenna) for step in (30, 31, 32) for antenna in (5, 9)
    ]
    expected = values @ [1, 1j] if wire == "fp32" else values
    np.testing.assert_array_equal(np.reshape([each[2] for each in seen], expected.shape), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("bits", "error"), [(1, 1), (2, 1.2), (4, 0.17), (8, 0.015)])
def test_baseband_reads_vdif(tmp_path, bits, error):
    vdif = pytest.importorskip("baseband.vdif")
    units = pytest.importorskip("astropy.units")
    values = np.random.default_rng(2).uniform(-2, 2, (20, 2, 640, 4)).astype(np.float32)
    stage = {"method": {"vdif": {"frames_per_second": 10, "threads": [0, 1]}}}
    stage |= {"data_types": {"output_type": "fp32"}, "send": {"type": f"uint{bits}", "channels": 4}}
    stage["send"]["id"] = 0x4142
    path = tmp_path / "sent.vdif"
    path.write_bytes(b"".join(read_payloads(capture_of(tmp_path, stage, values))))
    with vdif.open(str(path), "rs", sample_rate=6400 * units.Hz) as file:
        assert (file.start_time.unix, file.header0.station) == (START_NS / 1e9, "AB")
        read = file.read()
    assert np.abs(read - values.transpose(0, 2, 1, 3).reshape(read.shape)).max() <= error


@needs_program("tshark")
def test_tshark_reads_vita49(tmp_path):
    values = integers((20, 100, 2), np.int16)
    stage = {"method": {"vita49": {"sample_rate": 1000}}, "send": {"id": 7, "frequency": 1e9}}
    stage["data_types"] = {"input_type": "int16", "output_type": "fp32", "complex": True}
    fields = ["vrt.type", "vrt.sid", "vrt.seq", "vrt.ts_int", "vrt.ts_frac_picosecond", "vrt.data"]
    rows = dissect(capture_of(tmp_path, stage, values), "vrt", [*fields, "vrt.len"])
    assert (rows[0][0], rows[0][-1]) == ("4", "27")  # DIFI's context packet.
    for n, row in enumerate(row for row in rows if row[0] == "1"):
        assert [int(cell, 0) for cell in row[1:5]] == [
            7,
            n % 16,
            1800000000 + n // 10,
            n % 10 * 10**11,
        ]
        assert row[5] == values[n].astype(">i2").tobytes().hex()
    assert n == 19


@needs_program("tshark")
def test_tshark_reads_rtp(tmp_path):
    values = integers((5, 48, 2), np.int16)
    stage = {"method": "rtp", "data_types": {"input_type": "int16", "output_type": "int16"}}
    stage["send"] = {"id": 9, "channels": 2, "payload_type": 97}
    fields = ["rtp.p_type", "rtp.seq", "rtp.timestamp", "rtp.ssrc", "rtp.payload"]
    assert dissect(capture_of(tmp_path, stage, values), "rtp", fields) == [
        ["97", str(n), str(48 * n), "0x00000009", row.astype(">i2").tobytes().hex()]
        for n, row in enumerate(values)
    ]


@needs_program("tshark")
def test_tshark_reads_gige_vision(tmp_path):
    frames = integers((2, 30, 400), np.uint16)
    stage = {"method": {"gvsp": {"frame_bytes": 24000, "height": 30}}}
    stage["data_types"] = {"output_type": "uint16"}
    fields = ["gvsp.blockid16", "gvsp.format", "gvsp.sizex", "gvsp.sizey", "gvsp.payloaddata"]
    rows = dissect(capture_of(tmp_path, stage, frames), "gvsp", fields)
    assert [(row[0], int(row[1], 0)) for row in rows] == [
        (block, kind) for block in "12" for kind in (1, 3, 3, 3, 2)
    ]
    assert rows[0][2:4] == ["400", "30"]
    assert "".join(row[4] for row in rows) == frames.tobytes().hex()


@needs_program("tshark")
def test_tshark_reads_oran_over_ethernet(tmp_path):
    values = integers((15, 2, 10, 12, 2), np.int8).astype(np.float32) * 8
    stage = {"method": {"oran": {"eaxc_ids": [1, 2], "resource_blocks": 10}}}
    stage["data_types"] = {"input_type": "bfp9", "output_type": "fp32", "complex": True}
    config = {"interfaces": [{"address": "loopback", "rx": {"reorder_configs": [stage]}}]}
    with gpuwire.Sender(config, to=tmp_path / "sent.pcap") as sender:
        sender.send(values)
    names = ["ru_port_id", "slotId", "startSymbolId", "numPrbu", "exponent"]
    widths = [
        "-o",
        "oran_fh_cus.oran.iq_bitwidth_up:9",
        "-o",
        "oran_fh_cus.oran.ud_comp_up:COMP_BLOCK_FP",
    ]
    rows = dissect(
        tmp_path / "sent.pcap", "rtp", [f"oran_fh_cus.{name}" for name in names], *widths
    )
    assert [[int(cell, 0) for cell in row[:4]] for row in rows] == [
        [antenna, *divmod(symbol, 14), 10] for symbol in range(15) for antenna in (1, 2)
    ]
    assert rows[0][4] == ",".join(["2"] * 10)
    again, _ = gpuwire.read_capture(config, tmp_path / "sent.pcap")
    np.testing.assert_array_equal(again[:15], values @ [1, 1j])


def play_with_ffmpeg(folder, stage, array, *output):
    config = write_config(folder, stage, f"udp://127.0.0.1:{free_port()}")
    assert send(folder, config, "--sdp", folder / "stream.sdp").status == 0
    np.save(folder / "in.npy", array)
    command = ["ffmpeg", "-nostdin", "-loglevel", "error", "-protocol_whitelist", "file,udp,rtp"]
    command += ["-localaddr", "127.0.0.1", "-i", folder / "stream.sdp", *output, "-"]
    # The SDP file serves as the sender's config too.
    sending = Command(folder, "send", folder / "stream.sdp", folder / "in.npy", "--loop", 2000)
    try:
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=60).stdout
    finally:
        sending.process.terminate()
        assert sending.finish().status == 0


@needs_program("ffmpeg")
@pytest.mark.parametrize("bits", [8, 10])
def test_ffmpeg_plays_video_from_our_sdp(tmp_path, bits):
    frame = integers((36, 1600), np.uint8) if bits == 8 else integers((36, 1600), np.uint16, 10)
    method = {"width": 800, "height": 36, "line_bytes": 200 * bits, "frame_rate": 50}
    types = {"input_type": f"uint{bits}", "output_type": frame.dtype.name}
    layout = "uyvy422" if bits == 8 else "yuv422p10le"
    output = ["-frames:v", "4", "-pix_fmt", layout, "-f", "rawvideo"]
    raw = play_with_ffmpeg(
        tmp_path, {"method": {"rfc4175": method}, "data_types": types}, frame, *output
    )
    planes = [frame] if bits == 8 else [frame[:, 1::2], frame[:, ::4], frame[:, 2::4]]
    assert raw.endswith(b"".join(plane.tobytes() for plane in planes))


@needs_program("ffmpeg")
def test_ffmpeg_plays_audio_from_our_sdp(tmp_path):
    samples = integers((10, 48, 2), np.int16).astype(np.int32) * 256
    stage = {"method": "rtp", "data_types": {"input_type": "int24", "output_type": "int32"}}
    stage["send"] = {"sample_rate": 48000, "channels": 2}
    raw = play_with_ffmpeg(tmp_path, stage, samples, "-t", "0.1", "-f", "s32le")
    assert (samples * 256).tobytes() * 3 in raw


@needs_captures
@pytest.mark.parametrize("output", ["first.npy", "first.sigmf-data", "first.raw"])
def test_a_radios_capture_comes_back_with_its_times(tmp_path, output):
    stage = {"method": "vita49", "data_types": {"output_type": "fp32"}}
    config = write_config(tmp_path, stage, "udp://127.0.0.1:50000")
    capture = next(CAPTURES.glob("Example1*.pcapng"))
    assert (
        Command(tmp_path, "inspect", capture, "--emit-config", config, "--force").finish().status
        == 0
    )
    first = run_capture(config, capture, output=output)
    assert send(tmp_path, config, first.output, "--to", tmp_path / "sent.pcap").status == 0
    again = run_capture(config, tmp_path / "sent.pcap", output="again" + first.output.suffix)
    assert again.output.read_bytes() == first.output.read_bytes()
    for key in ("index", "time_ns", "sample_rate"):
        assert again.meta["segments"][0][key] == first.meta["segments"][0][key]


def test_gaps_short_slots_and_restarts_come_back(tmp_path):
    numbers = [*range(3, 100), *range(230, 300), *range(5, 80)]
    payloads = [
        struct.pack(">BBHII", 128, 96, n, 8 * n, 1 + (i > 166)) + bytes([n % 251] * 8)
        for i, n in enumerate(numbers)
    ]
    payloads[50] = payloads[50][:-3]
    config = write_config(tmp_path, {"method": "rtp", "packet_size": 8})
    first = run_capture(config, write_payloads(tmp_path / "in.pcap", payloads), output="first.npy")
    assert first.has(missing=130, short=1, resyncs=1), first.text
    assert send(tmp_path, config, first.output, "--to", tmp_path / "sent.pcap").status == 0
    again = run_capture(config, tmp_path / "sent.pcap", output="again.npy")
    for ending in ("", ".gaps.csv"):
        assert (tmp_path / f"again.npy{ending}").read_bytes() == (
            tmp_path / f"first.npy{ending}"
        ).read_bytes()
    assert again.has(placed=len(numbers))


@pytest.mark.parametrize("config", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_example_config_receives_what_it_sends(tmp_path, config):
    sizes = (
        [f"{STAGE}packet_size=1440"]
        if config.stem in ("difi", "chdr", "vdif", "lwa_drx", "ouster")
        else []
    )
    sizes += [f"{STAGE}send.type=uint2"] if config.stem == "vdif" else []
    with gpuwire.Sender(config, to=tmp_path / "sent.pcap", overrides=sizes) as sender:
        with pytest.raises(gpuwire.Error, match=r"array has shape \(7, 5, 3\)") as refusal:
            sender.send(np.zeros((7, 5, 3), np.uint8))
        shape = [
            int(each)
            for each in str(refusal.value).split("have shape (")[1].split(")")[0].split(",")
        ]
        pairs = [2] if "of complex" in str(refusal.value) else []
        sender.send(np.ones([2, *shape, *pairs], np.uint8))
    _, present = gpuwire.read_capture(config, tmp_path / "sent.pcap", overrides=sizes)
    assert present.all() and len(present) in (2, 2 * shape[0])


def test_a_file_of_another_shape_is_refused_before_anything_is_sent(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.setblocking(False)
        stage = {"method": {"vita49": {"stream_ids": [1, 2]}}, "packet_size": 100}
        config = write_config(tmp_path, stage, "udp://{}:{}".format(*receiver.getsockname()))
        for array, words in [
            (
                np.zeros((2, 64, 100), np.uint8),
                "(2, 64, 100) of uint8, and the batches of reorder 'samples' have shape "
                "(64, 2, 100)",
            ),
            (np.zeros((64, 2, 100), np.uint8, order="F"), "Fortran's order"),
            (np.zeros((64, 2, 100), ">i2"), "'>i2'"),
            (np.zeros((64, 2, 100)), "copies bytes"),
        ]:
            np.save(tmp_path / "in.npy", array)
            refused = send(tmp_path, config, tmp_path / "in.npy")
            assert refused.status == 1 and words in refused.text
        with pytest.raises(BlockingIOError):
            receiver.recv(1)


def test_another_programs_sigmf_gives_the_stream_its_rate_and_time(tmp_path):
    values = integers((30000, 2), np.int16)
    values.tofile(tmp_path / "in.sigmf-data")
    capture = {
        "core:sample_start": 0,
        "core:frequency": 1e8,
        "core:datetime": "2020-01-01T00:00:00Z",
    }
    meta = {"global": {"core:datatype": "ci16_le", "core:sample_rate": 2e6}, "captures": [capture]}
    (tmp_path / "in.sigmf-meta").write_text(json.dumps(meta))
    config = write_config(
        tmp_path, {"method": "vita49", "data_types": {"output_type": "int16", "complex": True}}
    )
    assert (
        send(tmp_path, config, tmp_path / "in.sigmf-meta", "--to", tmp_path / "sent.pcap").status
        == 0
    )
    again = run_capture(config, tmp_path / "sent.pcap")
    np.testing.assert_array_equal(again.samples.reshape(-1, 2)[:30000], values)
    described = {"time": "2020-01-01T00:00:00.000000000Z", "sample_rate": 2e6, "frequency": 1e8}
    assert described.items() <= again.meta["segments"][0].items()


def test_a_capture_that_gpuwire_did_not_make_is_not_replaced(tmp_path):
    np.save(tmp_path / "in.npy", np.zeros((4, 8), np.uint8))
    arguments = (
        write_config(tmp_path, {"method": "rtp"}),
        tmp_path / "in.npy",
        "--to",
        tmp_path / "a.pcap",
    )
    before = write_payloads(tmp_path / "a.pcap", [b"mine"]).read_bytes()
    assert send(tmp_path, *arguments).status != 0
    assert (tmp_path / "a.pcap").read_bytes() == before
    assert send(tmp_path, *arguments, "--force", "--loop", 3).result["results"][0]["packets"] == 12


def test_arrays_in_other_layouts_are_converted(tmp_path):
    values = integers((8, 6), np.int16)
    stage = {
        "method": {"rtp": {"packets_per_batch": 8}},
        "data_types": {"input_type": "int16", "output_type": "int16"},
    }
    for array in (np.asfortranarray(values), values.astype(">f8"), values.tolist()):
        (tmp_path / "sent.pcap").unlink(missing_ok=True)
        again, _ = gpuwire.read_capture(
            write_config(tmp_path, stage), capture_of(tmp_path, stage, array)
        )
        np.testing.assert_array_equal(again, values)


def test_ctrl_c_ends_a_send_that_waits(tmp_path):
    config = write_config(
        tmp_path, {"method": {"vdif": {"frames_per_second": 10}}}, f"udp://127.0.0.1:{free_port()}"
    )
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt), gpuwire.Sender(config) as sender:
        sender.send(np.zeros((100000, 8), np.uint8))
    assert sender.counters()["unsent"] > 0


def test_bench_tx_sends_a_protocols_stream(tmp_path):
    types = "{input_type: int8, output_type: fp32}"
    stage = f"{{method: {{vita49: {{stream_ids: [1, 2]}}}}, data_types: {types}}}"
    (tmp_path / "config.yaml").write_text(f"""
gpuwire:
  cfg:
    memory_regions: [{{name: out, kind: host, num_bufs: 1024, buf_size: 1100}}]
    interfaces:
    - {{name: port, address: loopback,
       tx: {{queues: [{{id: 0, memory_regions: [out], pacing_mbps: 100}}]}},
       rx: {{reorder_configs: [{stage}]}}}}
bench_tx: {{interface_name: port, payload_size: 1000, ip_src_addr: 192.0.2.1,
  ip_dst_addr: 192.0.2.2, eth_dst_addr: "02:00:00:00:00:02", udp_src_port: 1, udp_dst_port: 2}}
""")
    run = Command(tmp_path, "run", tmp_path / "config.yaml", "--seconds", 0.3).finish()
    assert run.has(missing=0, malformed=0, resyncs=0) and run.counters["placed"] > 100, run.text


def send_over_veth():
    """Must run inside a network namespace."""
    for words in [
        "link add near type veth peer name far",
        "link set near up",
        "link set far up",
        "address add 192.0.2.1/24 dev near",
    ]:
        subprocess.run(["ip", *words.split()], check=True)
    time.sleep(0.2)
    values = integers((64, 500), np.uint8)
    flow = {"id": 1, "match": {"udp_dst": 5000, "ipv4_dst": "239.1.1.1"}}
    stage = {
        "method": "rtp",
        "keep_header_bytes": 12,
        "send": {"interface": "near", "ttl": 9, "dscp": 46},
    }
    interface = {"address": "far", "rx": {"flows": [flow], "reorder_configs": [stage]}}
    config = {"engine": "af_packet", "interfaces": [interface]}
    with (
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sniffer,
        gpuwire.Stream(config) as stream,
    ):
        sniffer.bind(("far", 0x0800))
        settings = [f"{STAGE}send.id=1", f"{STAGE}send.burst_bytes=1"]  # veth would not cut trains.
        for index, to in [(0, ()), (64, "udp://239.1.1.1:5000")]:  # As frames, and from a socket.
            with gpuwire.Sender(config, to=to, rate=0.01, overrides=settings) as sender:
                sender.send(values, index=index)
            np.testing.assert_array_equal(stream.reorder().next(20), values)
        for _ in range(65):
            frame = sniffer.recv(2000)
            assert (frame[:6].hex(), frame[15] >> 2, frame[22]) == ("01005e010101", 46, 9)


@needs_program("ip")
def test_a_raw_interface_and_a_socket_send_multicast_with_its_keys():
    enter = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*enter, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make namespaces")
    subprocess.run([*enter, sys.executable, __file__], check=True, timeout=120)


if __name__ == "__main__":
    send_over_veth()
