"""A prefill and a decode server of vLLM, joined as its own proxy joins them."""

import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pair_tests import PROMPTS, PairTests, expect_same_output
from servers import MODEL, Server, free_port, prompt_of, read_counter


def start_vllm(folder, backend=None, ranks=1):
    command = [sys.executable, "-m", "vllm.entrypoints.openai.api_server", "--model", MODEL]
    command += ["--dtype", "float32"]
    command += ["--max-model-len", 2100, "--enforce-eager", "--tensor-parallel-size", ranks]
    if backend:
        transfers = {
            "kv_connector": "NixlConnector",
            "kv_role": "kv_both",
            "kv_buffer_device": "cpu",
            "kv_connector_extra_config": {"backends": [backend]},
        }
        command += ["--kv-transfer-config", json.dumps(transfers)]
    variables = {
        "VLLM_CPU_KVCACHE_SPACE": "1",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port()),
    }
    return Server(command, variables, folder)


def complete(server, prompt, new_tokens, transfer=None, timeout=180):
    body = {"prompt": prompt, "max_tokens": new_tokens, "temperature": 0, "ignore_eos": True}
    return server.post("/v1/completions", body | {"kv_transfer_params": transfer}, timeout)


class Pair:
    def __init__(self, folder, backend, decode_ranks=1):
        self.prefill = start_vllm(folder / "prefill", backend)
        self.decode = start_vllm(folder / "decode", backend, decode_ranks)

    def wait_until_ready(self):
        self.prefill.wait_until_ready()
        self.decode.wait_until_ready()

    def fill(self, prompt):
        return complete(self.prefill, prompt, 1, {"do_remote_decode": True})["kv_transfer_params"]

    def generate(self, prompt, new_tokens=16):
        return complete(self.decode, prompt, new_tokens, self.fill(prompt))["choices"][0]["text"]

    def abort(self, prompt):
        complete(self.decode, prompt, 1000, self.fill(prompt), timeout=0.05)

    def moved_bytes(self):
        return read_counter(self.decode.folder, "read_bytes")

    def transfer_seconds(self):
        metrics = self.decode.get("/metrics")
        return float(re.search(r"vllm:nixl_xfer_time_seconds_sum\S* (\S+)", metrics)[1])

    def close(self):
        self.prefill.close()
        self.decode.close()


@contextlib.contextmanager
def running_pair(*arguments):
    with contextlib.closing(Pair(*arguments)) as pair:
        pair.wait_until_ready()
        yield pair


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    with contextlib.closing(start_vllm(tmp_path_factory.mktemp("alone") / "server")) as server:
        server.wait_until_ready()
        return [complete(server, prompt, 16)["choices"][0]["text"] for prompt in PROMPTS]


@pytest.fixture(scope="class")
def pair(tmp_path_factory):
    with running_pair(tmp_path_factory.mktemp("pair"), "GPUWIRE") as running:
        yield running


class TestPair(PairTests):
    pass


def test_three_decode_ranks_read_their_heads_from_one_prefill_rank(alone, tmp_path):
    with running_pair(tmp_path, "GPUWIRE", 3) as unequal:
        expect_same_output(unequal, alone, 1)


@pytest.mark.parametrize("backend", ["GPUWIRE", "UCX"])
def test_a_long_prompt_moves_and_is_timed(tmp_path, backend):
    with running_pair(tmp_path, backend) as timed:
        timed.generate(PROMPTS[0])
        rows = []
        for number in range(5):
            prompt, before = prompt_of(60 + number, 2000), timed.transfer_seconds()
            start = time.perf_counter()
            transfer = timed.fill(prompt)
            filled = time.perf_counter()
            complete(timed.decode, prompt, 1, transfer)
            end = time.perf_counter()
            rows.append((end - start, end - filled, timed.transfer_seconds() - before))
    medians = [round(1000 * statistics.median(column), 1) for column in zip(*rows, strict=True)]
    print(f"{backend}: ms to the first token, of those on decode, and of the transfer: {medians}")
    assert min(row[2] for row in rows) > 0


def test_the_tutorial_runs_as_printed(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "nixl.md").read_text()
    _install, start, program, ask = re.findall(r"^```\w+\n(.*?)^```", page, re.M | re.S)
    (tmp_path / "ask.py").write_text(program)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"}
    command = ["timeout", "400", "bash", "-c", start + ask + "wait"]
    printed = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    assert "Paris" in printed
    assert re.search(r"^gpuwire_nixl_read_bytes\S+ [1-9]", printed, re.M)
