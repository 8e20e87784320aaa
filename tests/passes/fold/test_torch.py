"""`fold` on a torch program."""

import pytest
import torch

import gsurg
from support.torch_tools import Lambda, convolution, noise, ops, program_of, snr, stage

pytestmark = pytest.mark.slow


def folded(module, *inputs):
    result = gsurg.apply(program_of(module, *inputs), "fold:max_growth_mb=0")
    return result.model, stage(result, "fold")


def test_fold_computes_weight_norm():
    module, x = convolution(), noise(1, 4, 9)
    program, _ = folded(module, x)
    assert ops(program) == ["conv1d", "relu"]
    assert len(program.state_dict) + len(program.constants) == 2
    assert snr(module(x), program.module()(x)) > 130


def test_fold_leaves_noise_state_and_what_would_grow():
    def forward(m, x):
        m.count.add_(1)
        return x + torch.randn(200) + m.row.repeat(200, 1) + m.count * 2

    program, report = folded(Lambda(forward, row=noise(200), count=torch.zeros(1)), noise(200, 200))
    assert {"randn", "repeat", "mul"} <= set(ops(program))
    assert "0.16 MB" in report["declined"][0]["reason"]


def test_fold_leaves_a_split_whose_piece_is_an_output():
    def forward(m, x):
        first, second = (2 * m.table).chunk(2)
        return x + first, second

    module, x = Lambda(forward, table=noise(8)), noise(4, seed=1)
    program, _ = folded(module, x)
    assert ops(program) == ["chunk", "add"]
    assert all(map(torch.equal, module(x), program.module()(x)))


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
