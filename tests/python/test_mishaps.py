"""Pipes, signals, full disks and low limits, after which a user must still have their data."""

import json
import os
import resource
import signal
import socket
import struct
import subprocess
import time
import urllib.request

import numpy as np
import pytest
from running import PROGRAMS, Command, free_port, read_payloads, write_config, write_payloads

STAGE = {
    "offset_base": "udp_payload",
    "payload_byte_offset": 4,
    "method": {
        "seq_packets_per_batch": {
            "sequence_number": {"bit_offset": 0, "bit_width": 32},
            "packets_per_batch": 16,
        }
    },
}
SAMPLES = np.random.default_rng(1).integers(0, 256, (1024, 1024), dtype=np.uint8)
PACKETS = [struct.pack(">I", number) + row.tobytes() for number, row in enumerate(SAMPLES)]


def gpuwire(*arguments, **options):
    command = [PROGRAMS / "gpuwire", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, timeout=60, **options)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Live(Command):
    def __init__(self, folder, *arguments, output=None, seconds=60):
        self.port = free_port()
        config = write_config(folder, STAGE, f"udp://127.0.0.1:{self.port}")
        super().__init__(folder, "run", config, "--seconds", seconds, *arguments, output=output)
        self.wait_for("running")

    def send(self, numbers):
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for number in numbers:
                sender.sendto(PACKETS[number], ("127.0.0.1", self.port))
                if number % 32 == 0:
                    time.sleep(0.005)


@pytest.fixture
def replay(tmp_path):
    capture = write_payloads(tmp_path / "in.pcap", PACKETS)
    return "run", write_config(tmp_path, STAGE), "--pcap", capture


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_samples_go_to_standard_output_and_text_does_not(replay, name):
    run = gpuwire(*replay, "--output", name)
    assert run.stdout == SAMPLES.tobytes()
    assert b"Reorder complete" in run.stderr


def test_recordings_results_and_tables_go_to_standard_output(replay, tmp_path):
    (tmp_path / "out.pcap").write_bytes(gpuwire(*replay, "--record", "-", cwd=tmp_path).stdout)
    assert list(read_payloads(tmp_path / "out.pcap")) == PACKETS
    assert json.loads(gpuwire(*replay, "--json", "-").stdout)["reorder"][0]["placed"] == 1024
    bench = "bench reorder --device cpu --total 1M --size 1024 --offset 64 --convert copy --csv -"
    heading, row = gpuwire(*bench.split(), cwd=tmp_path).stdout.decode().splitlines()
    assert dict(zip(heading.split(","), row.split(","), strict=True))["sample_bytes"] == "1024"
    assert not (tmp_path / "-").exists()


def test_two_outputs_cannot_share_standard_output(replay):
    run = gpuwire(*replay, "--output", "-", "--json", "-")
    assert (run.returncode, run.stdout) == (2, b"")


@pytest.mark.parametrize("flag", ["--output", "--record"])
@pytest.mark.parametrize("ending", ["--seconds", "signal"])
def test_a_stalled_pipe_does_not_hold_up_the_end(tmp_path, flag, ending):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        live = Live(tmp_path, flag, tmp_path / "pipe", seconds=2 if ending == "--seconds" else 0)
        live.send(range(256))
        if ending == "signal":
            live.process.terminate()
        run = live.finish()
        taken = reader.read()
    assert run.status == 1
    assert "Reorder complete" in run.text
    if flag == "--output":
        assert taken == SAMPLES.tobytes()[: run.result["output"]["bytes"]]
        assert run.result["output"]["unwritten_bytes"] > 0
    else:
        assert run.result["record"]["dropped"]["unwritten"] > 0


def test_sighup_stops_a_run_cleanly(tmp_path):
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    live = Live(tmp_path, output="out.npy")
    signal.signal(signal.SIGHUP, previous)
    live.send(range(64))
    live.process.send_signal(signal.SIGHUP)
    run = live.finish()
    assert run.has(placed=64)
    assert run.samples.tobytes() == SAMPLES[:64].tobytes()


def test_sighup_stays_ignored_under_nohup(tmp_path):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    live = Live(tmp_path)
    signal.signal(signal.SIGHUP, previous)
    live.process.send_signal(signal.SIGHUP)
    time.sleep(0.5)
    live.send(range(64))
    live.process.terminate()
    assert live.finish().has(placed=64)


def test_the_partial_files_are_valid_after_sigkill(tmp_path):
    live = Live(tmp_path, output="out.npy")
    live.send(number for number in range(256) if number != 100)
    partial, gaps = tmp_path / "out.npy.partial", tmp_path / "out.npy.gaps.csv.partial"
    eventually(lambda: partial.stat().st_size > 256 * 1024 and np.load(partial).size == 256 * 1024)
    eventually(lambda: "missing" in gaps.read_text())
    live.process.kill()
    live.process.communicate()
    expected = SAMPLES[:256].copy()
    expected[100] = 0
    assert np.load(partial).tobytes() == expected.tobytes()
    assert "missing,100,1,102400,1024" in gaps.read_text()


