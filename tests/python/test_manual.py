"""Runs the manual's listings as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import script

import gpuwire

ROOT = Path(__file__).parents[2]


def listings(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_shell(commands, folder):
    programs = [Path(sys.executable).parent, Path(gpuwire.__file__).parent / "bin"]
    environment = os.environ | {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        "PYTHONPATH": str(Path(gpuwire.__file__).parents[1].absolute()),
    }
    return subprocess.run(
        ["bash", "-ec", commands],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def run(commands, folder):
    done = run_shell(commands, folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "promised"),
    [
        ("radio", ["placed=1004", "missing=20", "The tone is at 300 kHz"]),
        ("detector", ["Frame 2 has 31 of 32 strips"]),
        ("tone", ["The tone is at 100.125 MHz", "lost=27", "missing=27"]),
        ("kv-cache", ["Block 20 of layer 7 holds 17", "decode has read request 1"]),
    ],
)
def test_a_tutorial_prints_and_draws_what_it_promises(name, promised, tmp_path):
    pytest.importorskip("matplotlib")
    if name == "radio" and gpuwire.gpu_count() > 0:
        pytest.importorskip("cupy")
    page = ROOT / "docs" / "tutorials" / f"{name}.md"
    printed = ""
    for language, text in listings(page):
        if language == "sh":
            printed += run(text, tmp_path)
        else:
            (tmp_path / text.split()[1]).write_text(text)
    for words in promised:
        assert f"`{words}`" in page.read_text()
        assert words in printed
    if name == "kv-cache":
        assert (tmp_path / "descriptor").stat().st_mode & 0o077 == 0
    for picture in re.findall(r"\.\./images/(\w+\.png)", page.read_text()):
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")


def test_the_tuning_guide_gives_the_commands_that_doctor_gives(tmp_path):
    sets = 'cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" os_index="0"'
    parts = f'<object type="NUMANode" {sets}/><object type="PU" {sets}/>'
    whole = f'<object type="Machine" {sets}>{parts}</object>'
    machine = {
        "topology.xml": f'<topology version="2.0">{whole}</topology>',
        "proc/sys/net/core/rmem_max": "212992",
        "proc/sys/net/core/wmem_max": "212992",
        "proc/meminfo": "HugePages_Free: 0\nHugepagesize: 2048 kB",
        "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "powersave",
    }
    for name, text in machine.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    findings = run("gpuwire doctor --root . --topology topology.xml", tmp_path)
    fixes = re.findall(r"run: ((?:sysctl|cpupower) .*)", findings)
    assert len(fixes) >= 4
    for fix in fixes:
        assert f"`{fix}`" in (ROOT / "docs" / "tuning.md").read_text()


def test_the_commands_of_the_readme_work():
    text = "".join(text for language, text in listings(ROOT / "README.md") if language == "sh")
    commands = [line for line in text.splitlines() if line.startswith("gpuwire ")]
    assert "Data verified" in run("\n".join(commands), ROOT)


@pytest.fixture(scope="module")
def radio(tmp_path_factory):
    """A folder with the radio tutorial's files, which the other pages take for granted."""
    folder = tmp_path_factory.mktemp("radio")
    for language, text in listings(ROOT / "docs" / "tutorials" / "radio.md"):
        if language != "sh":
            (folder / text.split()[1]).write_text(text)
    (folder / "examples").symlink_to(ROOT / "examples")
    run(
        """python make_capture.py
        gpuwire bench reorder --device cpu --size 1K --total 1M --iters 3 --json before.json
        for name in after main branch; do cp before.json $name.json; done""",
        folder,
    )
    return folder


def commands_of_the_manual():
    """All that start with `gpuwire`, unless they need a second host, a NIC, NIXL or a value."""
    needs_more = r"10\.0\.0|mlx5|rdma|nixl enable|\.\.\."
    for page in sorted((ROOT / "docs").glob("*.md")):
        text = "".join(text for language, text in listings(page) if language == "sh")
        for line in text.splitlines():
            if line.startswith("gpuwire ") and not re.search(needs_more, line):
                yield pytest.param(page.stem, line, id=f"{page.stem}: {line.split('#')[0].strip()}")


