"""The example configs, on real captures where there are any; and what the output files tell."""

import csv
import json
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from running import (
    CAPTURES,
    EXAMPLES,
    PROGRAMS,
    STAGE,
    cut,
    inspect,
    needs_captures,
    needs_program,
    read_payloads,
    run_capture,
    write_config,
    write_for,
    write_frames,
    write_payloads,
)
from support import needs_gpu

import gpuwire

DIFI = CAPTURES / "Example1_1Msps_8bits.pcapng"
random = np.random.default_rng(1)


def as_complex(pairs):
    return np.asarray(pairs, np.float32).view(np.complex64)


def difi_packets(path=DIFI):
    return [payload for payload in read_payloads(path) if payload[0] >> 4 == 1]


def difi_samples(packets):
    return as_complex([np.frombuffer(packet[28:], np.int8) for packet in packets])


def between_first_and_last(samples):
    """Without the unused ends of the first and the last batch."""
    rows = np.flatnonzero(samples.reshape(len(samples), -1).any(1))
    return samples[rows[0] : rows[-1] + 1]


@needs_captures
@pytest.mark.parametrize("lost", [0, 8, 16, 20, 48])
@pytest.mark.parametrize(
    "method",
    [
        "vita49",
        "{vita49: {sample_rate: 1e6, packets_per_batch: 4}}",
        "{axes: [{fields: [{bit_offset: 128, bit_width: 32, times: 1000000000000},"
        " {bit_offset: 160, bit_width: 64}], step: 720000000, per_batch: 4}]}",
    ],
)
def test_packets_cut_from_difi_leave_a_gap_of_their_length(tmp_path, method, lost):
    packets = difi_packets()
    capture = write_for(
        EXAMPLES / "difi.yaml", tmp_path / "in.pcap", packets[:40] + packets[40 + lost :]
    )
    offsets = [f"{STAGE}offset_base=udp_payload", f"{STAGE}payload_byte_offset=28"]
    run = run_capture(EXAMPLES / "difi.yaml", capture, f"{STAGE}method={method}", *offsets)
    assert run.has(missing=lost, placed=100 - lost), run.text
    expected = difi_samples(packets)
    expected[40 : 40 + lost] = 0
    np.testing.assert_array_equal(between_first_and_last(run.samples), expected, strict=True)


@needs_captures
@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("path", "period_ps"), [(DIFI, 720e6), (CAPTURES / "Example3_500Msps_8bits.pcapng", 8.944e6)]
)
def test_difi_batches_tell_their_shape_time_and_headers(path, period_ps, backend):
    packets = {packet[:28]: packet for packet in difi_packets(path)}
    overrides = [f"{STAGE}keep_header_bytes=28", f"{STAGE}reorder_type={backend}"]
    with gpuwire.Stream(EXAMPLES / "difi.yaml", pcap=path, overrides=overrides) as stream:
        for batch in stream.reorder():
            with batch:
                samples = batch.copy()
                assert (samples.dtype, len(samples)) == (np.complex64, 64)
                assert batch.index == batch.id * 64
                for slot in np.flatnonzero(batch.present.copy()):
                    packet = packets.pop(bytes(batch.headers[slot]))
                    np.testing.assert_array_equal(samples[slot], difi_samples([packet])[0])
                    seconds, picoseconds = struct.unpack_from(">IQ", packet, 16)
                    offset_ps = (seconds * 10**9 - batch.time_ns) * 1000 + picoseconds
                    assert offset_ps / period_ps == pytest.approx(slot, abs=0.1)
    assert not packets


@needs_captures
def test_sigmf_validates_the_output(tmp_path):
    sigmf = pytest.importorskip("sigmf")
    packets = difi_packets()
    capture = write_for(EXAMPLES / "difi.yaml", tmp_path / "in.pcap", packets)
    method = f"{STAGE}method={{vita49: {{sample_rate: 1e6, packets_per_batch: 1}}}}"
    run = run_capture(EXAMPLES / "difi.yaml", capture, method, output="iq.sigmf-data")
    recording = sigmf.sigmffile.fromfile(str(run.output.with_suffix(".sigmf-meta")))
    recording.validate()
    assert recording.get_global_field("core:sample_rate") == 1e6
    np.testing.assert_array_equal(recording.read_samples(), difi_samples(packets).ravel())
    seconds = struct.unpack_from(">I", packets[0], 16)[0]
    assert recording.get_captures()[0]["core:datetime"].startswith(str(np.datetime64(seconds, "s")))