def test_the_partial_files_are_valid_on_a_full_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f"mount -t tmpfs -o size=512K none {disk}"
    if subprocess.run(["unshare", "--mount", "sh", "-c", mount], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs CAP_SYS_ADMIN")
    capture = write_payloads(tmp_path / "in.pcap", PACKETS[:5] + PACKETS[6:])
    run = f"{PROGRAMS}/gpuwire run {write_config(tmp_path, STAGE)} --pcap {capture}"
    script = f"{mount}; {run} --output {disk}/out.npy; cp {disk}/* {tmp_path}"
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script], capture_output=True)
    assert b"No space left" in done.stderr
    kept = np.load(tmp_path / "out.npy.partial").reshape(-1, 1024)
    assert len(kept) >= 128
    assert (kept[6:] == SAMPLES[6 : len(kept)]).all()
    assert "missing,5,1,5120,1024" in (tmp_path / "out.npy.gaps.csv.partial").read_text()


def test_metrics_count_only_final_loss_and_outlast_silent_connections(tmp_path):
    port = free_port(socket.SOCK_STREAM)
    live = Live(tmp_path, "--metrics", f"127.0.0.1:{port}")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape(name):
        with opener.open(f"http://127.0.0.1:{port}/metrics", timeout=20) as reply:
            lines = reply.read().decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name))

    silent = [socket.create_connection(("127.0.0.1", port)) for _ in range(3)]
    try:
        live.send([*range(16), 16, 17, 25])
        eventually(lambda: scrape("gpuwire_reorder_placed_total") == 19)
        assert scrape("gpuwire_reorder_missing_total") == 0
        live.send([*range(19, 25), *range(26, 256)])
        eventually(lambda: scrape("gpuwire_reorder_missing_total") == 1)
    finally:
        for connection in silent:
            connection.close()
        live.process.terminate()
    assert live.finish().has(missing=1)


def limited(kind, value):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (value, value))}


@pytest.mark.parametrize(
    "line",
    [
        "run examples/demo.yaml --portable --seconds 0.1",
        "bench xfer --local --mem-type cpu --iters 1",
        "bench write-lat --local --surface cpu --iters 1 --warmup-iters 0",
    ],
)
def test_too_few_open_files_are_named_as_the_cause(line):
    port = ["--port", free_port(socket.SOCK_STREAM), "--peer-timeout", 2] * ("--local" in line)
    for files in range(4, 64):
        run = gpuwire(*line.split(), *port, **limited(resource.RLIMIT_NOFILE, files))
        if run.returncode == 0:
            break
        assert b"ulimit -n" in run.stderr, files
    assert 4 < files < 63


def test_too_little_address_space_is_named_as_the_cause(replay):
    regions = "memory_regions={name: big, kind: host, num_bufs: 1024, buf_size: 1M}"
    stage = "interfaces.0.rx.reorder_configs.0.memory_region=big"
    run = gpuwire(*replay, "--set", regions, "--set", stage, **limited(resource.RLIMIT_AS, 1 << 29))
    assert run.returncode == 1
    assert b"ulimit -v" in run.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs a user id that has no other processes")
def test_too_few_threads_are_named_as_the_cause(tmp_path):
    config = write_config(tmp_path, STAGE, f"udp://127.0.0.1:{free_port()}").read_bytes()
    # The capability lets that user reach a build folder that only root can read.
    user = "setpriv --reuid 61234 --inh-caps +dac_override --ambient-caps +dac_override"
    command = [*user.split(), "prlimit", "--nproc=1", PROGRAMS / "gpuwire", "run", "/dev/stdin"]
    run = subprocess.run(command, input=config, capture_output=True, timeout=60)
    if b"setpriv:" in run.stderr:
        pytest.skip("this machine does not let a process change its user")
    assert b"ulimit -u" in run.stderr


def test_compare_reports_that_memory_ran_out(tmp_path):
    rows = [{"sample_bytes": size, "bw_gb_per_s": 1.0} for size in range(1_000_000)]
    result = tmp_path / "large.json"
    result.write_text(
        json.dumps({"schema": 1, "command": "bench reorder", "ok": True, "results": rows})
    )
    run = gpuwire("compare", result, result, **limited(resource.RLIMIT_AS, 200 << 20))
    assert run.returncode == 1
    assert b"error[system]" in run.stderr
    assert b"ulimit -v" in run.stderr
