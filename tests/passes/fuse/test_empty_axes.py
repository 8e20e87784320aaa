"""Each rewrite of `fuse` gives what the original gives where an axis has size 0 or 1."""

import itertools

import numpy as np
import pytest

from support.fusing import fuse
from support.old_runtime import SURVIVES_EMPTY
from support.onnx_tools import model, noise, session


def repeated(name):
    """Each of two heads twice in a row, as the dynamo exporter writes it."""
    return f"""{name}1 = Unsqueeze({name}, two)  {name}2 = Expand({name}1, twice)
        {name}3 = Reshape<allowzero=1>({name}2, merged)"""


def attention(heads, mask, keys="k3 = Neg(k)  v3 = Neg(v)"):
    return f"""(float[B,4,S,8] q, float[B,{heads},T,8] k, float[B,{heads},T,8] v, float[{mask}] m)
        => (float[B,4,S,8] y) {{
        {keys}  kt = Transpose<perm=[0,1,3,2]>(k3)  s = MatMul(q, kt)  z = Add(s, m)
        p = Softmax<axis=-1>(z)  y = MatMul(p, v3) }}"""


def rotary(axes, table):
    return f"""(float[{axes}] x, float[{table}] f) => (float[{axes}] y) {{
        e = Concat<axis=-1>(f, f)  cos = Cos(e)  sin = Sin(e)  a, b = Split<axis=-1, num_outputs=2>(x)  n = Neg(b)
        r = Concat<axis=-1>(n, a)  u = Mul(cos, x)  w = Mul(r, sin)  y = Add(w, u) }}"""


def convolution(operator, inputs, outputs):
    # Only a computed empty tensor has no memory behind it, which is what kernels trip over.
    return f"(float[B,{inputs},T] x) => (float[B,{outputs},U] y) {{ h = Neg(x)  y = {operator}(h, w, bias) }}"


GROUPED = f"""b = Shape<end=1>(k)  t = Shape<start=2>(k)  merged = Concat<axis=0>(b, four, t)
    {repeated("k")}  {repeated("v")}"""
GROUPS = {"two": [2], "four": [4], "twice": [1, 1, 2, 1, 1]}
RMS = """(float[B,S,T,8] x) => (float[B,S,T,8] y) {
    p = Mul(x, x)  m = ReduceMean(p, last)  e = Add(m, epsilon)  r = Sqrt(e)  y = Div(x, r) }"""
REWRITES = [
    ("attention", attention(4, "B,1,S,T"), {}),
    ("attention", attention(2, "B,1,S,T", GROUPED), GROUPS),
    ("attention", attention(2, "B,4,S,T", GROUPED), GROUPS),
    ("rotary", rotary("B,4,S,8", "B,1,S,4"), {}),
    ("rotary", rotary("B,S,4,8", "1,S,1,4"), {}),
    ("rms-norm", RMS, {"last": [3], "epsilon": 0.1}),
    (
        "winograd",
        convolution("Conv<pads=[7,7], dilations=[2]>", 128, 128),
        {"w": noise(128, 128, 7) / 30, "bias": noise(128)},
    ),
    ("planar", convolution("Conv<pads=[2,2]>", 16, 16), {"w": noise(16, 16, 3), "bias": noise(16)}),
    (
        "polyphase",
        convolution("ConvTranspose<strides=[2], pads=[1,1]>", 3, 2),
        {"w": noise(3, 2, 5), "bias": noise(2)},
    ),
]


@pytest.mark.parametrize(("name", "text", "weights"), REWRITES, ids=[each[0] for each in REWRITES])
@SURVIVES_EMPTY
def test_at_every_mix_of_empty_and_single_axes(name, text, weights):
    source = model(f"g {text}", **weights)
    fused = fuse(source)
    assert fused.rewrites[name] == 1
    shapes = {port.name: port.type.tensor_type.shape.dim for port in source.graph.input}
    names = sorted({dim.dim_param for dims in shapes.values() for dim in dims} - {""})
    original, runs = session(source), [session(fused.model, optimize) for optimize in (False, True)]
    for chosen in itertools.product([0, 1, 3], repeat=len(names)):
        sizes = dict(zip(names, chosen, strict=True))
        feeds = {
            port: noise(*(sizes.get(dim.dim_param, dim.dim_value) for dim in dims), seed=seed)
            for seed, (port, dims) in enumerate(shapes.items())
        }
        for run in runs:
            np.testing.assert_allclose(
                run(feeds)["y"], original(feeds)["y"], atol=1e-4, strict=True, err_msg=str(sizes)
            )