@needs_captures
def test_lwa_drx(tmp_path):
    frames = cut((CAPTURES / "drx-test.dat").read_bytes(), 4128)
    capture = write_for(EXAMPLES / "lwa_drx.yaml", tmp_path / "in.pcap", frames)
    run = run_capture(EXAMPLES / "lwa_drx.yaml", capture)
    assert run.has(placed=32, late=0), run.text
    samples, first = run.samples, run.meta["segments"][0]
    base = int.from_bytes(frames[0][16:24], "big") % 40960
    for frame in frames:
        row = int.from_bytes(frame[16:24], "big") // 40960 - first["index"]
        codes = np.frombuffer(frame[32:], np.int8)
        expected = (codes >> 4) + 1j * ((codes << 4) >> 4)
        np.testing.assert_array_equal(
            samples[row, (frame[4] >> 3 & 7) - 1, frame[4] >> 7], expected
        )
    time_ns = (base + first["index"] * 40960) * 1000 // 196
    assert abs(int(np.datetime64(first["time"][:-1], "ns")) - time_ns) <= 1

    found, again = inspect(tmp_path, capture)
    assert (found["method"], found["samples_offset"]) == ("axes", 32)
    assert again.has(placed=32)
    assert again.samples.shape[1:] == (4, 4096)


@needs_captures
def test_ouster(tmp_path):
    capture = tmp_path / "in.pcap"
    capture.symlink_to(CAPTURES / "OS-0-128-U1_v2.3.0_1024x10.pcap")
    run = run_capture(EXAMPLES / "ouster.yaml", capture)
    assert run.has(placed=64, missing=0, batches=1), run.text
    assert "warning" not in run.text
    measurement_ids = run.samples.reshape(1024, -1)[:, 8:10].copy().view("<u2")
    np.testing.assert_array_equal(measurement_ids.ravel(), range(1024))
    assert inspect(tmp_path, capture)[1].has(placed=64, missing=0)


def test_chdr(tmp_path):
    iq = random.integers(-32768, 32768, (2, 64, 1996, 2))
    payloads = []
    for step, channel in np.ndindex(64, 2):
        words = (iq[channel, step, :, 0] << 16 | iq[channel, step, :, 1] & 0xFFFF).astype("<u4")
        header = 7 << 53 | step << 32 | 8000 << 16 | 2 + channel
        payloads.append(struct.pack("<QQ", header, 11 + (6400 + step) * 3992) + words.tobytes())
    payloads.insert(9, struct.pack("<Q", 1 << 53) + bytes(32))  # A stream's status.
    run = run_capture(
        EXAMPLES / "chdr.yaml", write_for(EXAMPLES / "chdr.yaml", tmp_path / "in.pcap", payloads)
    )
    assert run.has(received=128, missing=0), run.text
    np.testing.assert_array_equal(run.samples[0], as_complex(iq)[..., 0] / 32768, strict=True)


def test_sls(tmp_path):
    images = random.integers(0, 65536, (3, 512, 1024), np.uint16)
    payloads = [
        struct.pack("<QIIQQ16x", 500 + frame, 100, packet, 0, 10**4 * frame) + part
        for frame, image in enumerate(images)
        for packet, part in enumerate(cut(image.tobytes(), 8192))
    ]
    capture = write_for(EXAMPLES / "sls.yaml", tmp_path / "in.pcap", payloads)
    run = run_capture(EXAMPLES / "sls.yaml", capture)
    np.testing.assert_array_equal(run.samples.reshape(images.shape), images, strict=True)
    found, again = inspect(tmp_path, capture)
    assert (found["samples_offset"], again.samples.shape) == (48, (3, 128, 8192))


def oran_frames(mantissas, exponents):
    for symbol, antenna in np.ndindex(mantissas.shape[:2]):
        bits = (mantissas[symbol, antenna, ..., None] >> np.arange(8, -1, -1) & 1).reshape(273, -1)
        blocks = np.hstack([exponents[symbol, antenna], np.packbits(bits, 1)]).astype(np.uint8)
        frame, rest = divmod(255 * 280 + 266 + symbol, 280)  # The frame's id wraps.
        timing = rest // 28 << 12 | rest // 14 % 2 << 6 | rest % 14
        body = struct.pack(">HBBBBHI", antenna, symbol, 0x80, 0x10, frame % 256, timing, 1 << 20)
        ecpri = struct.pack(">BBH", 0x10, 0, len(body) + blocks.size)
        yield bytes(12) + b"\xae\xfe" + ecpri + body + blocks.tobytes()


def test_oran(tmp_path):
    mantissas = random.integers(-256, 256, (28, 4, 273, 24))
    exponents = random.integers(0, 8, (28, 4, 273, 1))
    capture = write_frames(tmp_path / "in.pcap", list(oran_frames(mantissas, exponents)))
    run = run_capture(EXAMPLES / "oran.yaml", capture)
    assert run.has(missing=0, batches=2, resyncs=0), run.text
    expected = as_complex(mantissas << exponents)
    np.testing.assert_array_equal(run.samples, expected, strict=True)
    found, again = inspect(tmp_path, capture)
    assert found["method"] == "oran"
    np.testing.assert_array_equal(again.samples, expected, strict=True)


