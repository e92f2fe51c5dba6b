"""HDF5, rotation, Recorder and read_samples."""

import csv
import socket
import subprocess
import time
from pathlib import Path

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
from running import PROGRAMS, Command, free_port, write_config, write_payloads

import gpuwire

h5py = pytest.importorskip("h5py")
ENDINGS = [".npy", ".h5", ".sigmf-data", ".raw"]
BATCH_BYTES = SLOTS * SAMPLES * 8


def convert(folder, stage, capture, output, *flags):
    return Command(
        folder, "run", write_config(folder, stage), "--pcap", capture, *flags, output=output
    ).finish()


def expect_as_captured(folder, capture, output, **options):
    expected = gpuwire.read_capture(folder / "config.yaml", capture, **options)
    for lazy, whole in zip(gpuwire.read_samples(output, **options), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(lazy), whole, strict=True)


@pytest.mark.parametrize("output", ["fp32", "fp64", "fp16", "int16", "int32"])
def test_h5py_reads_a_nexus_file(tmp_path, output):
    capture = radio_capture(tmp_path, 10, lost={5, *range(12, 20)})
    assert convert(tmp_path, radio_stage(output), capture, "out.h5").status == 0
    samples, present = gpuwire.read_capture(tmp_path / "config.yaml", capture)
    with h5py.File(tmp_path / "out.h5") as file:
        entry = file[file.attrs["default"]]
        data = entry[entry.attrs["default"]]
        assert (entry.attrs["NX_class"], data.attrs["NX_class"]) == ("NXentry", "NXdata")
        assert data[data.attrs["signal"]].chunks == (SLOTS, *samples.shape[1:])
        np.testing.assert_array_equal(data["samples"][:], samples, strict=True)
        np.testing.assert_array_equal(data["present"][:], present, strict=True)
        assert entry["batches/time_ns"][:].tolist() == [START_NS + n * BATCH_NS for n in range(10)]
        assert entry["segments/sample_rate"][:].tolist() == [10000]
    assert (tmp_path / "out.h5").stat().st_blocks * 512 < 2**20  # Nothing stays reserved.


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    ("limit", "files"), [("0.3s", 7), (str(5 * BATCH_BYTES + 1), 4), ("1", 20)]
)
def test_rotation_loses_and_repeats_nothing(tmp_path, ending, limit, files):
    lost = {0, 11, 12, 19, 20, *range(33, 50), 79}
    capture = radio_capture(tmp_path, 20, lost)
    run = convert(tmp_path, radio_stage(), capture, "out" + ending, "--rotate", limit)
    assert run.status == 0 and f"Wrote {20 * BATCH_BYTES} bytes to {files} files" in run.text
    expect_as_captured(tmp_path, capture, run.output)
    if ending != ".h5":
        rows = [
            row
            for gaps in tmp_path.glob("*.gaps.csv")
            for row in csv.DictReader(gaps.read_text().splitlines())
        ]
        assert sum(int(row["slots"]) for row in rows if row["kind"] == "missing") == len(lost) - 2


AXES = [
    {"name": "time", "item": 0x1600, "per_batch": 2},
    {"name": "feed", "item": 0x4101, "count": 3},
]


