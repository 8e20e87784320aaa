"""Any n_fft, hop, window and padding, against torch.istft and a direct sum."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gsurg
from support.onnx_tools import model, noise, ops, run, snr

pytestmark = pytest.mark.slow

WINDOWS = {
    "hann": lambda n: np.hanning(n + 1)[:-1],
    "root hann": lambda n: np.hanning(n + 1)[:-1] ** 0.5,
    "hamming": np.hamming,
    "kaiser": lambda n: np.kaiser(n, 6),
    "rectangular": np.ones,
    "lopsided": lambda n: np.linspace(0.2, 2, n),
}
_FRAMES = {
    "dft": """re4 = Unsqueeze(re, last)  im4 = Unsqueeze(im, last)  z = Concat<axis=-1>(re4, im4)
              ifft = DFT<inverse=1, onesided=1>(z, n_fft, one)  flat = Squeeze(ifft, last)
              frames = Mul(flat, window)  sum = Col2Im<strides=[1,HOP]>(frames, image, block)""",
    "matmul": """z = Concat<axis=1>(re, im)  flat = MatMul(basis, z)
                 frames = Mul(flat, window)  sum = Col2Im<strides=[1,HOP]>(frames, image, block)""",
    "conv": """z = Concat<axis=1>(re, im)  flat = ConvTranspose<strides=[HOP]>(z, kernel)
               sum = Unsqueeze(flat, ones)""",
}


def vocoder(n_fft, hop, window, trim, spelling, gain=1.0):
    bins = n_fft // 2 + 1
    basis = np.concatenate([np.fft.irfft(np.eye(bins) * unit, n_fft) for unit in (1, 1j)])
    text = f"""g (float[B,4,T] x) => (float[B,L] y) {{
        p = Conv(x, w)  a, b = Split<axis=1, num_outputs=2>(p)
        m = Exp(a)  c = Cos(b)  s = Sin(b)  re = Mul(m, c)  im = Mul(m, s)
        t = Shape<start=2>(x)  steps = Mul(t, hop)  samples = Add(steps, overhang)
        image = Concat<axis=0>(ones, samples)
        {_FRAMES[spelling].replace("HOP", str(hop))}
        squares = Expand(window_square, t)  envelope = Col2Im<strides=[1,{hop}]>(squares, image, block)
        wave = Div(sum, envelope)  cut = Slice(wave, start, end, last)  loud = Mul(cut, gain)  y = Flatten(loud)
    }}"""
    return model(
        text,
        opset=20,
        w=0.3 * noise(2 * bins, 4, 1),
        window=window[:, None],
        window_square=window[None, :, None] ** 2,
        basis=basis.T,
        kernel=(basis * window)[:, None],
        n_fft=n_fft,
        one=1,
        ones=[1],
        last=[-1],
        hop=[hop],
        overhang=[n_fft - hop],
        block=[1, n_fft],
        start=[trim],
        end=[-trim or 2**62],
        gain=gain,
    )


def direct_istft(spectrum, n_fft, hop, window, trim):
    samples = (spectrum.shape[2] - 1) * hop + n_fft
    wave, envelope = np.zeros((len(spectrum), samples)), np.zeros(samples)
    for frame in range(spectrum.shape[2]):
        wave[:, frame * hop : frame * hop + n_fft] += np.fft.irfft(spectrum[:, :, frame], n_fft) * window
        envelope[frame * hop : frame * hop + n_fft] += window**2
    with np.errstate(invalid="ignore"):
        return (wave / envelope)[:, trim : samples - trim]


@pytest.mark.long
@settings(max_examples=60)
@given(
    n_fft=st.integers(8, 130),
    overlap=st.floats(2, 7),
    window=st.sampled_from(sorted(WINDOWS)),
    padding=st.sampled_from(["center", "same", "none"]),
    spelling=st.sampled_from(sorted(_FRAMES)),
    gain=st.sampled_from([1.0, 0.25, -3.0]),
    frames=st.integers(2, 40),
)
def test_any_parameters(n_fft, overlap, window, padding, spelling, gain, frames):
    hop, window = int(n_fft / overlap), WINDOWS[window](n_fft)
    trim = {"center": n_fft // 2, "same": (n_fft - hop) // 2, "none": 0}[padding]
    result = gsurg.apply(vocoder(n_fft, hop, window, trim, spelling, gain), ["strip-istft"])
    assert ops(result.model) == ["Conv"]

    outputs = run(result.model, x=noise(2, 4, frames))
    log_magnitude, phase = np.split(outputs["spec"].astype(np.float64), 2, axis=1)
    spectrum = np.exp(log_magnitude + 1j * phase)
    if padding == "center":
        expected = torch.istft(
            torch.from_numpy(spectrum), n_fft, hop, window=torch.from_numpy(window)
        ).numpy()
    else:
        expected = direct_istft(spectrum, n_fft, hop, window, trim)
    got = result.steps.after(outputs)["y"]
    # Where the window starts at zero and nothing is trimmed, the original divides 0 by 0.
    assert (np.isnan(got) == np.isnan(expected)).all()
    assert snr(gain * np.nan_to_num(expected), np.nan_to_num(got)) > 100


@pytest.mark.parametrize(("n_fft", "hop"), [(1280, 320), (3528, 882)])
def test_sizes_at_which_onnxruntimes_own_dft_is_inexact(n_fft, hop):
    window = WINDOWS["hann"](n_fft)
    result = gsurg.apply(vocoder(n_fft, hop, window, (n_fft - hop) // 2, "dft"), ["strip-istft"])
    outputs = run(result.model, x=noise(1, 4, 9))
    log_magnitude, phase = np.split(outputs["spec"].astype(np.float64), 2, axis=1)
    expected = direct_istft(np.exp(log_magnitude + 1j * phase), n_fft, hop, window, (n_fft - hop) // 2)
    assert snr(expected, result.steps.after(outputs)["y"]) > 120
