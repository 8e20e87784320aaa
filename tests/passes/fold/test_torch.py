"""`fold` on torch programs and their exports."""

import pytest
import torch

import gsurg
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


class Tables(torch.nn.Module):
    """Multiplies by tables of 16 kB, each of which repeats one number."""

    def __init__(self, count):
        super().__init__()
        self.numbers = torch.nn.ParameterList(torch.full((1,), 1 + index / 9) for index in range(count))

    def forward(self, x):
        for number in self.numbers:
            x = x * number.repeat(4000)
        return x


@pytest.mark.parametrize(
    ("count", "spelling", "left"), [(3, "fold", 0), (5, "fold", 5), (5, "fold:max_growth_mb=0.05", 2)]
)
def test_growth_is_counted_over_the_whole_program(count, spelling, left):
    program = torch.export.export(Tables(count), (torch.ones(1),))
    result = gsurg.apply(program, [spelling]).model
    assert sum(node.target is torch.ops.aten.repeat.default for node in result.graph.nodes) == left
