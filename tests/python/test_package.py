"""The stubs, and the wheel as a stranger would use it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import python

import gpuwire

ROOT = Path(__file__).parents[2]


def test_the_stubs_are_current(tmp_path):
    pytest.importorskip("nanobind")
    made = tmp_path / "made.pyi"
    flags = ["-P", "-p", ROOT / "python" / "stubs.pattern", "-m", "gpuwire._native"]
    python("-m", "nanobind.stubgen", *flags, "-o", made, check=True)
    kept = Path(gpuwire.__file__).with_name("_native.pyi")
    assert made.read_text() == kept.read_text(), "Build the target gpuwire_stubs."


@pytest.mark.skipif("GPUWIRE_WHEEL_BUILD" not in os.environ, reason="ctest sets this one up")
def test_a_wheel_works_outside_the_checkout(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(*words):
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
    settings = os.environ["GPUWIRE_WHEEL_BUILD"].split()
    run(*pip, "wheel", "--no-build-isolation", "--no-deps", *settings, ROOT)
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    own = tmp_path / "env" / "bin"
    run(*pip, "--python", own / "python", "install", *tmp_path.glob("gpuwire-*.whl"))

    place = Path(run(own / "python", "-c", "import gpuwire; print(gpuwire.__file__)").strip())
    assert place.is_relative_to(tmp_path)
    assert {"py.typed", "_native.pyi"} <= {path.name for path in place.parent.iterdir()}
    assert run(own / "gpuwire", "--version") == f"gpuwire {gpuwire.__version__}\n"
    for part in ["include/gpuwire/gpuwire.h", "lib/cmake/gpuwire", "lib/pkgconfig/gpuwire.pc"]:
        assert (place.parent / part).exists()
    assert (place.parent / "lib/gpuwire/nixl/libplugin_GPUWIRE.so").exists()
    briefly = ["--seconds", "0.05", "--warmup-seconds", "0"]
    assert str(place.parent) in run(own / "gpuwire", "bench", "plugin", "cpu", *briefly)
    assert "AvgBW" in run(own / "python", "-m", "gpuwire.bench", "xfer", "--local", "--iters", "5")
