"""`gsurg check`, `--target` and `--provider` on ONNX models."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import gsurg
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.runtimes.providers import operator_names
from gsurg.surgery.storage.scratch import Scratch
from gsurg.targets import table
from gsurg.targets.target import Target
from support.old_runtime import IS_CURRENT, NAMES_ASSIGNED_NODES
from support.onnx_tools import VOC, model, noise, ops, run, snr, two_layers

CASES = Path(__file__).parents[1] / "cases"


def findings(source, target):
    with Scratch() as scratch:
        found = Target(target).assess(load_program(source, scratch), verified=False).to_json()["findings"]
    return [(each["severity"], each["kind"], each["subject"], each["fix"]) for each in found]


def one(node, kind="float", opset=18, **weights):
    return model(f"g ({kind}[2,3,8] x) => ({kind}[a,b,c] y) {{ {node} }}", opset, **weights)


def stft(step):
    text = f"g (float[1,64,1] x, int64 n) => (float[1,a,b,2] y) {{ y = STFT(x, {step}, window) }}"
    return model(text, step=np.int64(4), window=np.ones(8))


def scatter(reduction):
    node = f'y = ScatterND<reduction="{reduction}">(x, i, u)'
    return one(node, i=np.zeros((1, 1), np.int64), u=noise(1, 3, 8))


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (scatter("add"), "tensorrt", [("fail", "attribute", "ScatterND", "lower-istft")]),
        (scatter("none"), "tensorrt", []),
        (stft("n"), "tensorrt", [("fail", "attribute", "STFT", "lower-stft:force=true")]),
        (stft("step"), "tensorrt", []),
        (stft("step"), "webgpu", [("fallback", "operator", "STFT", "lower-stft")]),
        (one("y = Abs(x)", "double"), "tensorrt", [("fallback", "type", "Abs", None)]),
        (one("y = Abs(x)", "int16"), "tensorrt", [("fail", "type", "Abs", None)]),
        (one("y = Abs(x)", "int64"), "webgpu", [("fallback", "type", "Abs", None)]),
        (one("s = Shape(x)  m = Max(s, s)  y = Reshape(x, m)"), "webgpu", []),
        (one("y = Cos(x)", opset=22), "webgpu", [("fallback", "opset", "Cos", "set-opset:21")]),
        (one("y = Cos(x)", opset=21), "webgpu", []),
        (one("y = Abs(x)", opset=25), "tensorrt", [("fail", "opset", "the model", "set-opset:24")]),
        (one("y = Abs(x)", opset=27), "web", [("fail", "opset", "the model", "set-opset:26")]),
        (one("y = Cos(x)", "bfloat16", 22), "web", [("fail", "type", "Cos", "fp32")]),
        (one("y = Cos(x)", "float16"), "web", [("fallback", "type", "Cos", None)]),
        (one("y = Cos(x)", "float16"), "webgpu", []),
        (one("y = Conv(x, w)", w=noise(3, 3, 1)), "webgpu", [("fail", "attribute", "Conv", "same-padding")]),
        (one("y = Conv<kernel_shape=[1]>(x, w)", w=noise(3, 3, 1)), "webgpu", []),
        (one("y = Abs(x)"), "xnnpack", [("fail", "format", "the model", None)]),
    ],
)
def test_findings_and_near_misses(source, target, expected):
    assert findings(source, target) == expected


def test_a_node_inside_a_branch_or_a_function_is_found():
    source = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18, "mine" : 1]>
    g (float[2,2] x, bool c) => (float y) {
      y = If(c) <then_branch = t () => (float a) { a = Det(x) }, else_branch = e () => (float b) { b = mine.f(x) }> }
    <domain: "mine", opset_import: ["" : 18]> f (v) => (w) { u = Unique(v)  w = ReduceSum<keepdims=0>(u) }""")
    assert [subject for _, _, subject, _ in findings(source, "tensorrt")] == ["Det", "Unique"]


def test_a_model_too_large_for_the_web(monkeypatch):
    monkeypatch.setattr("gsurg.surgery.programs.onnx.OnnxProgram.size", lambda _: 5 * 10**9)
    assert findings(two_layers(), "web") == [("fail", "size", "the model", "int4")]


