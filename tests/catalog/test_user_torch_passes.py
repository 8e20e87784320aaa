"""Users' own passes on torch programs."""

import pytest
import torch

import gsurg
from support.torch_tools import Lambda, convolution, noise, ops, program_of, runner, snr, stage

pytestmark = pytest.mark.slow


def retarget(graph, old, new):
    for node in graph.nodes:
        if old in str(node.target):
            node.target = new


def test_a_wrong_pass_is_traced_to_its_node_and_leaves_the_input_alone():
    def wrong(program):
        retarget(program.graph, "relu", torch.ops.aten.abs.default)

    program = program_of(Lambda(lambda m, x: m.net(x).exp(), net=convolution()), noise(1, 4, 9))
    with pytest.raises(gsurg.CheckError, match=r"First diverging value: 'relu'.*module net\.1"):
        gsurg.apply(program, wrong)
    assert "relu" in ops(program)


def test_a_pass_of_the_users_runs_on_the_edge_program(tmp_path):
    from executorch.exir.dialects._ops import ops as dialects
    from executorch.exir.pass_base import ExportPass

    class ReluAsClamp(ExportPass):
        def call_operator(self, op, args, kwargs, meta):
            if op == dialects.edge.aten.relu.default:
                return super().call_operator(dialects.edge.aten.clamp.default, (*args, 0.0), {}, meta)
            return super().call_operator(op, args, kwargs, meta)

    def look(edge, context):
        context.note(f"{edge.dialect} {sum('clamp' in str(node.target) for node in edge.graph.nodes)}")

    module, x = convolution(), noise(1, 4, 9)
    result = gsurg.apply(program_of(module, x), [ReluAsClamp(), look], tmp_path / "m.pte", keep_stages=True)
    assert [each["level"] for each in result.report["stages"]] == [
        "aten",
        "edge",
        "edge",
        "edge",
        "pte",
        "pte",
    ]
    assert stage(result, "look")["notes"] == ["EDGE 1"]
    assert snr(module(x), runner(tmp_path / "m.pte")(x)[0]) > 100
