"""`diff` and `inspect` on torch programs, and across levels."""

import copy

import pytest
import torch
from torch import nn

import gsurg
from support.torch_tools import noise, program_of

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levels")
    torch.manual_seed(0)
    layers = nn.Conv1d(4, 8, 3), nn.ReLU(inplace=True), nn.Conv1d(8, 8, 3), nn.Tanh(), nn.Conv1d(8, 2, 1)
    right = nn.Sequential(*layers, nn.ReflectionPad1d(2)).eval()
    wrong = copy.deepcopy(right)
    wrong[2].weight.data *= 1.02
    for name, module in (("right", right), ("wrong", wrong)):
        torch.export.save(
            program_of(module, noise(1, 4, 20), axis=-1, low=8, high=100), folder / f"{name}.pt2"
        )
        gsurg.apply(folder / f"{name}.pt2", [], folder / f"{name}.onnx")
    gsurg.apply(folder / "right.pt2", [], folder / "right.pte", keep_stages=True)
    return folder


@pytest.mark.parametrize("other", ["right.pt2", "right.onnx", "right.pte"])
def test_a_program_agrees_with_what_it_became(cli, files, other):
    outcome = cli("diff", files / "right.pt2", files / other, "--json")
    assert outcome.code == 0 and outcome.json["first_divergence"] is None


@pytest.mark.parametrize("other", ["wrong.pt2", "wrong.onnx"])
def test_a_scaled_weight_is_found_at_any_level(cli, files, other):
    found = cli("diff", files / "right.pt2", files / other, "--json").json
    assert [(each["scope"], each["op"]) for each in found["introduced"]] == [("2", "conv1d")]


def test_a_pte_differs_at_its_output_since_it_shows_nothing_else(cli, files):
    outcome = cli("diff", files / "wrong.pt2", files / "right.pte", "--json")
    assert outcome.code == 1 and outcome.json["first_divergence"]["value"] == "output"


def test_a_pte_shows_its_delegates_and_the_rest(cli, files):
    outcome = cli("inspect", files / "right.pte")
    assert outcome.code == 0 and "XnnpackBackend" in outcome.out and "index" in outcome.out


def test_a_run_opens_across_its_levels(cli, files):
    found = cli("inspect", files / "right.pte.run", "--json").json
    assert [each["level"] for each in found["stages"]] == ["aten", "edge", "pte", "pte"]
    assert found["comparison"]["agree"]


def test_the_edge_stage_of_a_run_has_inner_values(cli, files):
    stages = files / "right.pte.run/stages"
    found = cli("diff", files / "wrong.pt2", next(stages.glob("01-*.edge")), "--trust-pt2", "--json").json
    assert found["first_divergence"]["scope"] == "2"
