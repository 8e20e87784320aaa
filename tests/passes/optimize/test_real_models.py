"""Real models, verified on made-up inputs."""

import subprocess
import sys

import pytest

import gsurg
from gsurg.testing import check_pass
from support import hub, smollm2
from support.onnx_tools import VOC

pytestmark = pytest.mark.slow

# The fewest nodes that onnxsim 0.8.1, OnnxSlim 0.1.98, onnxscript 0.7.2 or Polygraphy leaves.
BEST_PEER = {"minilm": 454, "piper": 2613, "kokoro": 2451, "smollm2": 2027}


def test_the_example():
    check_pass("optimize", VOC)


def optimized(source, tmp_path):
    report = gsurg.apply(source, ["optimize"], tmp_path / "out.onnx").report
    first, _, last = report["stages"]
    assert report["verified"] and last["bytes"] <= first["bytes"]
    again = gsurg.apply(tmp_path / "out.onnx", ["optimize"], verify=False).report
    assert again["stages"][1]["status"] == "unchanged"
    return first["nodes"], last["nodes"]


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.long] * (n == "kokoro")) for n in hub.FILES]
)
def test_hub_models(name, tmp_path):
    before, after = optimized(hub.fetch(name), tmp_path)
    assert after < 0.85 * BEST_PEER.get(name, before)


@pytest.mark.hub
@pytest.mark.long
def test_raw_smollm2(tmp_path):
    hub.download(smollm2.REPOSITORY, "model.safetensors")
    subprocess.run([sys.executable, smollm2.__file__, tmp_path / "in.onnx"], check=True, capture_output=True)
    assert optimized(tmp_path / "in.onnx", tmp_path)[1] < BEST_PEER["smollm2"]
