"""`fp32` on ONNX models."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import gsurg
from gsurg import host
from gsurg.testing import check_pass
from support.half import nodes_in_half
from support.onnx_tools import model, noise, ops, run, snr, two_layers


def widen(source, inputs=None):
    result = check_pass("fp32", source, inputs=inputs, changes=None)
    onnx.checker.check_model(result.model, full_check=True)
    return result.model, result.report["stages"][1]


def test_it_undoes_fp16_but_for_the_rounding_of_the_weights():
    result, _ = widen(gsurg.apply(two_layers(), "fp16").model)
    assert ops(result) == ["MatMul", "Relu", "MatMul"]
    x, (a, b) = noise(3, 64), (noise(64, 64, seed=n).astype(np.float16) for n in (1, 2))
    assert snr(np.maximum(x @ a, 0) @ b, run(result, x=x)["y"]) > 120


@pytest.mark.parametrize(("code", "dtype"), [(10, np.float16), (16, ml_dtypes.bfloat16)])
def test_constants_casts_and_subgraphs(code, dtype):
    weight, name = noise(64, 64).astype(dtype), np.dtype(dtype).name
    source = model(
        f"""g (float[2,64] x, bool go) => (float[2,64] y) {{
            h = Cast<to={code}>(x)  s = Shape(h)  zeros = ConstantOfShape<value={name}[1] {{0}}>(s)
            r = If(go) <then_branch = a () => ({name}[2,64] p) {{ p = MatMul(h, w) }},
                        else_branch = b () => ({name}[2,64] q) {{ q = Add(h, zeros) }}>
            y = Cast<to=1>(r) }}""",
        opset=21,
        w=weight,
    )
    result, x = widen(source)[0], noise(2, 64)
    assert "Cast" not in ops(result)
    assert snr(x @ weight.astype(np.float32), run(result, x=x, go=np.array(True))["y"]) > 120
    assert np.array_equal(run(result, x=x, go=np.array(False))["y"], x)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_inputs_and_outputs_become_float32(dtype, tmp_path):
    weight, x, name = noise(64, 64).astype(dtype), noise(2, 64), np.dtype(dtype).name
    source = model(f"g ({name}[2,64] x) => ({name}[2,64] y) {{ y = MatMul(x, w) }}", w=weight)
    result = gsurg.apply(source, "fp32", tmp_path / "out.onnx").model
    assert ops(result) == ["MatMul"]
    assert snr(x @ weight.astype(np.float32), run(result, x=x)["y"]) > 120
    steps = host.load(tmp_path / "out.meta.json")
    assert steps.after(run(result, **steps.before({"x": x.astype(dtype)})))["y"].dtype == dtype
    assert ops(gsurg.apply(source, "fp32:keep_io").model) == ["Cast", "MatMul", "Cast"]


def test_it_rescues_a_model_that_overflows():
    source = model(
        "g (float[4] x) => (float[4] y) { h = Cast<to=10>(x)  q = Mul(h, h)  r = Sqrt(q)  y = Cast<to=1>(r) }"
    )
    result, stage = widen(source, {"x": np.full(4, 700, np.float32)})
    assert not nodes_in_half(result)
    assert "broken in true half precision" in stage["notes"][0]


def test_a_float32_model_is_unchanged():
    assert widen(two_layers())[1]["status"] == "unchanged"
