"""No cast that `fp16` places may break a fusion that onnxruntime applies by default."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import gsurg
from support.half import ops_in_half
from support.onnx_tools import model, noise, ops, run, session, snr

EYE = np.eye(8)[::-1]
LAYER_NORM = (
    "m = ReduceMean<axes=[-1]>(h)  d = Sub(h, m)  p = Pow(d, two)  v = ReduceMean<axes=[-1]>(p)"
    "  e = Add(v, eps)  r = Sqrt(e)  o = Div(d, r)"
)
ROOT = "p = Pow(h, two)  v = ReduceMean<axes=[-1]>(p)  e = Add(v, eps)  r = Sqrt(e)"
NORMS = {
    "layer": LAYER_NORM,
    "layer, centred twice": LAYER_NORM.replace("o = Div(d,", "d2 = Sub(h, m)  o = Div(d2,"),
    "layer, with idle casts": "c = Cast<to=1>(h)  "
    + LAYER_NORM.replace("(h", "(c").replace("o = Div(d, r)", "i = Div(d, r)  o = Cast<to=1>(i)"),
    "rms": f"{ROOT}  o = Div(h, r)",
    "rms by reciprocal": f"{ROOT}  i = Reciprocal(r)  o = Mul(h, i)",
}
AFFINE = {
    "scale and bias": "q = Mul(o, g)  z = Add(q, b)",
    "scale": "z = Mul(g, o)",
    "offset scale": "k = Add(two, g)  q = Mul(k, o)  z = Add(b, q)",
}
SURROUNDINGS = {
    "first": "h = Identity(x)  {}  y = MatMul(z, w)",
    "last": "h = MatMul(x, w)  {}  y = Identity(z)",
    "between": "h = MatMul(x, w)  {}  y = MatMul(z, w)",
    "beside a float32 residual": "h = MatMul(x, w)  {}  n = MatMul(z, w)  s = CumSum(h, zero)  y = Add(n, s)",
}


def with_norm(norm, affine, surroundings, width=16):
    body = SURROUNDINGS[surroundings].format(f"{NORMS[norm]}  {AFFINE[affine]}")
    weights = {"g": noise(width, seed=1), "b": noise(width, seed=2), "w": noise(width, width) / 4}
    text = f"g (float[B,T,{width}] x) => (float[B,T,{width}] y) {{ {body} }}"
    return model(text, opset=17, two=2.0, eps=1e-5, zero=0, **weights)


def convert_and_load(source, options="fp16"):
    x = noise(2, 5, source.graph.input[0].type.tensor_type.shape.dim[-1].dim_value)
    result = gsurg.apply(source, options, inputs={"x": x}, verify=False).model
    assert "MatMul" in ops_in_half(result)
    assert snr(run(source, x=x)["y"], session(result, optimize=True)({"x": x})["y"]) > 50
    return result


@pytest.mark.parametrize("surroundings", SURROUNDINGS)
@pytest.mark.parametrize("affine", AFFINE)
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_loads_wherever_the_casts_fall(norm, affine, surroundings):
    convert_and_load(with_norm(norm, affine, surroundings))


@pytest.mark.parametrize("kept", ["q", "z"])
def test_a_norm_loads_with_part_of_it_kept(kept):
    convert_and_load(with_norm("layer", "scale and bias", "between"), f"fp16:keep={kept}")


def test_a_norm_loads_with_a_scale_that_is_stored_in_half():
    convert_and_load(with_norm("layer", "scale and bias", "last", width=1024))


def test_a_norm_between_products_keeps_the_form_that_fuses_in_half():
    result = convert_and_load(with_norm("layer", "scale and bias", "between"))
    assert ops_in_half(result) == ["MatMul", "Mul", "Add", "MatMul"]
    assert "Reshape" not in ops(result)


@pytest.mark.slow
def test_a_batch_transpose_before_a_product_does_not_crash_onnxruntime(tmp_path):
    source = model(
        "g (float[T,1,8] x, float[T,U] a) => (float[1,8,U] y) { h = MatMul(x, m)  r = Reshape(h, same)"
        "  t = Transpose<perm=[1,2,0]>(r)  y = MatMul(t, a) }",
        m=EYE,
        same=[0, 0, -1],
    )
    onnx.save(source, tmp_path / "in.onnx")
    command = [sys.executable, "-m", "gsurg", "apply", tmp_path / "in.onnx", "--pass", "fp16"]
    subprocess.run(command, check=True, capture_output=True)
    assert ops_in_half(tmp_path / "in.out.onnx").count("MatMul") == 2
