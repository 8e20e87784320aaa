"""`fp16` keeps a Fourier transform in float32, whatever follows it. The samples it sees never overflow."""

import numpy as np
import pytest

import gsurg
from support.half import PRODUCTS, nodes_in_half, reference
from support.onnx_tools import model, noise, run, snr

ANGLES = 2 * np.pi * np.outer(np.arange(33), np.arange(64)) / 64
WINDOW = np.hanning(65)[:-1]
WEIGHTS = {
    # The sine's last row is rounding noise, not zero, as it is in real models.
    "cos": (np.cos(ANGLES) * WINDOW)[:, None],
    "sin": (-np.sin(ANGLES) * WINDOW)[:, None],
    "plain_cos": np.cos(ANGLES)[:, None],
    "plain_sin": np.sin(ANGLES)[:, None],
    "window": WINDOW,
    "bank": np.maximum(1 - np.abs(np.arange(33)[:, None] - 3 * np.arange(1, 9)) / 3, 0),
    "learned_bank": np.abs(noise(33, 8)),
    "layer": noise(8, 8),
    "filters": noise(33, 1, 64),
    "one": [1],
    "two": 2.0,
    "floor": 1e-10,
}
TRANSFORMS = {
    "stored": "c = Conv<strides=[16]>(x, cos)  s = Conv<strides=[16]>(x, sin)",
    "windowed in the graph": "wc = Mul(plain_cos, window)  ws = Mul(plain_sin, window)"
    "  c = Conv<strides=[16]>(x, wc)  s = Conv<strides=[16]>(x, ws)",
}
POWER = (
    "cu = Unsqueeze(c, one)  real = Transpose<perm=[0,1,3,2]>(cu)  su = Unsqueeze(s, one)"
    "  imag = Transpose<perm=[0,1,3,2]>(su)  rr = Pow(real, two)  ii = Pow(imag, two)  power = Add(rr, ii)"
)
ENDS = {
    "log mel": "mel = MatMul(power, bank)  safe = Clip(mel, floor)  y = Log(safe)",
    "mel": "y = MatMul(power, bank)",
    "power": "y = Identity(power)",
    "magnitude": "y = Sqrt(power)",
    "parts": "y = Concat<axis=1>(real, imag)",
    "learned bank": "mel = MatMul(power, learned_bank)  safe = Add(mel, floor)  y = Log(safe)",
    "a layer": "mel = MatMul(power, bank)  safe = Add(mel, floor)  l = Log(safe)  y = MatMul(l, layer)",
}


def convert(body):
    source = model(f"g (float[1,1,256] x) => (float[?,?,?,?] y) {{ {body} }}", **WEIGHTS)
    result = gsurg.apply(source, "fp16", inputs={"x": noise(1, 1, 256) / 10}).model
    return source, result, [node.output[0] for node in nodes_in_half(result) if node.op_type in PRODUCTS]


@pytest.mark.parametrize("end", ENDS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_audio_in_the_range_of_int16_comes_out_right(transform, end):
    source, result, in_half = convert(f"{TRANSFORMS[transform]}  {POWER}  {ENDS[end]}")
    assert in_half == (["y_fp16"] if end == "a layer" else [])
    x = (30_000 * np.sin(np.arange(256) / 3) + 300 * noise(1, 1, 256)).astype(np.float32)
    assert snr(run(source, x=x)["y"], reference(result, fast=True)({"x": x})["y"]) > 55


def test_a_transform_behind_a_learned_layer_is_known_by_its_squares():
    first = "h = Conv(x, filters)  wave = ReduceMean(h, one)  "
    _, _, in_half = convert(f"{first}{TRANSFORMS['stored'].replace('(x', '(wave')}  {POWER}  {ENDS['power']}")
    assert not {"c_fp16", "s_fp16"} & set(in_half)


def test_learned_filters_in_the_same_place_go_to_half():
    body = TRANSFORMS["stored"].replace("cos", "filters").replace("sin", "filters")
    assert convert(f"{body}  {POWER}  {ENDS['parts']}")[2] == ["c_fp16", "s_fp16"]


def test_an_inverse_transform_goes_to_half():
    body = "h = Conv<strides=[16]>(x, filters)  wave = ConvTranspose<strides=[16]>(h, cos)  y = Unsqueeze(wave, one)"
    assert convert(body)[2] == ["h_fp16", "wave_fp16"]
