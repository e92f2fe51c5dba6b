"""A prefill and a decode server of SGLang, joined as its own router joins them."""

import contextlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pair_tests import PROMPTS, PairTests
from servers import MODEL, Server, free_port, read_counter


def start_sglang(folder, *flags):
    command = [sys.executable, "-m", "sglang.launch_server", "--model-path", MODEL, *flags]
    command += ["--device", "cpu", "--dtype", "float32", "--attention-backend", "torch_native"]
    command += ["--max-total-tokens", 8192, "--context-length", 2100, "--disable-overlap-schedule"]
    variables = {
        "PYTHONPATH": str(Path(__file__).parent / "no_kernels"),
        "SGLANG_DISAGGREGATION_NIXL_BACKEND": "GPUWIRE",
        "SGLANG_HOST_IP": "127.0.0.1",
        "SGLANG_USE_CPU_ENGINE": "1",
    }
    return Server(command, variables, folder)


def complete(server, prompt, new_tokens, room=None, timeout=180):
    sampling = {"max_new_tokens": new_tokens, "temperature": 0, "ignore_eos": True}
    body = {"input_ids": prompt, "sampling_params": sampling} | (room or {})
    return server.post("/generate", body, timeout)["output_ids"]


class Pair:
    def __init__(self, folder):
        self.port, self.rooms = free_port(), itertools.count(1)
        flags = ["--disaggregation-transfer-backend", "nixl"]
        flags += ["--disaggregation-decode-retraction-backup", "cpu_tensor"]
        flags += ["--disaggregation-bootstrap-port", self.port, "--disaggregation-mode"]
        self.prefill = start_sglang(folder / "prefill", *flags, "prefill")
        self.decode = start_sglang(folder / "decode", *flags, "decode")

    def wait_until_ready(self):
        self.prefill.wait_until_ready()
        self.decode.wait_until_ready()

    def generate(self, prompt, new_tokens=16, timeout=180):
        room = {"bootstrap_host": "127.0.0.1", "bootstrap_port": self.port}
        room["bootstrap_room"] = next(self.rooms)
        with ThreadPoolExecutor() as pool:
            pool.submit(complete, self.prefill, prompt, new_tokens, room, timeout)
            return complete(self.decode, prompt, new_tokens, room, timeout)

    def abort(self, prompt):
        self.generate(prompt, 1000, timeout=0.3)

    def moved_bytes(self):
        return read_counter(self.prefill.folder, "written_bytes")

    def close(self):
        self.prefill.close()
        self.decode.close()


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with contextlib.closing(start_sglang(tmp_path_factory.mktemp("alone") / "server")) as server:
        server.wait_until_ready()
        return [complete(server, prompt, 16) for prompt in PROMPTS]


@pytest.fixture(scope="class")
def pair(tmp_path_factory):
    with contextlib.closing(Pair(tmp_path_factory.mktemp("pair"))) as running:
        running.wait_until_ready()
        yield running


class TestPair(PairTests):
    pass
