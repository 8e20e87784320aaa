"""`fold` on what torch's exporters write."""

import pytest
import torch

from gsurg.testing import check_pass
from support import torch_heads
from support.onnx_tools import noise, ops, run, snr

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("style", ["raw", "legacy"])
def test_weight_norm(style, tmp_path):
    torch.manual_seed(0)
    module = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(128, 128, 7)).eval()
    source = torch_heads.export(module, torch.randn(2, 128, 20), tmp_path / "in.onnx", style)
    result = check_pass("fold", source, changes=None)
    x = noise(1, 128, 30)
    assert ops(result.model) == ["Conv"]
    assert snr(module(torch.from_numpy(x)).detach().numpy(), run(result.model, x=x).popitem()[1]) > 110
