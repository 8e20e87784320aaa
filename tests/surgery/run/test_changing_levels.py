"""Which conversions a run puts in, and what it needs installed for them."""

import subprocess
import sys

import pytest

from support import onnx_tools
from support.torch_tools import convolution, noise, program_of, saved

pytestmark = pytest.mark.slow


def test_a_chain_with_no_way_to_its_output_is_refused(cli):
    outcome = cli("apply", onnx_tools.VOC, "-o", "voc.pte")
    assert outcome.code == 2
    assert "Use .onnx" in outcome.err


def test_onnx_work_imports_no_torch():
    code = f"import gsurg, sys; gsurg.apply({str(onnx_tools.VOC)!r}, ['split-complex', 'lower-istft'])"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)


def test_a_missing_extra_says_what_to_install(cli, tmp_path, monkeypatch):
    path = saved(program_of(convolution(), noise(1, 4, 9)), tmp_path / "m.pt2")
    monkeypatch.setattr("gsurg.surgery.extras.find_spec", lambda name: None if name == "executorch" else name)
    assert "pip install '.[edge]'" in cli("apply", path, "-o", "m.pte").err
