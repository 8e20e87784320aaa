"""extract, rename, set-shape and simplify."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import gsurg
from gsurg import host
from gsurg.testing import check_pass
from support import torch_heads
from support.onnx_tools import VOC, as_proto, model, noise, ops, run, snr, two_layers


def interface(source):
    def describe(port):
        return port.name, [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]

    graph = as_proto(source).graph
    return dict(map(describe, graph.input)), dict(map(describe, graph.output))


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


def test_extract_by_names():
    assert interface(check_pass("extract:outputs=r,h", two_layers()).model) == (
        {"x": ["B", 64]},
        {"r": ["B", 64], "h": ["B", 64]},
    )
    result = check_pass("extract:inputs=r", two_layers()).model
    assert interface(result) == ({"r": ["B", 64]}, {"y": ["B", 64]})
    assert ops(result) == ["MatMul"] and [tensor.name for tensor in result.graph.initializer] == ["b"]


def test_extract_keeps_the_inputs_that_it_still_needs():
    source = model(
        "g (float[N] x, float[N] z, float[N] unused) => (float[N] y) { a = Exp(x)  b = Add(a, z)  y = Add(b, unused) }"
    )
    assert list(interface(check_pass("extract:inputs=a,outputs=b", source).model)[0]) == ["a", "z"]


def test_extract_finds_a_rank_by_running():
    source = model("g (float[N,1,3] x) => (float[] y) { a = Squeeze(x)  y = Exp(a) }")
    result = gsurg.apply(source, ["extract:outputs=a"], dims={"N": (2, 9)}).model
    assert len(interface(result)[1]["a"]) == 2


def test_passes_go_on_after_a_cut(tmp_path):
    report = gsurg.apply(VOC, ["extract:scope=head", "optimize", "strip-istft"], tmp_path / "out.onnx").report
    assert report["verified"] and ops(tmp_path / "out.onnx") == ["MatMul", "Add"]


def test_a_cut_drops_the_host_steps_that_lose_their_input(tmp_path):
    assert gsurg.apply(VOC, ["strip-istft", "extract:scope=backbone"]).report["host_steps"] == []


@pytest.mark.parametrize(
    ("spec", "code", "cause"),
    [
        ("extract", 2, "needs outputs="),
        ("extract:outputs=audi", 1, "Did you mean 'audio'"),
        ("extract:scope=backbon", 1, "Did you mean 'backbone'"),
        ("extract:scope=mix_time", 2, "fits 2 modules"),
        ("rename:audi=x", 2, "Did you mean 'audio'"),
        ("rename:audio=mel", 2, "two inputs or outputs"),
        ("set-shape:frame=9", 2, "Did you mean 'frames'"),
        ("set-shape:frames=-1", 2, "neither a size nor a name"),
        ("set-shape:mel=[1,80]", 2, "as many dimensions"),
        ("set-shape:mel=[1,M,9]", 2, "fixed at 80"),
        ("set-shape:audio[1]=9", 2, "follows from the inputs"),
        ("set-opset", 2, "needs a number"),
        ("set-opset:version=99", 2, "both must be"),
    ],
)
def test_what_cannot_be_done_says_why(spec, code, cause, cli):
    outcome = cli("apply", VOC, "--pass", spec, "-o", "out.onnx")
    assert outcome.code == code and cause in outcome.err and not Path("out.onnx").exists()


def test_rename_swaps_and_takes_an_inner_values_name():
    source = model(
        "g (float[2] a, float[2] b) => (float[2] y) { t = Sub(a, b)  y = Mul(t, w) }", w=[1.0, 2.0]
    )
    result = gsurg.apply(source, ["rename:a=b,b=a,y=w"]).model
    assert interface(result) == ({"b": [2], "a": [2]}, {"w": [2]})
    assert run(result, b=np.float32([5, 5]), a=np.float32([1, 1]))["w"].tolist() == [4, 8]


def test_the_host_follows_a_rename(cli):
    check_pass("rename:mel=features", VOC)
    assert (
        cli(
            "apply",
            VOC,
            "--pass",
            "strip-istft",
            "--pass",
            "rename:mel=features,spec=logits",
            "-o",
            "out.onnx",
        ).code
        == 0
    )
    steps, mel = host.load("out.meta.json"), noise(1, 80, 9)
    assert (
        snr(run(VOC, mel=mel)["audio"], steps.after(run("out.onnx", **steps.before({"mel": mel})))["audio"])
        > 100
    )


@pytest.mark.parametrize(
    ("spec", "mel", "audio"),
    [
        ("frames=50", ["batch", 80, 50], ["batch", 6400]),
        ("batch=1,frames=T", [1, 80, "T"], [1, "128*T"]),
        ("mel=[2,80,10]", [2, 80, 10], [2, 1280]),
        ("mel[0]=B", ["B", 80, "frames"], ["B", "128*frames"]),
    ],
)
def test_set_shape(spec, mel, audio):
    result = check_pass(f"set-shape:{spec}", VOC, keeps_dynamic_axes=False)
    assert interface(result.model) == ({"mel": mel}, {"audio": audio})


def test_pinned_shapes_fold_away(tmp_path):
    result = gsurg.apply(VOC, ["optimize", "set-shape:batch=1,frames=33", "optimize"], tmp_path / "out.onnx")
    assert (
        "Shape" not in ops(result.model) and result.report["stages"][-1]["numerics"]["original"]["snr"] > 100
    )
    assert json.loads((tmp_path / "out.meta.json").read_text())["inputs"][0]["shape"] == [1, 80, 33]


def test_a_size_at_which_the_model_does_not_run():
    source = model("g (float[N] x) => (float[2,M] y) { y = Reshape(x, s) }", s=[2, -1])
    with pytest.raises(gsurg.CheckError, match="set-shape failed"):
        gsurg.apply(source, ["set-shape:N=7"])


def test_simplify_keeps_metadata_and_defaults():
    result = as_proto(check_pass("simplify", VOC).model)
    assert len(ops(result)) < len(ops(VOC)) and result.metadata_props == onnx.load(VOC).metadata_props
    source = model("g (float[4] x, float[1] k) => (float[4] y) { t = Neg(k)  y = Mul(x, t) }", k=[2.0])
    assert list(interface(check_pass("simplify", source, changes=None).model)[0]) == ["x", "k"]


def test_an_option_cannot_be_nan():
    with pytest.raises(gsurg.InputError, match="max_growth_mb: 'nan' is not a number"):
        gsurg.apply(two_layers(), "optimize:max_growth_mb=nan")