@needs_program("tshark")
def test_tshark_reads_those_oran_frames_as_the_example_does(tmp_path):
    frames = oran_frames(np.zeros((28, 4, 273, 24), int), np.zeros((28, 4, 273, 1), int))
    capture = write_frames(tmp_path / "in.pcap", list(frames))
    names = ("frameId", "subframe_id", "slotId", "startSymbolId", "symbolId")
    fields = [word for name in names for word in ("-e", f"oran_fh_cus.{name}")]
    command = ["tshark", "-r", capture, "-T", "fields", *fields]
    rows = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [rows[4 * 13].split(), rows[4 * 15].split()] == [["255", "9", "1", "13"], list("0001")]


def test_the_custom_decoder_example(tmp_path):
    payloads = [
        struct.pack(">BBBxI", 1, 8 + count, sensor, count)
        + bytes(count)
        + struct.pack(">h", -count)
        for count in range(4, 11)
        for sensor in range(2)
    ]
    capture = write_payloads(tmp_path / "in.pcap", [b"\2\10" + bytes(6), b"\1", *payloads])
    printed = subprocess.run([PROGRAMS / "custom_decoder", capture], capture_output=True, text=True)
    assert printed.stdout.splitlines() == [
        "time 4: 8 of 8 slots, starting with -4",
        "time 8: 6 of 8 slots, starting with -8",
    ]


def counted(numbers, width=4):
    return [(n % 256**width).to_bytes(width, "big") + bytes([n % 251 + 1]) * 8 for n in numbers]


def time_stage(**more):
    axis = {"fields": [{"bit_offset": 0, "bit_width": 32}], "per_batch": 4, **more}
    return {"offset_base": "udp_payload", "payload_byte_offset": 4, "method": {"axes": [axis]}}


def test_the_meta_file_gives_the_index_and_time_after_each_resync(tmp_path):
    config = write_config(tmp_path, time_stage(rate=1000, epoch="2026-01-01T00:00:00Z"))
    capture = write_payloads(tmp_path / "in.pcap", counted([*range(8000, 8016), *range(4, 20)]))
    run = run_capture(config, capture)
    assert run.has(resyncs=1, missing=0)
    assert run.meta["shape"] == list(run.samples.shape) == [32, 8]
    assert [(part["index"], part["time"]) for part in run.meta["segments"]] == [
        (8000, "2026-01-01T00:00:08.000000000Z"),
        (4, "2026-01-01T00:00:00.004000000Z"),
    ]


def test_a_silence_that_a_short_counter_cannot_measure_is_uncertain(tmp_path):
    counter = {"sequence_number": {"bit_offset": 0, "bit_width": 8}, "packets_per_batch": 4}
    stage = {**time_stage(), "payload_byte_offset": 1, "method": {"seq_packets_per_batch": counter}}
    numbers = [*range(400), *range(400 + 256, 800)]
    capture = write_payloads(tmp_path / "in.pcap", counted(numbers, 1), times_us=numbers)
    run = run_capture(write_config(tmp_path, stage), capture)
    assert "the stream was silent 1 times" in run.text
    assert run.samples.ndim == 1
    with Path(f"{run.output}.gaps.csv").open() as file:
        (row,) = csv.DictReader(file)
    assert "uncertain" in row.values()


@pytest.mark.filterwarnings("ignore:reorder")
def test_read_capture_names_a_gap_that_memory_cannot_hold(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuwire._capture._available_memory", lambda: 10**8)
    stage = {**time_stage(max_gap=2**31), "packet_size": 60000}
    capture = write_payloads(tmp_path / "in.pcap", counted([0, 1, 2, *range(8192, 8240)]))
    with pytest.raises(gpuwire.Error, match="before time index 8192"):
        gpuwire.read_capture(write_config(tmp_path, stage), capture)


def test_a_long_gap_takes_no_memory(tmp_path):
    stage = {**time_stage(), "packet_size": 8000}
    capture = write_payloads(tmp_path / "in.pcap", counted([0, 1, 2, *range(10**5, 10**5 + 40)]))
    config = write_config(tmp_path, stage)
    # The limit is on private memory. The gap alone is 800 MB, and the regions are 48 MiB.
    limited = ["sh", "-c", 'ulimit -d 200000 && exec "$@"', "sh", PROGRAMS / "gpuwire"]
    result = tmp_path / "result.json"
    arguments = ["run", config, "--pcap", capture, "--output", tmp_path / "out", "--json", result]
    subprocess.run([*limited, *arguments], check=True, capture_output=True)
    assert json.loads(result.read_text())["reorder"][0]["missing"] == 10**5 - 3
    assert (tmp_path / "out").stat().st_size == (10**5 + 40) * 8000