@pytest.mark.parametrize("ending", [".npy", ".h5", ".raw"])
@pytest.mark.parametrize(
    ("stage", "shape"),
    [
        ({"method": {"gvsp": {"frame_bytes": 60000, "height": 200}}}, (6, 200, 300)),
        ({"method": {"gvsp": {"frame_bytes": 60000}}}, (6, 60000)),
        ({"method": {"rfc4175": {"width": 1000, "height": 8, "line_bytes": 2000}}}, (6, 8, 2000)),
        ({"method": {"spead": {"heap_bytes": 128, "axes": AXES}}}, (40, 3, 128)),
        (
            {"method": {"spead": {"heap_bytes": 128, "axes": AXES}}, "order": ["feed", "time"]},
            (20, 3, 2, 128),
        ),
    ],
)
def test_every_layout_is_read_as_it_was_captured(tmp_path, stage, shape, ending):
    capture = tmp_path / "in.pcap"
    with gpuwire.Sender(write_config(tmp_path, stage), to=capture, loss=0.1, seed=1) as sender:
        sender.send(np.random.default_rng(6).integers(0, 256, shape, np.uint8))
    run = convert(tmp_path, stage, capture, "out" + ending, "--rotate", 2 * np.prod(shape) // 5)
    assert run.counters["missing"] > 0
    expect_as_captured(tmp_path, capture, run.output)


def test_a_restarted_run_goes_on_after_the_last_number(tmp_path):
    (tmp_path / "out.00041.npy.partial").write_text("of a killed run")
    assert (
        convert(
            tmp_path, radio_stage(), radio_capture(tmp_path, 2), "out.npy", "--rotate", "1"
        ).status
        == 0
    )
    assert sorted(each.name for each in tmp_path.glob("*.npy")) == [
        "out.00042.npy",
        "out.00043.npy",
    ]


@pytest.mark.parametrize("limit", ["10m", "0", "-1s", "soon"])
def test_a_limit_that_is_unclear_is_refused(tmp_path, limit):
    run = convert(tmp_path, radio_stage(), "absent.pcap", "out.npy", f"--rotate={limit}")
    assert run.status == 2 and "a time such as 60s" in run.text


@pytest.mark.parametrize("ending", ENDINGS)
def test_segments_can_be_read_alone(tmp_path, ending):
    packets = radio_packets(tmp_path, 6) + radio_packets(tmp_path, 5, START_NS - 10**12)
    capture = write_payloads(tmp_path / "two.pcap", packets)
    run = convert(tmp_path, radio_stage(), capture, "out" + ending)
    assert run.has(resyncs=1)
    for segment in (None, 0, 1):
        expect_as_captured(tmp_path, capture, run.output, segment=segment)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_recorder_puts_zeros_for_batches_that_it_was_not_given(tmp_path, ending):
    capture, path = radio_capture(tmp_path, 12), tmp_path / f"out{ending}"
    with (
        gpuwire.Stream(write_config(tmp_path, radio_stage()), pcap=capture) as stream,
        gpuwire.Recorder(path, rotate_bytes=3 * BATCH_BYTES) as recorder,
    ):
        for number, batch in enumerate(stream.reorder()):
            if number not in (1, 5, 6):
                recorder.write(batch)
    samples, present = gpuwire.read_samples(path)
    kept = np.repeat([number not in (1, 5, 6) for number in range(12)], SLOTS)
    np.testing.assert_array_equal(present, kept)
    np.testing.assert_array_equal(samples, radio_samples(12) * kept[:, None])


@pytest.mark.parametrize("ending", [".npy", ".h5"])
def test_a_recorder_keeps_an_old_file_and_refuses_a_batch_twice(tmp_path, ending):
    capture, path = radio_capture(tmp_path, 2), tmp_path / f"out{ending}"
    path.write_text("last night")
    with gpuwire.Stream(write_config(tmp_path, radio_stage()), pcap=capture) as stream:
        batch = stream.reorder().next(20)
        with gpuwire.Recorder(path) as recorder:
            recorder.write(batch)
        assert [each.read_text() for each in tmp_path.glob(f"out.2*{ending}")] == ["last night"]
        with (
            pytest.raises(gpuwire.Error, match="does not follow"),
            gpuwire.Recorder(tmp_path / f"twice{ending}") as recorder,
        ):
            recorder.write(batch)
            recorder.write(batch)
    for name in ("out", "twice"):
        assert len(gpuwire.read_samples(tmp_path / f"{name}{ending}")[0]) == SLOTS


def test_a_lazy_array_is_indexed_as_numpy_does(tmp_path):
    run = convert(tmp_path, radio_stage(), radio_capture(tmp_path, 9), "out.h5", "--rotate", "0.2s")
    lazy, whole = gpuwire.read_samples(run.output)[0], radio_samples(9)
    dice = np.random.default_rng(5)
    slices = [slice(*dice.integers(-40, 40, 2), dice.choice([1, 1, 3, -2])) for _ in range(100)]
    for key in [0, -1, (7, 3), (..., 2), (slice(5, 20), slice(None, None, 2)), *slices]:
        np.testing.assert_array_equal(lazy[key], whole[key], strict=True)
    with pytest.raises(IndexError):
        lazy[36]
    (tmp_path / "out.00002.h5").unlink()
    with pytest.raises(gpuwire.Error, match="missing or partial"):
        gpuwire.read_samples(run.output)


@pytest.mark.parametrize("ending", [".npy", ".h5"])
def test_a_file_is_read_while_it_grows_and_after_sigkill(tmp_path, ending):
    packets, port = radio_packets(tmp_path, 8), free_port()
    settings = write_config(tmp_path, radio_stage(), f"udp://127.0.0.1:{port}")
    command = Command(tmp_path, "run", settings, "--seconds", 60, output="out" + ending)
    path = command.output if ending == ".h5" else Path(f"{command.output}.partial")

    def rows():
        try:
            return len(gpuwire.read_samples(path)[0])
        except gpuwire.Error:
            return 0

    try:
        command.wait_for("running")
        with socket.socket(type=socket.SOCK_DGRAM) as out:
            for end in (16, 32):
                for packet in packets[end - 16 : end]:
                    out.sendto(packet, ("127.0.0.1", port))
                deadline = time.monotonic() + 20
                while rows() < end:
                    assert time.monotonic() < deadline
                    time.sleep(0.02)
    finally:
        command.process.kill()
        command.process.communicate()
    np.testing.assert_array_equal(gpuwire.read_samples(path)[0][:32], radio_samples(8))


@pytest.mark.parametrize(
    ("limit", "cause"),
    [("mount -t tmpfs -o size=4M none {}", "No space left"), ("ulimit -f 8192", "File too large")],
)
def test_hdf5_is_whole_on_a_full_disk(tmp_path, limit, cause):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = limit.format(disk)
    if subprocess.run(["unshare", "--mount", "sh", "-c", mount], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs CAP_SYS_ADMIN")
    capture = radio_capture(tmp_path, 800)
    run = f"{PROGRAMS}/gpuwire run {write_config(tmp_path, radio_stage())} --pcap {capture}"
    script = f"{mount}; {run} --output {disk}/out.h5; cp {disk}/* {tmp_path}"
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script], capture_output=True, text=True
    )
    with h5py.File(tmp_path / "out.h5") as file:
        kept = file["entry/data/samples"][:]
    assert cause in done.stderr and f"bytes={kept.nbytes} " in done.stdout
    assert kept.nbytes > 2**20
    np.testing.assert_array_equal(kept, radio_samples(800)[: len(kept)])


def test_only_an_hdf5_file_from_a_capture_is_replaced(tmp_path):
    capture = radio_capture(tmp_path, 2)
    (tmp_path / "out.h5").write_text("precious")
    assert convert(tmp_path, radio_stage(), capture, "out.h5").status == 2
    assert convert(tmp_path, radio_stage(), capture, "out.h5", "--force").status == 0
    expect_as_captured(tmp_path, capture, tmp_path / "out.h5")
