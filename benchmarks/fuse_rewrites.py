"""What each rewrite of `fuse` gains on the layer that it is for, on one thread of onnxruntime.

python benchmarks/fuse_rewrites.py [REWRITE...]

Each layer goes through `fuse` with the rewrite and without. Runs are interleaved, and timed by CPU time.
"""

import sys
import time
from pathlib import Path

import numpy as np

import gsurg

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.onnx_tools import model, noise, session

ROUNDS = 11


def layer(body, shape, axis=2, rank=3, **weights):
    """From `x` to `y`. The length, at `axis`, is dynamic."""
    declared = ",".join("T" if index == axis else str(size) for index, size in enumerate(shape))
    graph = f"g (float[{declared}] x) => (float[{','.join('?' * rank)}] y) {{ {body} }}"
    return model(graph, **weights), {"x": noise(*shape)}


def convolution(channels, length, taps, dilation):
    pad = dilation * (taps - 1) // 2
    body = f"a = LeakyRelu(x)  c = Conv<pads=[{pad},{pad}], dilations=[{dilation}]>(a, w)  y = Add(c, x)"
    return layer(body, (1, channels, length), w=noise(channels, channels, taps))


def upsampling(inputs, outputs, length, stride):
    body = f"y = ConvTranspose<strides=[{stride}], pads=[{stride // 2},{stride // 2}]>(x, w, b)"
    return layer(body, (1, inputs, length), w=noise(inputs, outputs, 2 * stride), b=noise(outputs))


def styled(channels, length):
    body = """n = InstanceNormalization(x, one, one)  style = Slice(x, zero, first, time)
        s = Mul(n, style)  y = Add(s, style)"""
    return layer(body, (1, channels, length), one=np.ones(channels), zero=[0], first=[1], time=[2])


def snake(channels, length):
    body = "u = Mul(x, a)  s = Sin(u)  p = Pow(s, two)  m = Mul(p, b)  z = Add(x, m)  y = Conv(z, w)"
    frequency = noise(channels, 1)
    return layer(body, (1, channels, length), a=frequency, b=1 / frequency, two=2.0, w=noise(1, channels, 1))


def residual_norm(tokens, width):
    body = "r = Relu(x)  s = Add(r, x)  n = LayerNormalization(s, gain, gain)  y = Relu(n)"
    return layer(body, (1, tokens, width), axis=1, gain=noise(width))


def self_attention(tokens, heads):
    body = """r = Reshape(x, split)  q = Transpose<perm=[0,2,1,3]>(r)  k = Transpose<perm=[0,2,3,1]>(r)
        s = MatMul(q, k)  z = Mul(s, scale)  p = Softmax(z)  o = MatMul(p, q)
        t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, join)"""
    return layer(body, (1, tokens, 64 * heads), axis=1, split=[0, 0, heads, 64], join=[0, 0, -1], scale=0.02)


def stft(n_fft, hop):
    return layer("y = STFT(x, hop, window)", (1, 160_000, 1), 1, 4, hop=hop, window=np.hanning(n_fft))


LAYERS = [
    ("winograd", convolution, (128, 9600, 11, 1)),
    ("winograd", convolution, (128, 9600, 7, 5)),
    ("winograd", convolution, (128, 48000, 7, 1)),
    ("winograd", convolution, (256, 1600, 7, 3)),
    ("winograd", convolution, (512, 1500, 7, 1)),
    ("winograd", convolution, (1024, 250, 7, 1)),
    ("winograd", convolution, (256, 3000, 7, 9)),
    ("planar", convolution, (32, 66000, 7, 3)),
    ("planar", convolution, (64, 16500, 3, 1)),
    ("planar", convolution, (128, 9600, 7, 9)),
    ("polyphase", upsampling, (64, 32, 16500, 4)),
    ("polyphase", upsampling, (128, 128, 24000, 2)),
    ("adaptive-norm", styled, (128, 9600)),
    ("snake", snake, (128, 9600)),
    ("stft", stft, (400, 160)),
    ("residual-sum", residual_norm, (128, 384)),
    ("attention", self_attention, (1500, 6)),
]

if __name__ == "__main__":
    for rewrite, make, sizes in LAYERS:
        if sys.argv[1:] and rewrite not in sys.argv[1:]:
            continue
        source, feeds = make(*sizes)
        results = [gsurg.apply(source, [each], verify=False) for each in (f"fuse:skip={rewrite}", "fuse")]
        runs = [session(result.model, optimize=True) for result in results]
        seconds = np.zeros((ROUNDS, 2))
        for index in np.ndindex(seconds.shape):
            started = time.process_time()
            runs[index[1]](feeds)
            seconds[index] = time.process_time() - started
        without, with_it = np.median(seconds, 0) * 1e3
        gain = np.median(seconds[:, 0] / seconds[:, 1])
        print(f"{rewrite:15}{sizes!s:24}{without:9.2f} ms {with_it:9.2f} ms {gain:6.2f}x", flush=True)