@pytest.mark.parametrize(("page", "line"), list(commands_of_the_manual()))
def test_a_command_works_as_printed(radio, page, line):
    # A reader presses Ctrl-C to end a command that listens, or one that takes long.
    done = run_shell(f"timeout --preserve-status --signal INT 1.5 {line}", radio)
    if (
        "error[device]" in done.stderr
        and page in ("performance", "plugins")
        and gpuwire.gpu_count() == 0
    ):
        pytest.skip("the page says that it needs a GPU")
    assert done.returncode == 0, done.stderr


PYTHON_PRELUDE = """
import functools, gpuwire, numpy as np
from support import config, frame_of, send

# The radio is a capture here, and NumPy takes the tensors.
torch, model = np, lambda samples, present: seen.append(samples.shape)
real_stream, seen = gpuwire.Stream, []
gpuwire.Stream = functools.partial(real_stream, pcap="radio.pcap", portable=True)
"""
# What goes before and after each listing of the Python page.
AROUND_PYTHON_LISTINGS = [
    ("gpuwire.Stream = real_stream", "assert present.sum() == 1004"),
    ("", "assert len(seen) == 16"),
    ("", "assert count == gpuwire.read_samples('night.h5')[1][:].sum() == 1004"),
    (
        """
stream = real_stream(config(), overrides=["interfaces.rx.queues.timeout_us=1000"])
send(stream, [frame_of(1, port=6000)])
handle = lambda flow, payload: seen.append(payload)
class OneBurst:
    rx, tx = lambda self, name: [stream_.rx(name).next(20)], stream.tx
stream_, stream = stream, OneBurst()
""",
        "assert seen == [frame_of(1)[42:]] and stream_.rx().next(20)",
    ),
    (
        """
tensor, target = np.zeros((3, 16, 4, 8)), gpuwire.TransferEngine()
kept = target.register({"k": np.ones((5, 16, 8, 8)), "by_head": np.full((1, 4, 16, 8), 2.0)})
theirs, our_blocks, their_blocks = target.descriptor, [2], [4]
""",
        "assert tensor.mean((1, 2, 3)).tolist() == [2, 0, 1]",
    ),
    (
        """
tensor, target = np.ones(64 * 4096, np.uint8), gpuwire.TransferEngine()
memory = target.allocate(64 * 4096)
theirs = memory.descriptor
""",
        "assert np.asarray(memory).all()",
    ),
    (
        """
engine, target = gpuwire.TransferEngine(), gpuwire.TransferEngine()
block_bytes, blocks_in_a_layer, our_indices, their_indices = 8, 2, [3], [0]
tensors, kept = [np.zeros((2, 8), np.uint8) for _ in "ab"], target.register(np.ones(16, np.uint8))
theirs = target.descriptor
""",
        "assert tensors[1][1].all() and target.next_notification(20).text == b'request 17'",
    ),
    (
        """
import asyncio
engine, target, tensor = gpuwire.TransferEngine(), gpuwire.TransferEngine(), np.zeros(4)
k, kept = engine.register(tensor), target.register(np.ones(4), name="k")
prefill = engine.connect(target.descriptor)
target.connect(engine.descriptor).notify("go")
""",
        "asyncio.run(fetch_when_told())\n"
        "assert tensor.all() and target.next_notification(20).text == b'go'",
    ),
    ("", "assert logging.getLogger('gpuwire').level == logging.ERROR"),
]


@pytest.mark.parametrize("number", range(len(AROUND_PYTHON_LISTINGS)))
def test_a_python_listing_works(radio, number):
    texts = [text for _, text in listings(ROOT / "docs" / "python.md")]
    assert len(texts) == len(AROUND_PYTHON_LISTINGS)
    if number == 1 and gpuwire.gpu_count() > 0:
        pytest.skip("NumPy cannot stand in for PyTorch with batches on a GPU")
    before, after = AROUND_PYTHON_LISTINGS[number]
    listing = texts[number].replace("10.0.0.1", "127.0.0.1")
    outcome = script(
        f"import os; os.chdir({str(radio)!r})\n{PYTHON_PRELUDE}{before}\n{listing}{after}"
    )
    assert outcome.returncode == 0, outcome.stderr
