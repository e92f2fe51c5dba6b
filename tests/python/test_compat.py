"""Other tools' command lines, as their manuals give them, with local addresses."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from socket import SOCK_STREAM

import pytest
from running import PROGRAMS, free_port, needs_program

import gpuwire

HAS_GPU = gpuwire.gpu_count() > 0
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="this machine has no usable GPU")
without_gpu = pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
without_rdma = pytest.mark.skipif(
    Path("/sys/class/infiniband/mlx5_0").exists(), reason="this machine has an mlx5_0"
)

# A later flag replaces an earlier one, so these shorten any line.
SHORT = {
    "nixlbench": "--max_block_size 8192 --num_iter 64 --warmup_iter 0",
    "mori-bench-engine": "--iters 2 --warmup-iters 1",
    "mori-benchmark": "--iters 2",
    "ib_write_lat": "-n 5",
    "ib_write_bw": "-n 5",
}
ETCD = "--etcd_endpoints http://127.0.0.1:2379"
SESSION = "--enable-sess --enable-batch-transfer"
ONE_PAIR = "--num-initiator-dev 1 --num-target-dev 1"
ENGINE_SWEEP = (
    "--master-ip 127.0.0.1 --self-ip 127.0.0.1 --op write --all --sweep-start 1048576 "
    "--sweep-max 3145728 --sweep-step 1048576 --iters 500 --warmup-iters 50 "
    "--num-qp-per-transfer 4 --enable-sess"
)


class Compat:
    def __init__(self, folder, line, *more, name="result.json"):
        self.path = folder / name
        self.process = subprocess.Popen(
            [PROGRAMS / "gpuwire", "compat", *line.split(), *map(str, more), "--json", self.path],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self):
        self.out, self.err = self.process.communicate(timeout=240)
        self.status = self.process.returncode
        return self

    @property
    def result(self):
        return json.loads(self.path.read_text())

    @property
    def rows(self):
        """The numbers of each line that has only numbers."""
        lines = (line.replace("|", " ").split() for line in self.out.splitlines())
        number = re.compile(r"[0-9.]+$").match
        return [list(map(float, cells)) for cells in lines if cells and all(map(number, cells))]


def run_local(folder, line, *more):
    return Compat(folder, line, *more, "--local", "--port", free_port(SOCK_STREAM)).finish()


def doubling(first, last):
    return [first << step for step in range((last // first).bit_length())]


@pytest.mark.parametrize(
    ("line", "sizes"),
    [
        (f"nixlbench {ETCD} --backend UCX", [4096, 8192]),
        (f"nixlbench {ETCD} --backend UCX --num_threads 4 --enable_pt --progress_threads 2", None),
        ("nixlbench --etcd-endpoints http://localhost:2379 --backend UCX --op_type READ", None),
        ("nixlbench -backend=UCX --check_consistency=true --noenable_pt", None),
        pytest.param(
            f"nixlbench {ETCD} --backend UCX --initiator_seg_type VRAM --target_seg_type VRAM",
            None,
            marks=needs_gpu,
        ),
        (f"mori-bench-engine --rank 0 {ENGINE_SWEEP}", [1 << 20, 2 << 20, 3 << 20]),
        ("mori-benchmark --host=127.0.0.1", [32768]),
        (
            f"mori-benchmark --host=127.0.0.1 {SESSION} --buffer-size 1024 {ONE_PAIR} "
            "--transfer-batch-size 128 --num-qp-per-transfer 4 --all --num-worker-threads 1 "
            "--log-level info --op-type write --poll_cq_mode polling",
            doubling(8, 1 << 20),
        ),
        (
            f"mori-benchmark --host=127.0.0.1 {SESSION} --buffer-size 1024 {ONE_PAIR} "
            "--transfer-batch-size 128 --num-qp-per-transfer 16 --all-batch "
            "--num-worker-threads 1 --log-level info --op-type write --poll_cq_mode polling",
            [1024] * 16,
        ),
        *(
            (
                "mori-benchmark --host=127.0.0.1 --transfer-batch-size 1 --all "
                f"--sweep-start-size=1024 --sweep-max-size=67108864 --op-type {op} {SESSION}",
                doubling(1024, 64 << 20),
            )
            for op in ("write", "read")
        ),
        (
            f"mori-benchmark --op-type write {SESSION} --batch-contiguous --disable-chunking "
            f"--num-qp-per-transfer 8 --num-worker-threads 8 --transfer-batch-size 128 {ONE_PAIR}",
            [32768],
        ),
        ("ib_write_bw", [65536]),
        ("ib_write_bw --disable_numa", [65536]),
        ("ib_write_bw --data_validation -t 128", [65536]),
        ("ib_write_bw --data_validation --data_validation_debug -t 128", [65536]),
        ("ib_write_bw -a -F --report_gbits", doubling(2, 8 << 20)),
        pytest.param("ib_write_bw --use_cuda=0 -a", doubling(2, 8 << 20), marks=needs_gpu),
        ("ib_write_lat", [2]),
        ("ib_write_lat -a -F", doubling(2, 8 << 20)),
        pytest.param("gpunetio-write-lat -g 0 -i 128", [1, *doubling(64, 16384)], marks=needs_gpu),
        pytest.param("gpunetio-write-bw -g 0 -i 512", [1, *doubling(64, 1 << 20)], marks=needs_gpu),
    ],
)
def test_a_documented_line_runs(tmp_path, line, sizes):
    run = run_local(tmp_path, line, *SHORT.get(line.split()[0], "").split())
    if re.search(r"UCX \S+ has no CUDA support", run.err):
        pytest.skip("this machine's UCX was built without CUDA")
    assert run.status == 0, run.err
    assert [row[0] for row in run.rows] == (sizes or [4096, 8192])
    assert all(row["validated"] for row in run.result["results"])


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("nixlbench --backend GDS --filepath /mnt/storage/testfile", "--backend GDS"),
        ("nixlbench --backend POSIX --filepath /mnt/test --posix_api_type AIO", "--backend POSIX"),
        ("nixlbench --backend OBJ --obj_bucket_name my-bucket", "--backend OBJ"),
        (f"nixlbench {ETCD} --backend GPUNETIO --gpunetio_device_list 0,1", "--backend GPUNETIO"),
        (f"nixlbench {ETCD} --worker_type nvshmem --initiator_seg_type VRAM", "--worker_type"),
        (f"mori-benchmark --backend fabric --all {SESSION} --op-type read", "--backend fabric"),
        ("ib_write_bw --pin_cores=5 -d mlx5_0", "--pin_cores"),
        ("ib_write_bw --numa_node=1 -d mlx5_0", "--numa_node"),
        ("ib_write_bw -d mlx5_0 --data_validation -t 128 -b", "-b (--bidirectional)"),
        ("ib_write_bw -d ib_dev --use_musa=0 -a", "--use_musa"),
        ("ib_write_lat -D 10", "-D (--duration)"),
    ],
)
def test_a_flag_that_would_change_the_measurement_is_refused_by_name(tmp_path, line, named):
    run = run_local(tmp_path, line)
    assert run.status == 2
    assert re.search(re.escape(named) + ".* would change what is measured", run.err)


@without_rdma
@pytest.mark.parametrize(
    "line",
    [
        "ib_write_bw -d mlx5_0",
        "ib_write_lat -d mlx5_0 -x 3",
        "nixlbench --backend UCX --device_list mlx5_0",
        "mori-bench-engine --backend rdma -d mlx5_0",
        "gpunetio-write-lat -g 8A:00.0 -d mlx5_0 -p 2",
        "gpunetio-write-bw -g 8A:00.0 -d mlx5_0",
        pytest.param(f"nixlbench {ETCD} --initiator_seg_type VRAM", marks=without_gpu),
    ],
)
def test_absent_hardware_is_never_replaced(tmp_path, line):
    run = run_local(tmp_path, line)
    assert run.result["error"]["layer"] in ("device", "build")
    assert run.rows == []


def test_nixlbench_has_its_own_defaults_and_units(tmp_path):
    run = run_local(tmp_path, "nixlbench --start_batch_size 1 --num_iter 16 --warmup_iter 0")
    assert re.split(r" {2,}", run.out.splitlines()[0])[:4] == [
        *("Block Size (B)", "Batch Size", "B/W (GB/Sec)", "Avg Lat. (us)")
    ]
    assert [row[:2] for row in run.rows] == [[size, 1] for size in doubling(4096, 64 << 20)]
    size, _, rate, latency_us = run.rows[-1][:4]
    assert rate == pytest.approx(size / latency_us / 1e3, rel=0.01)


def test_nixlbench_reads_a_config_file_and_the_command_line_wins(tmp_path):
    config = tmp_path / "nixlbench.toml"
    config.write_text('op_type="READ"\nmax_block_size=16384\nnum_iter=16\nstart_block_size=4096\n')
    run = run_local(tmp_path, f"nixlbench --config_file {config} --start_block_size 8192")
    assert [row[0] for row in run.rows] == [8192, 16384]
    assert run.result["settings"]["op_type"] == "read"


def test_two_nixlbench_ranks_meet_without_etcd(tmp_path):
    line = f"nixlbench {ETCD} {SHORT['nixlbench']} --port {free_port(SOCK_STREAM)}"
    ranks = [rank.finish() for rank in [Compat(tmp_path, line), Compat(tmp_path, line)]]
    assert [rank.status for rank in ranks] == [0, 0]
    assert sorted(len(rank.rows) for rank in ranks) == [0, 2]
    assert all("etcd is not used" in rank.err for rank in ranks)
    assert (tmp_path / "result.json.rank1").exists()


def test_moris_python_benchmark_reads_batches_of_256_and_times_a_batch(tmp_path):
    run = run_local(tmp_path, "mori-benchmark --mem-type cpu --iters 4")
    ((size, batch, megabytes, _, rate, _, latency_us),) = run.rows
    assert (size, batch, megabytes) == (32768, 256, 8.39)
    assert rate == pytest.approx(size * batch / latency_us / 1e3, rel=0.01, abs=0.01)
    assert run.result["settings"]["op_type"] == "read"


def test_a_perftest_client_prints_half_round_trips(tmp_path):
    line = f"ib_write_lat -F -n 200 -p {free_port(SOCK_STREAM)}"
    server = Compat(tmp_path, line, "--source_ip", "127.0.0.1", name="server.json")
    client = Compat(tmp_path, line, "127.0.0.1").finish()
    assert (client.status, server.finish().status) == (0, 0), client.err
    assert "no effect here: -F" in client.err
    assert client.rows[0][4] == pytest.approx(client.result["results"][0]["p50_us"] / 2, abs=0.01)


@pytest.mark.parametrize(("flag", "unit"), [("-N", 1e9 / 2**20), ("--report_gbits", 8)])
def test_perftests_bandwidth_has_its_units(tmp_path, flag, unit):
    run = run_local(tmp_path, f"ib_write_bw -n 100 {flag}")
    rate = run.result["results"][0]["bw_gb_per_s"]
    assert run.rows[0][3] == pytest.approx(rate * unit, abs=0.01)


@needs_program("ib_write_lat")
@pytest.mark.parametrize("line", ["ib_write_lat", "ib_write_bw", "ib_write_bw --report_gbits"])
def test_the_columns_are_those_of_perftest_itself(tmp_path, line):
    # It cannot run without an RDMA device, so its headings are read from the program's file.
    program = Path(shutil.which(line.split()[0])).read_bytes().replace(b"MiB/sec", b"MB/sec")
    out = run_local(tmp_path, line, "-n", 100).out
    heading = next(text for text in out.splitlines() if "#bytes" in text)
    assert heading.encode() in program


def test_bench_xfer_points_to_compat_and_takes_other_spellings(tmp_path):
    def bench(line):
        command = [PROGRAMS / "gpuwire", "bench", "xfer", "--local", "--json", "-", *line.split()]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    assert "compat nixlbench" in bench(ETCD).stderr
    line = (
        f"--op read --all --sweep-start 1K --sweep-max 2K --batch 2 --port {free_port(SOCK_STREAM)}"
    )
    rows = json.loads(bench(line + " --iters 2 --mem-type cpu").stdout)["results"]
    assert [(row["msg_bytes"], row["batch"]) for row in rows] == [(1024, 2), (2048, 2)]
