"""What each release promised. Its folder holds programs written for it, and files that it wrote.

Never change those folders: a test that fails here has found a broken promise.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from socket import SOCK_STREAM

import pytest
from running import PROGRAMS, free_port

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/command_lines.txt"))


def gpuwire(folder, *arguments):
    done = subprocess.run(
        [PROGRAMS / "gpuwire", *arguments], cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


def keys_of(value, path=""):
    """The path of each value. What depends on the machine or on the traffic may be absent."""
    if isinstance(value, list):
        return {key for item in value for key in keys_of(item, path)}
    if isinstance(value, dict):
        return {key for name, item in value.items() for key in keys_of(item, f"{path}/{name}")}
    return set() if path in ("/warnings", "/substitutions") or value is None else {path}


def each(pattern):
    paths = [path for release in RELEASES for path in sorted(release.glob(pattern))]
    return pytest.mark.parametrize("path", paths, ids=lambda path: "/".join(path.parts[-3:]))


@pytest.mark.parametrize(
    ("release", "name", "line"),
    [
        pytest.param(release, *line.split(": "), id=f"{release.name}/{line.split(':')[0]}")
        for release in RELEASES
        for line in (release / "command_lines.txt").read_text().splitlines()[1:]
    ],
)
def test_a_command_line_runs_and_its_result_has_lost_no_key(tmp_path, release, name, line):
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    gpuwire(tmp_path, *line.format(port=free_port(SOCK_STREAM)).split(), "--json", "now.json")
    then = json.loads((release / "results" / f"{name}.json").read_text())
    now = json.loads((tmp_path / "now.json").read_text(), object_hook=without_nulls)
    assert keys_of(then) - keys_of(now) == set()


def without_nulls(fields):
    return {key: "unknown" if value is None else value for key, value in fields.items()}


@each("configs/*.yaml")
def test_a_config_is_valid(tmp_path, path):
    gpuwire(tmp_path, "check", path)


@each("results/*.json")
def test_a_result_opens(tmp_path, path):
    gpuwire(tmp_path, "report", path, "-o", "page.html")
    assert json.loads(path.read_text())["command"] in (tmp_path / "page.html").read_text()


@each("files/recording.pcap")
def test_a_recording_gives_the_same_samples_and_gaps(tmp_path, path):
    gpuwire(tmp_path, "run", path.parent / "stream.yaml", "--pcap", path, "--output", "samples.npy")
    for name in "samples.npy", "samples.npy.gaps.csv":
        assert (tmp_path / name).read_bytes() == (path.parent / name).read_bytes()


@each("program.py")
def test_a_python_program_runs(path):
    subprocess.run([sys.executable, path], check=True, timeout=120)