@pytest.mark.parametrize("kind", ["float", "double", "float16", "bfloat16", "int16", "int64"])
def test_what_is_looked_up_for_the_cpu_is_what_onnxruntime_loads(kind):
    options, seen = onnxruntime.SessionOptions(), set()
    options.log_severity_level = 4
    for name in [
        "Abs",
        "Cos",
        "Erf",
        "Exp",
        "GlobalLpPool",
        "HardSwish",
        "Mish",
        "Neg",
        "Relu",
        "Softplus",
        "Sqrt",
        "Tan",
        "Tanh",
        "Transpose",
    ]:
        for opset in (18, 22):
            if f"tensor({kind})" in onnx.defs.get_schema(name, opset).inputs[0].types:
                source = one(f"y = {name}(x)", kind, opset)
                try:
                    loads = bool(onnxruntime.InferenceSession(source.SerializeToString(), options))
                except Exception:
                    loads = False
                assert loads == all(each[0] != "fail" for each in findings(source, "cpu")), (name, opset)
                seen.add(loads)
    assert seen


@pytest.mark.parametrize("name", ["web", "webgpu", "tensorrt"])
@IS_CURRENT
def test_tables_name_their_source_and_real_operators(name):
    facts = table.read(name)
    named = {*facts.types, *facts.newest, *(each for limit in facts.limits for each in limit.operators)}
    assert (
        facts.source and facts.version and {each.split("::")[-1] for each in named} <= set(operator_names())
    )


@pytest.mark.parametrize(("source", "target"), [(VOC, "tensorrt"), (CASES / "dilated-same.onnxtxt", "cpu")])
def test_the_printed_command_fixes_what_check_lists(source, target, cli):
    onnx.save(onnx.load(source), "in put.onnx")
    outcome = cli("check", "in put.onnx", "--target", target, "--json")
    assert outcome.code == 1 and outcome.json["ran"] == (target == "cpu")
    assert all(each["fix"] and each["places"] for each in outcome.json["findings"])
    assert cli(*shlex.split(outcome.json["command"])[1:]).code == 0
    outcome = cli("check", f"in put.{target}.onnx", "--target", target, "--strict")
    assert outcome.code == 0 and ("not run, only looked up" in outcome.out) == (target != "cpu")


def test_only_strict_fails_on_a_fallback(cli):
    assert [cli("check", VOC, "--target", "webgpu", *flag).code for flag in ([], ["--strict"])] == [0, 1]


def test_cpu_is_run_so_what_no_table_knows_is_found(cli):
    onnx.save(one("y = Abs(x)", opset=99), "in.onnx")
    (finding,) = cli("check", "in.onnx", "--target", "cpu", "--json").json["findings"]
    assert finding["kind"] == "run" and finding["fix"].startswith("set-opset:")


@pytest.mark.slow
def test_a_target_fits_around_the_named_passes(tmp_path):
    def names(passes):
        report = gsurg.apply(VOC, passes, tmp_path / "out.onnx", target="tensorrt").report
        return [stage["name"] for stage in report["stages"][1:-1]]

    assert names(["strip-istft", "fp16"]) == ["strip-istft", "fp16"]
    assert names([]) == ["lower-istft", "optimize"] and not {"DFT", "Col2Im"} & set(
        ops(tmp_path / "out.onnx")
    )
    mel = noise(2, 80, 33)
    assert snr(run(VOC, mel=mel)["audio"], run(tmp_path / "out.onnx", mel=mel)["audio"]) > 100


def test_a_convolution_is_told_its_kernel_shape_for_webgpu():
    (conv,) = gsurg.apply(one("y = Conv(x, w)", w=noise(3, 3, 5)), target="webgpu").model.graph.node
    assert [(each.name, each.ints) for each in conv.attribute] == [("kernel_shape", [5])]


def test_a_newer_ir_version_is_lowered_for_the_web():
    (source := two_layers()).ir_version = 14
    assert gsurg.apply(source, target="web").model.ir_version == 10


