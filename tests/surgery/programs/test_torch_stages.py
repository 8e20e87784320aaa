"""Looking into the stages of a torch program."""

import math

import numpy as np
import pytest
import torch

import gsurg
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.runtimes.session import Probe
from gsurg.surgery.storage.scratch import Scratch
from support.torch_tools import Lambda, program_of, saved


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.sin(x).relu_()


X = np.array([-1, 1], np.float32)


def test_a_probed_value_is_as_it_was_computed():
    with Scratch() as scratch:
        program = load_program(torch.export.export(Model(), (torch.zeros(2),)), scratch)
        np.testing.assert_allclose(program.session(Probe(["sin"]))({"x": X})["sin"], np.sin(X), 1e-6)


def test_a_kept_edge_stage_runs_once_it_is_trusted(cli, tmp_path):
    torch.export.save(torch.export.export(Model(), (torch.zeros(2),)), "m.pt2")
    assert cli("apply", "m.pt2", "-o", "m.pte", "--keep-stages").code == 0
    stage = next(tmp_path.glob("*.run/stages/*.edge"))
    with Scratch() as scratch:
        with pytest.raises(gsurg.InputError, match="--trust-pt2"):
            load_program(stage, scratch)
        program = load_program(stage, scratch, trust_pt2=True)
        [result] = program.session()({"x": X}).values()
    assert program.level == "edge"
    np.testing.assert_allclose(result, np.maximum(np.sin(X), 0), 1e-6)


def leaky_sum(m, x):
    y = x + m.total
    m.total[:].mul_(0.5).add_(x)
    return y


def stateful():
    return program_of(Lambda(leaky_sum, total=torch.zeros(2)), torch.zeros(2))


@pytest.mark.parametrize("is_functional", [False, True])
def test_a_loaded_program_keeps_its_buffers_from_call_to_call(is_functional, tmp_path):
    program = stateful().run_decompositions({}) if is_functional else stateful()
    model = gsurg.load(saved(program, tmp_path / "m.pt2"))
    assert [model({"inputs_0": X})["output"][1] for _ in range(3)] == [1, 2, 2.5]


@pytest.mark.slow
def test_each_sample_starts_from_the_stored_buffers_of_a_pte_file(tmp_path):
    gsurg.apply(stateful(), [], output=(path := tmp_path / "m.pte"), verify=False)
    with Scratch() as scratch:
        run = load_program(path, scratch).session()
        assert [run({"inputs_0": X})["output"][1] for _ in range(2)] == [1, 1]


def test_a_run_does_not_write_into_the_users_parameters():
    def count(m, x):
        with torch.no_grad():
            m.count[1:].add_(1)
        return x + m.count

    module = Lambda(count)
    module.count = torch.nn.Parameter(torch.zeros(2))
    with Scratch() as scratch:
        run = load_program(program_of(module, torch.zeros(2)), scratch).session()
        assert [run({"inputs_0": X})["output"][1] for _ in range(2)] == [2, 2]
    assert not module.count.any()


@pytest.mark.slow
def test_what_a_branch_returns_is_part_of_its_row():
    def branch(m, x):
        return torch.cond(x.sum() > 1e9, lambda x: (x.sin(), x.cos()), lambda x: (x + 1, x + 2), (x,))

    def swap(program):
        output = program.graph_module.true_graph_0.graph.output_node()
        output.args = (output.args[0][::-1],)
        program.graph_module.true_graph_0.recompile()

    with pytest.raises(gsurg.CheckError, match="then branch"):
        gsurg.apply(program_of(Lambda(branch), torch.zeros(2)), [swap])


@pytest.mark.slow
def test_a_size_that_is_rounded_inside_a_branch_can_be_saved(tmp_path):
    def branch(m, x):
        return torch.cond(x.sum() > 0, lambda x: x * math.ceil(x.shape[0] / 3), lambda x: x + 2, (x,))

    gsurg.apply(
        program_of(Lambda(branch), torch.zeros(5), axis=0), [], output=tmp_path / "m.pt2", verify=False
    )
    module = torch.export.load(tmp_path / "m.pt2").module()
    assert [module(torch.ones(size))[0] for size in (3, 4, 7)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda m, x: {"a.b": x + 1, "c d": x + 2}, ["a.b", "c d"]),
        (lambda m, x: {"a": (x + 1, x + 2), "b": None}, ["output_0", "output_1"]),
    ],
)
def test_outputs_keep_their_keys_and_take_no_others(function, names, tmp_path):
    source = saved(program_of(Lambda(function), torch.zeros(2)), tmp_path / "m.pt2")
    result = gsurg.apply(source, [], verify=False).model
    assert result.module()(torch.zeros(2)).keys() == function(None, X).keys()
    assert [port["name"] for port in gsurg.info(source)["outputs"]] == names


def test_a_wrong_update_of_a_buffer_shows_on_later_calls():
    def slower_decay(program):
        for node in program.graph.nodes:
            if "mul" in node.name:
                node.args = (node.args[0], 0.9)

    with pytest.raises(gsurg.CheckError, match="after 8 calls"):
        gsurg.apply(stateful(), [slower_decay])


@pytest.mark.slow
def test_buffers_survive_lowering_and_an_onnx_file_cannot_hold_them(tmp_path):
    report = gsurg.apply(stateful(), [], output=tmp_path / "m.pte").report
    assert report["verified"] and any("after 8 calls" in each for each in report["further_samples"])
    with pytest.raises(gsurg.CheckError, match=r"update the model's buffers.*\n.*inputs and outputs"):
        gsurg.apply(stateful(), [], output=tmp_path / "m.onnx")
