"""Conversions between levels, lowering, folding, and users' own passes on torch programs."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import gsurg
from support import onnx_tools
from support.torch_tools import Lambda, noise, ops, program_of, runner, snr, stage


def convolution(**options):
    torch.manual_seed(0)
    return nn.Sequential(weight_norm(nn.Conv1d(4, 6, 3, **options)), nn.ReLU()).eval()


def saved(program, path):
    torch.export.save(program, path)
    return path


def test_a_pte_is_planned_and_run_for_its_whole_range(cli, tmp_path):
    module = convolution(padding=1, padding_mode="circular")
    path = saved(program_of(module, noise(1, 4, 20), axis=-1), tmp_path / "m.pt2")
    refused = cli("apply", path, "-o", "m.pte")
    assert refused.code == 2
    assert "--dim T=8..1000" in refused.err

    report = cli("apply", path, "-o", "m.pte", "--dim", "T=8..30000", "--json").json
    assert [each["name"] for each in report["stages"]] == ["input", "to-edge", "to-pte", "output"]
    assert {"noise, T=8", "tone, T=491", "noise, T=30000"} <= set(report["samples"])
    figures = report["stages"][2]["figures"]
    assert figures["partitions"] >= 1
    assert "convolution" not in figures["undelegated"]
    assert snr(module(x := noise(1, 4, 30000)), runner(tmp_path / "m.pte")(x)[0]) > 100
    assert json.loads((tmp_path / "m.pte.meta.json").read_text())["dims"] == {"T": [8, 30000]}
    assert cli("info", "m.pte", "--json").json["inputs"][0]["shape"] == [1, 4, "T"]


def test_a_pte_with_a_dynamic_batch_and_length(tmp_path):
    layers = nn.Sequential(convolution(padding="same"), nn.ConvTranspose1d(6, 2, 4, stride=2))
    module = Lambda(lambda m, x: m.layers(x)[..., None].relu(), layers=layers)
    raw = gsurg.export(module, "x=f32[B=1..3,4,2*T]", dims={"T": (4, 40)}).model
    result = gsurg.apply(raw, [], tmp_path / "m.pte")
    assert "convolution" not in stage(result, "to-pte")["figures"]["undelegated"]
    assert snr(module(x := noise(3, 4, 80)), runner(tmp_path / "m.pte")(x)[0]) > 100


def test_a_recurrent_layer_stays_dynamic_in_onnx(tmp_path):
    module = Lambda(lambda m, x: m.lstm(x)[0], lstm=nn.LSTM(3, 4, batch_first=True, bidirectional=True))
    gsurg.export(module, "x=f32[1,T=2..50,3]", tmp_path / "m.pt2")
    gsurg.apply(tmp_path / "m.pt2", [], tmp_path / "m.onnx")
    assert snr(module(x := noise(1, 41, 3)), runner(tmp_path / "m.onnx")(x)[0]) > 100


def test_an_undelegated_convolution_is_a_loud_warning(tmp_path):
    module = Lambda(lambda _, x, kernel: nn.functional.conv1d(x, kernel))
    result = gsurg.apply(program_of(module, noise(1, 4, 9), noise(2, 4, 3)), [], tmp_path / "m.pte")
    lowering = stage(result, "to-pte")
    assert lowering["figures"]["undelegated"] == {"convolution": 1}
    assert lowering["notes"][-1].startswith("WARNING")


def test_a_failed_lowering_keeps_the_last_program(cli, tmp_path):
    module = Lambda(lambda _, x: torch.special.bessel_j0(x * 2))
    outcome = cli("apply", saved(program_of(module, noise(3)), tmp_path / "m.pt2"), "-o", "m.pte", "--json")
    assert outcome.code == 1
    assert "bessel_j0" in outcome.err
    assert not (tmp_path / "m.pte").exists()
    assert snr(module(x := noise(3)), runner(tmp_path / outcome.json["error"]["last_good"])(x)[0]) > 130


def test_noise_is_the_same_on_both_levels():
    module = Lambda(lambda _, x: x + torch.randn_like(x) * torch.rand(5))
    result = gsurg.apply(program_of(module, noise(2, 5)), "to-onnx")
    assert stage(result, "to-onnx")["numerics"]["previous"]["snr"] > 120
    assert "RandomNormalLike" in onnx_tools.ops(result.model)


def test_onnx_keeps_small_constants_names_and_lineage():
    module = Lambda(lambda _, x: {"loudness": (x * x + 1e-9).log()})
    model = gsurg.apply(program_of(module, noise(2, 5), axis=-1), "to-onnx:opset=19").model
    assert model.opset_imports[""] == 19
    assert list(model.graph.inputs[0].shape)[1].value == "T"
    assert {"mul", "add"} <= {node.outputs[0].name for node in model.graph}
    silence = torch.zeros(2, 3)
    assert snr(module(silence)["loudness"], onnx_tools.run(model, inputs_0=silence.numpy())["loudness"]) > 120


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
    assert "0.2 MB" in report["declined"][0]["reason"]


def test_fold_leaves_a_split_whose_piece_is_an_output():
    def forward(m, x):
        first, second = (2 * m.table).chunk(2)
        return x + first, second

    module, x = Lambda(forward, table=noise(8)), noise(4, seed=1)
    program, _ = folded(module, x)
    assert ops(program) == ["chunk", "add"]
    assert all(map(torch.equal, module(x), program.module()(x)))


def test_fit_xnnpack_leaves_the_mean_of_a_scalar():
    module, x = Lambda(lambda _, x: x.sum().mean(0)), noise(2, 4)
    assert snr(module(x), gsurg.apply(program_of(module, x), "fit-xnnpack").model.module()(x)) > 100
