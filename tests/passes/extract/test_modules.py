"""`extract` by the path of a torch module."""

import pytest
import torch

from gsurg.testing import check_pass
from support import torch_heads
from support.onnx_tools import interface, noise, run, snr

pytestmark = pytest.mark.slow


class Regroup(torch.nn.Module):
    """Needs its input's length, which exporters compute from the whole model's."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 3)

    def forward(self, x):
        return self.linear(x.transpose(1, 2).reshape(x.shape[0], x.shape[2] * 2, 3))


class Nested(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.front = torch.nn.Sequential(torch.nn.Conv1d(4, 6, 3, stride=2), torch.nn.Tanh())
        self.back = torch.nn.Sequential(Regroup(), torch.nn.Softmax(-1))

    def forward(self, x):
        return self.back(self.front(x * 2)) + 1


@pytest.mark.parametrize("style", ["raw", "optimized", "legacy"])
def test_extract_by_module_equals_that_module(style, tmp_path):
    module = Nested().eval()
    source = torch_heads.export(module, torch.randn(2, 4, 21), tmp_path / "in.onnx", style)
    for scope, part, x in (
        ("front", module.front, noise(3, 4, 30)),
        ("back.0", module.back[0], noise(3, 6, 11)),
    ):
        result = check_pass(f"extract:scope={scope}", source).model
        [(name, shape)] = interface(result)[0].items()
        [got] = run(result, **{name: x}).values()
        assert snr(part(torch.from_numpy(x)).detach().numpy(), got) > 110
        assert [isinstance(dim, str) for dim in shape] == [True, False, True]
