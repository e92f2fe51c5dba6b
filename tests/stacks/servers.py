"""Runs a stack's servers under a memory cap. As a program, it fetches their model."""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
import urllib.request

import psutil

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MEMORY_CAP = min(16 << 30, psutil.virtual_memory().total * 3 // 4)
PORTS = itertools.count(10000, 10)  # A server may use the ports after its own.


def prompt_of(number, tokens):
    """Token ids. No two numbers begin alike, so no prefix cache can answer for a transfer."""
    return [1000 + number, *(300 + (7 * number + i * i) % 2000 for i in range(tokens - 1))]


def free_port():
    """The namespace is ours, and the kernel gives no port below 32768 to a connection."""
    return next(PORTS)


def resident_bytes(root):
    total = 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def read_counter(folder, name):
    """The sum over the agents that write their counters there, and over their peers."""
    time.sleep(1.5)  # They write once a second.
    text = "".join(path.read_text() for path in folder.glob("*.prom"))
    return sum(map(int, re.findall(rf"^gpuwire_nixl_{name}_total\S+ (\d+)", text, re.MULTILINE)))


class Server:
    """An HTTP server, with all the processes that it starts."""

    def __init__(self, command, variables, folder):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "use scripts/test-stacks"
        self.port, self.folder = free_port(), folder
        self.command = [*map(str, command), "--host", "127.0.0.1", "--port", str(self.port)]
        folder.mkdir(parents=True)
        own = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "GPUWIRE_NIXL_COUNTERS": str(folder)}
        self.variables = os.environ | own | variables
        self.start()

    def start(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.variables, stdout=log, stderr=log, start_new_session=True
            )
        threading.Thread(target=self._enforce_cap, args=[self.process], daemon=True).start()

    def _enforce_cap(self, process):
        while process.poll() is None:
            if resident_bytes(psutil.Process()) > MEMORY_CAP:
                print("The servers have passed their memory cap.")
                self.signal(signal.SIGKILL)
            time.sleep(2)

    def wait_until_ready(self, path="/health"):
        deadline = time.monotonic() + 300
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                return self.get(path)
            time.sleep(1)
        raise RuntimeError((self.folder / "log").read_text()[-6000:])

    def get(self, path):
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=30) as answer:
            return answer.read().decode()

    def post(self, path, body, timeout=180):
        headers = {"Content-Type": "application/json"}
        url = f"http://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=timeout) as answer:
            return json.load(answer)

    def mebibytes(self):
        return resident_bytes(psutil.Process(self.process.pid)) >> 20

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def pause(self, seconds):
        self.signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.signal(signal.SIGCONT)

    def close(self):
        self.signal(signal.SIGKILL)
        self.process.wait()
        for path in self.folder.glob("*.prom"):
            path.unlink()


if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors", "*.txt"])
