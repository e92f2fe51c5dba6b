"""Files that earlier releases wrote, one of each format version. Never change those in `stored`.

tests/command/plugin_test.cpp does the same for the plug-in ABI.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from running import Command

import gpuwire

STORED = Path(__file__).parent / "stored"


def convert(folder, *arguments):
    capture = ("--pcap", STORED / "recording.pcap")
    run = Command(folder, "run", STORED / "config-1.yaml", *capture, *arguments).finish()
    assert run.status == 0, run.text
    return run


def leaves(value, path=""):
    """Each value of a JSON document, by its path."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {k: v for name, item in value.items() for k, v in leaves(item, f"{path}/{name}").items()}


@pytest.mark.parametrize(
    ("name", "same_bytes", "same_values"),
    [
        ("samples.npy", ["samples.npy.gaps.csv"], ["samples.npy.meta.json"]),
        ("samples.sigmf-data", [], ["samples.sigmf-meta"]),
    ],
)
def test_a_config_and_a_recording_give_the_same_output(tmp_path, name, same_bytes, same_values):
    convert(tmp_path, "--output", tmp_path / name)
    for each in (name, *same_bytes):
        assert (tmp_path / each).read_bytes() == (STORED / each).read_bytes()
    for each in same_values:
        then, now = (leaves(json.loads((at / each).read_text())) for at in (STORED, tmp_path))
        then.pop("/global/core:recorder", None)  # It names the release.
        assert then.items() <= now.items()


def test_a_stored_output_is_read_lazily():
    expected = gpuwire.read_capture(STORED / "config-1.yaml", STORED / "recording.pcap")
    for lazy, whole in zip(gpuwire.read_samples(STORED / "samples.npy"), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(lazy), whole, strict=True)


def test_an_output_that_does_not_say_where_it_came_from_is_not_replaced(tmp_path):
    for path in STORED.glob("samples.npy*"):
        shutil.copy(path, tmp_path)
    arguments = ("--pcap", STORED / "recording.pcap", "--output", tmp_path / "samples.npy")
    assert Command(tmp_path, "run", STORED / "config-1.yaml", *arguments).finish().status == 2


def test_a_result_opens_and_a_new_one_has_all_its_keys(tmp_path):
    stored = STORED / "result-1.json"
    assert Command(tmp_path, "report", stored, "-o", tmp_path / "page.html").finish().status == 0
    assert "samples" in (tmp_path / "page.html").read_text()

    files = ("--output", tmp_path / "a.npy", "--record", tmp_path / "a.bin")
    now = leaves(convert(tmp_path, *files, "--record-format", "raw").result)
    lists = ("/warnings/", "/substitutions/", "/machine/")  # Their lengths follow the machine.
    then = leaves(json.loads(stored.read_text()))
    assert {key for key in then if not key.startswith(lists)} - now.keys() == set()
