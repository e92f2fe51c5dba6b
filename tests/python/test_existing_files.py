"""The command never destroys a file that cannot be made again, and notices when it loses one."""

import shutil
import socket
import struct
import time

import numpy as np
import pytest
from running import Command, free_port, read_payloads, write_config, write_payloads

COUNTER = {"sequence_number": {"bit_offset": 0, "bit_width": 32}, "packets_per_batch": 16}
STAGE = {
    "offset_base": "udp_payload",
    "payload_byte_offset": 4,
    "method": {"seq_packets_per_batch": COUNTER},
}


def payloads(value):
    return [struct.pack(">I", number) + bytes([value]) * 100 for number in range(64)]


class Folder:
    def __init__(self, path):
        self.path = path
        self.capture = write_payloads(path / "in.pcap", payloads(1))
        self.config = write_config(path, STAGE)

    def run(self, *arguments):
        return Command(self.path, *arguments).finish()

    def convert(self, *arguments):
        return self.run("run", self.config, "--pcap", self.capture, *arguments)

    def start_live(self, *arguments):
        self.port = free_port()
        address = f"interfaces.0.socket_config.local_addr=udp://127.0.0.1:{self.port}"
        command = Command(self.path, "run", self.config, "--set", address, *arguments)
        command.wait_for("running")
        return command

    def send(self, value):
        with socket.socket(type=socket.SOCK_DGRAM) as source:
            for payload in payloads(value):
                source.sendto(payload, ("127.0.0.1", self.port))

    def observe(self, value, *arguments):
        command = self.start_live("--seconds", 60, *arguments)
        if value is not None:
            self.send(value)
        command.process.terminate()
        return command.finish()

    def writing(self, flag, name):
        if flag in ("--output", "--record"):
            return ("run", self.config, "--pcap", self.capture, flag, name)
        return ("inspect", self.capture, flag, name)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


FLAGS = ["--output", "--record", "--plot", "--emit-config"]


@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.parametrize("kind", ["capture", "config", "text"])
def test_a_file_of_the_users_is_replaced_only_by_force(folder, flag, kind):
    precious = folder.path / "precious"
    data = b"notes" if kind == "text" else getattr(folder, kind).read_bytes()
    precious.write_bytes(data)
    refused = folder.run(*folder.writing(flag, precious))
    assert (refused.status, precious.read_bytes()) == (2, data)
    assert "--force" in refused.text
    assert folder.run(*folder.writing(flag, precious), "--force").status == 0
    assert precious.read_bytes() != data


@pytest.mark.parametrize("flag", FLAGS)
def test_a_command_replaces_an_empty_file_and_its_own_output_until_that_is_changed(folder, flag):
    output = folder.path / "output"
    output.touch()
    for _ in range(2):
        run = folder.run(*folder.writing(flag, output))
        assert run.status == 0, run.text
    if flag != "--plot":
        with output.open("ab") as file:
            file.write(b"# mine\n")
        assert folder.run(*folder.writing(flag, output)).status == 2


@pytest.mark.parametrize("flag", ["--output", "--record"])
def test_what_a_live_run_wrote_survives_every_later_run(folder, flag):
    output = folder.path / ("night.npy" if flag == "--output" else "night.pcap")

    def value_in(path):
        return np.load(path)[0] if flag == "--output" else next(read_payloads(path))[4]

    assert folder.observe(1, flag, output).status == 0
    assert folder.convert(flag, output).status == 2
    assert "left as it was" in folder.observe(None, flag, output).text
    for value in (2, 3):
        assert "moved the earlier" in folder.observe(value, flag, output).text
    kept = list(folder.path.glob(f"night.2*{output.suffix}"))
    assert (value_in(output), sorted(map(value_in, kept))) == (3, [1, 2])
    for path in kept if flag == "--output" else []:
        assert {each.name for each in folder.path.glob(f"{path.name}.*")} == {
            f"{path.name}.gaps.csv",
            f"{path.name}.meta.json",
        }


def test_the_files_that_were_beside_a_live_runs_samples_are_kept_and_refuse_nothing(folder):
    output = folder.path / "night.npy"
    folder.observe(1, "--output", output)
    output.rename(folder.path / "renamed.npy")
    assert folder.convert("--output", output).status == 0
    [kept] = folder.path.glob("night.2*.meta.json")
    assert '"live"' in kept.read_text()


@pytest.mark.parametrize("flag", ["--output", "--record"])
@pytest.mark.parametrize("has_old_file", [False, True])
def test_a_run_ends_and_fails_when_its_folder_is_deleted(folder, flag, has_old_file):
    doomed = folder.path / "doomed"
    doomed.mkdir()
    if has_old_file:
        (doomed / "a").write_text("old")
    command = folder.start_live("--seconds", 100, flag, doomed / "a")
    folder.send(1)
    time.sleep(0.3)
    shutil.rmtree(doomed)
    run = command.finish()
    assert run.status == 1
    assert "was deleted while it was being written" in run.text
    assert "Record complete" not in run.text
    assert "up to the error are in" not in run.text
    assert run.result["rx"][0]["seconds"] < 50


def test_a_run_that_places_nothing_fails(folder):
    run = folder.convert("--set", "interfaces.0.rx.reorder_configs.0.packet_size=50")
    assert run.status != 0
    assert "placed none of its 64 packets" in run.text


def test_a_run_that_only_listens_has_no_time_limit_and_warns_as_it_goes(folder):
    command = folder.start_live("--set", "interfaces.0.rx.reorder_configs.0.packet_size=50")
    try:
        folder.send(1)
        command.wait_for("malformed")
    finally:
        command.process.terminate()
    assert command.finish().result["settings"]["seconds"] == 0
