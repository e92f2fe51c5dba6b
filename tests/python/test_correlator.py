"""examples/correlator.py, with each rank in a network namespace of its own."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from running import needs_program

EXAMPLE = Path(__file__).parents[2] / "examples" / "correlator.py"
HOSTS = [f"192.0.2.{number}" for number in range(1, 5)]
DELAYS = pytest.approx([0, 3, 6, 9], abs=0.2)


class Processes(contextlib.ExitStack):
    """Their lines of JSON come through one queue."""

    def __init__(self):
        super().__init__()
        self.lines = queue.Queue()

    def start(self, *command):
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        process = subprocess.Popen(
            ["timeout", "200", *map(str, command)],
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,
        )
        self.callback(process.wait)
        self.callback(process.terminate)
        threading.Thread(
            target=lambda: list(map(self.lines.put, process.stdout)), daemon=True
        ).start()
        return process

    def wait_for(self, is_wanted, count=1):
        for _ in range(60):
            line = json.loads(self.lines.get(timeout=120))
            if is_wanted(line) and (count := count - 1) == 0:
                return line
        raise AssertionError(f"the last line was {line}")

    def expect_in_each_band(self, present, delays):
        for band in (0, 1):
            line = self.wait_for(
                lambda line, b=band: (line["band"], line["present"]) == (b, present)
            )
            assert line["delays"] == delays


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def run_in_namespaces():
    """Must be the root of a network and a mount namespace of its own."""
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    ip("link", "add", "switch", "up", "type", "bridge")
    ip("address", "add", "192.0.2.100/24", "dev", "switch")
    flags = ["--hosts", *HOSTS, "--seconds", 150]
    with Processes() as processes:
        agents = []
        for rank, host in enumerate(HOSTS):
            name = f"rank{rank}"
            ip("netns", "add", name)
            ip("link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
            ip("link", "set", name, "up", "master", "switch")
            ip("-n", name, "address", "add", f"{host}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                ip("-n", name, "link", "set", device, "up")
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes", 4]
            torchrun += ["--node-rank", rank, "--master-addr", HOSTS[0], "--local-addr", host]
            agents.append(processes.start("ip", "netns", "exec", name, *torchrun, EXAMPLE, *flags))
        processes.wait_for(lambda line: "listening" in line, 4)
        processes.start(sys.executable, EXAMPLE, "--simulate", "--ranks", 4, *flags)
        processes.expect_in_each_band([1, 1, 1, 1], DELAYS)

        for pid in subprocess.check_output(["ip", "netns", "pids", "rank1"]).split():
            os.kill(int(pid), signal.SIGKILL)
        processes.expect_in_each_band([1, 1, 0, 0], pytest.approx([0, 3, None, None], abs=0.2))


def run_under_mpirun():
    ip("link", "set", "lo", "up")
    with Processes() as processes:
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 3]
        processes.start(*mpirun, sys.executable, EXAMPLE, "--seconds", 150)
        processes.wait_for(lambda line: "listening" in line, 3)
        processes.start(sys.executable, EXAMPLE, "--simulate", "--ranks", 3)
        processes.expect_in_each_band([1, 1, 1, 1], DELAYS)


def run_isolated(function):
    pytest.importorskip("torch")
    enter = ["unshare", "--map-root-user", "--net", "--mount"]
    if subprocess.run([*enter, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make namespaces")
    subprocess.run([*enter, sys.executable, __file__, function.__name__], check=True, timeout=300)


@needs_program("ip")
def test_it_finds_the_delays_and_a_killed_f_rank_masks_only_its_antennas():
    run_isolated(run_in_namespaces)


@needs_program("mpirun")
def test_it_runs_under_mpirun():
    run_isolated(run_under_mpirun)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
