"""Runs the manual's listings as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gpuwire

ROOT = Path(__file__).parents[2]


def listings(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run(commands, folder):
    programs = [Path(sys.executable).parent, Path(gpuwire.__file__).parent / "bin"]
    environment = os.environ | {
        "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
        "PYTHONPATH": str(Path(gpuwire.__file__).parents[1].absolute()),
    }
    done = subprocess.run(
        ["bash", "-ec", commands],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "promised"),
    [
        ("radio", ["placed=1004", "missing=20", "The tone is at 300 kHz"]),
        ("detector", ["Frame 2 has 31 of 32 strips"]),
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
    [picture] = re.findall(r"\.\./images/(\w+\.png)", page.read_text())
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