@pytest.mark.parametrize(
    ("source", "arguments", "code", "cause"),
    [
        (two_layers(), ["--pass", "int4", "--target", "tensorrt"], 1, "MatMulNBits: no kernel"),
        (one("y = Cos(x)", "bfloat16", 22), ["--target", "web"], 1, "Name fp32"),
        (
            two_layers(48),
            ["--pass", "int4", "--target", "webgpu"],
            1,
            "K=48 does not divide by block_size=32",
        ),
        (two_layers(), ["--target", "xnnpack"], 2, "start from the torch model"),
        (two_layers(), ["--target", "web", "-o", "out.pte"], 2, "runs .onnx files"),
        (two_layers(), ["--provider", "cuad"], 2, "Did you mean 'cuda'"),
        (two_layers(), ["--provider", "cann"], 2, "has no CANNExecutionProvider"),
        (two_layers(), ["--provider", "cpu", "--no-verify"], 2, "Keep one"),
    ],
)
def test_what_cannot_be_done_is_refused_and_not_written(source, arguments, code, cause, cli):
    onnx.save(source, "in.onnx")
    outcome = cli("apply", "in.onnx", *arguments)
    assert outcome.code == code and cause in outcome.err and not list(Path().glob("*out.[op]*"))


def test_a_second_choice_of_provider_is_named():
    report = gsurg.apply(two_layers(), provider=["cann", "CPUExecutionProvider"]).report
    assert report["runtime"] == "onnxruntime (CPUExecutionProvider)"
    assert "CANNExecutionProvider not present" in report["stages"][-1]["notes"][0]


@pytest.mark.filterwarnings("ignore:Specified provider")
@NAMES_ASSIGNED_NODES
def test_a_provider_that_does_not_start_is_no_success(monkeypatch):
    """onnxruntime itself goes on with the CPU, as it does when CUDA's libraries are missing."""
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    with pytest.raises(gsurg.CheckError, match="CUDAExecutionProvider did not start"):
        gsurg.apply(two_layers(), provider="cuda")


def quantizer(zero):
    return one("q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)", s=0.1, z=np.int8(zero))


def top(count):
    return model("g (float[N] x) => (float[K] y, int64[K] i) { y, i = TopK(x, k) }", k=[count])


def resize(grid):
    return one(f'y = Resize<coordinate_transformation_mode="{grid}">(x, , s)', opset=19, s=[1, 1, 2.0])


def attention(shape, settings=""):
    return model(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Attention{settings}(x, x, x) }}", 23)


def spectrum(parts):
    text = f"g (float[1,64,{parts}] x) => (float[1,a,b,2] y) {{ y = STFT<onesided=0>(x, step, window) }}"
    return model(text, step=np.int64(4), window=np.ones(8))


@pytest.mark.parametrize(
    ("refused", "taken"),
    [
        (quantizer(3), quantizer(0)),
        (top(3840), top(3839)),
        (resize("half_pixel_symmetric"), resize("half_pixel")),
        (attention("1,3,8", "<q_num_heads=2, kv_num_heads=2>"), attention("1,2,3,4")),
        (attention("1,2,3,4", "<softcap=9.0>"), attention("1,2,3,4")),
        (spectrum(2), spectrum(1)),
    ],
)
def test_the_limits_of_tensorrt(refused, taken):
    assert {each[0] for each in findings(refused, "tensorrt")} == {"fail"}
    assert not findings(taken, "tensorrt")


@pytest.mark.slow
def test_qnn_names_a_fix_for_each_demand_and_the_fixes_meet_them():
    source = model(
        """g (float[B,T,64] x, bool loud) => (float[B,T,64] y) {
            h = MatMul(x, w)
            y = If<then_branch = a () => (float[B,T,64] r) { r = Relu(h) },
                   else_branch = b () => (float[B,T,64] t) { t = Tanh(h) }>(loud) }""",
        w=0.1 * noise(64, 64),
    )
    fixes = {each[3] for each in findings(source, "qnn") if each[0] == "fail"}
    assert fixes == {"set-shape:B=1,T=SIZE", "set-input:loud=VALUE", "int8:form=qdq,activations=16"}
    samples = [{"x": noise(1, 20, 64, seed=seed), "loud": np.array(True)} for seed in range(4)]
    passes = ["set-shape:B=1,T=20", "set-input:loud=true", "int8:form=qdq,activations=16"]
    result = gsurg.apply(source, passes, inputs=samples, target="qnn").model
    assert "If" not in ops(result) and not findings(result, "qnn")


def test_an_overwritten_gpu_build_is_named(monkeypatch):
    builds = {"onnxruntime": ["onnxruntime", "onnxruntime-gpu"]}
    monkeypatch.setattr("importlib.metadata.packages_distributions", lambda: builds)
    with pytest.raises(gsurg.InputError, match="--force-reinstall --no-deps onnxruntime-gpu"):
        gsurg.apply(two_layers(), provider="cann")
