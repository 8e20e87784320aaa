"""A user's pass may write into a torch program's weights, and is checked all the same."""

import pytest
import torch
from torch import nn

import gsurg
from support.torch_tools import noise, program_of, runner, snr, stage

pytestmark = pytest.mark.slow


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False))


def test_a_spoiled_weight_is_caught_and_the_input_stays_whole(tmp_path):
    def double(program):
        program.state_dict["0.weight"].data.mul_(2)

    module = layers()
    with pytest.raises(gsurg.CheckError, match=r"(?s)double failed.*module 0"):
        gsurg.apply(program_of(module, noise(2, 8)), double, tmp_path / "m.pt2")
    assert torch.equal(module[0].weight, layers()[0].weight)


def test_only_written_weights_count_as_changed(tmp_path):
    def look(program):
        pass

    def rebalance(program):
        program.state_dict["0.weight"].data.mul_(2)
        program.state_dict["1.weight"].data.div_(2)

    x = noise(2, 8)
    result = gsurg.apply(program_of(layers(), x), [look, rebalance], tmp_path / "m.pt2")
    assert [stage(result, name)["status"] for name in ("look", "rebalance")] == ["unchanged", "changed"]
    assert torch.equal(result.model.state_dict["0.weight"], 2 * layers()[0].weight)
    assert snr(layers()(x), runner(tmp_path / "m.pt2")(x)[0]) > 120
