import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("transformers", reason="scripts/inference-env installs it")

EXAMPLE = Path(__file__).parents[2] / "examples" / "prefill_decode.py"


@pytest.mark.parametrize("api", [[], ["--nixl"]], ids=["gpuwire", "nixl"])
def test_a_moved_cache_gives_the_tokens_of_a_single_process(api):
    if api:
        pytest.importorskip("nixl", reason="NIXL is not installed; docs/nixl.md says how")
    flags = ["--model", "distilbert/distilgpt2", "--device", "cpu", "--tokens", "12", *api]
    outcome = subprocess.run(
        [sys.executable, EXAMPLE, *flags], capture_output=True, text=True, timeout=900
    )
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert "of 6 layers by" in outcome.stdout
    assert "The tokens equal" in outcome.stdout
