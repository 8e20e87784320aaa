"""A small model for each thing that onnxruntime-web gets wrong on WebGPU, and for its near misses."""

from dataclasses import dataclass, field, replace

import numpy as np

from support.onnx_tools import model, noise

DEFAULT, NATIVE = "onnxruntime-web", "onnxruntime-web/webgpu"
BOTH = (DEFAULT, NATIVE)
FRONT = -(2**63) + 1


@dataclass
class Fault:
    body: str
    shape: tuple = (2, 12, 9)
    weights: dict = field(default_factory=dict)
    wrong_in: tuple = (DEFAULT,)
    opset: int = 19
    rank: int | None = None
    """The output's, if it is not the input's."""
    gain: float = 1
    declared: str = ""
    """Shapes of inner values, as an optimizer leaves them."""

    def model(self):
        dims = ",".join([*map(str, self.shape[:-1]), "T"])
        outputs = ",".join(f"y{axis}" for axis in range(self.rank or len(self.shape)))
        source = model(
            f"g (float[{dims}] x) => (float[{outputs}] y) {self.declared} {{ {self.body} }}",
            self.opset,
            **self.weights,
        )
        source.opset_import.add(domain="com.microsoft", version=1)
        return source

    def feeds(self, length=None):
        return {"x": noise(*self.shape[:-1], length or self.shape[-1]) * np.float32(self.gain)}


def split(count, wrong_in, sizes=""):
    parts = [f"p{index}" for index in range(count)]
    sums = "".join(
        f"s{i + 1} = Mul(s{i}, two)  t{i + 1} = Add(s{i + 1}, {part})  " for i, part in enumerate(parts)
    )
    sums = sums.replace("Mul(s", "Mul(t").replace("Mul(t0", "Mul(p0")
    settings = "" if sizes else f", num_outputs={count}"
    body = f"{', '.join(parts)} = Split<axis=1{settings}>(x{sizes})  {sums}  y = Neg(t{count})"
    return Fault(body, (2, count, 9), {"two": 1.25} | ({"sizes": [1] * count} if sizes else {}), wrong_in)


def pool(kind, settings, shape=(2, 3, 10), **more):
    return Fault(f"y = {kind}<{settings}>(x)", shape, **more)


def transposed(settings, weight, shape, **more):
    return Fault(
        f"y = ConvTranspose<{settings}>(x, w, b)", shape, {"w": noise(*weight), "b": noise(weight[1])}, **more
    )


def convolved(channels, taps, then="y = Neg(h)", wrong_in=()):
    weights = {"w": 0.3 * noise(8, channels, taps), "b": noise(8, 1)}
    return Fault(f"h = Conv<kernel_shape=[{taps}]>(x, w)  {then}", (1, channels, 9), weights, wrong_in)


RESIZE = 'y = Resize<mode="linear", antialias=1{}>(x, , {})'
FAULTS = {
    "a Split into 8": split(8, (DEFAULT,)),
    "a Split into 12 sizes": split(12, BOTH, ", sizes"),
    "a flip": Fault(
        "y = Slice(x, last, front, one, last)", weights={"last": [-1], "front": [FRONT], "one": [1]}
    ),
    "a flip of time beside a cut": Fault(
        "y = Slice(x, starts, ends, axes, steps)",
        weights={"starts": [1, -2], "ends": [5, FRONT], "axes": [1, -1], "steps": [2, -2]},
        wrong_in=BOTH,
    ),
    "a Conv of 6 channels": convolved(6, 3, wrong_in=(NATIVE,)),
    "a Conv with two activations": convolved(8, 1, "r = Relu(h)  y = Tanh(r)", BOTH),
    "a Conv with a bias and two activations": convolved(
        8, 3, "s = Add(h, b)  r = Tanh(s)  y = Relu(r)", BOTH
    ),
    "a Conv with an Elu and a Softplus": convolved(8, 1, "r = Elu(h)  y = Softplus(r)", (NATIVE,)),
    "a Conv with a ThresholdedRelu and a Gelu": replace(
        convolved(8, 1, "r = ThresholdedRelu(h)  y = Gelu(r)", (NATIVE,)), opset=20
    ),
    "a causal ConvTranspose": transposed("strides=[2], pads=[0,2], kernel_shape=[4]", (2, 3, 4), (1, 2, 9)),
    "a 2-D ConvTranspose with unequal pads": transposed(
        "strides=[2,1], pads=[1,2,0,1], output_padding=[1,0], kernel_shape=[3,4]", (2, 3, 3, 4), (1, 2, 4, 9)
    ),
    "a 3-D ConvTranspose": transposed(
        "strides=[2,1,3], pads=[1,0,1,0,1,1], dilations=[1,2,1], kernel_shape=[2,2,3]",
        (2, 3, 2, 2, 3),
        (1, 2, 3, 4, 5),
    ),
    "a GatherND of nothing": Fault(
        """big = Greater(x, limit)  n = NonZero(big)  i = Transpose(n)  picked = GatherND(x, i)  d = Neg(picked)
        y = ScatterND(x, i, d)""",
        weights={"limit": 2.9},
        shape=(1, 2, 3),
    ),
    "ScatterNDs of two depths": Fault(
        """u = GatherND(x, deep)  n = Neg(u)  a = ScatterND(x, deep, n)  m = Flatten<axis=2>(a)
        v = GatherND(m, flat)  w = Neg(v)  y = ScatterND(m, flat, w)""",
        weights={"deep": [[0, 1], [1, -2]], "flat": [[3], [5]]},
        rank=2,
    ),
    "a MaxPool with ceil_mode": pool("MaxPool", "kernel_shape=[3], strides=[2], ceil_mode=1"),
    "a dilated MaxPool": pool(
        "MaxPool", "kernel_shape=[3,2], dilations=[2,3], pads=[1,1,2,0]", (1, 2, 7, 10)
    ),
    "an AveragePool with ceil_mode": pool(
        "AveragePool", "kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1, count_include_pad=1"
    ),
    "a dilated AveragePool": pool(
        "AveragePool", "kernel_shape=[2,3], dilations=[2,2], pads=[1,1,0,1]", (1, 2, 7, 10)
    ),
    "a Pad with axes": Fault(
        "y = Pad(x, amounts, , axes)", weights={"amounts": [1, 2, 3, 0], "axes": [-1, 1]}
    ),
    "an old Softmax on an inner axis": Fault("y = Softmax<axis=1>(x)", opset=11, wrong_in=BOTH),
    "a ReduceLogSumExp of large values": Fault(
        "y = ReduceLogSumExp<keepdims=0>(x, one)", weights={"one": [1]}, rank=2, gain=100, wrong_in=BOTH
    ),
    "a Resize with antialiasing": Fault(
        RESIZE.format("", "scales"), (1, 2, 8, 30), {"scales": [1, 1, 0.5, 0.4]}, BOTH
    ),
    "a Resize with antialiasing, to sizes": Fault(
        RESIZE.format(", exclude_outside=1", ", sizes"), (1, 2, 8, 30), {"sizes": [1, 2, 12, 7]}, BOTH
    ),
    "an upload over a buffer in use": Fault(
        """m = ReduceMean<keepdims=0>(x, first)  a = Exp(m)  b = Div(x, a)  s = Shape(b)  n = Gather(s, two)
        r = Range(nil, n, unit)  f = Cast<to=1>(r)  p = Mul(f, half)  y = Add(p, b)""",
        weights={"first": [0, 1], "nil": 0, "unit": 1, "two": 2, "half": 0.5},
        declared="<int64[T] r>",
    ),
    "float64": Fault("d = Cast<to=11>(x)  m = Mul(d, d)  y = Cast<to=1>(m)", wrong_in=(NATIVE,)),
}
BARE_CONV = Fault("y = Conv(x, w)", weights={"w": noise(2, 12, 3)})
"""same-padding is the fix for this one."""
NEAR_MISSES = {
    "a Split into 7": split(7, ()),
    "a strided Slice": Fault(
        "y = Slice(x, one, last, two, two)", weights={"last": [-1], "two": [2], "one": [1]}
    ),
    "a ConvTranspose with equal pads": transposed(
        "strides=[2], pads=[1,1], kernel_shape=[4]", (2, 3, 4), (1, 2, 9)
    ),
    "a GatherND of something": Fault("y = GatherND(x, i)", weights={"i": [[0], [1]]}),
    "a ScatterND of rows": Fault(
        "u = GatherND(x, i)  n = Neg(u)  y = ScatterND(x, i, n)", weights={"i": [[1]]}
    ),
    "a Conv of 5 channels": convolved(5, 3),
    "a pointwise Conv of 6 channels": convolved(6, 1),
    "two activations after a sum": convolved(8, 1, "s = Add(h, x)  r = Relu(s)  y = Tanh(r)"),
    "a Conv with Mish": convolved(8, 1, "s = Softplus(h)  t = Tanh(s)  y = Mul(h, t)"),
    "a plain pool": pool("MaxPool", "kernel_shape=[3], strides=[2], pads=[1,1]"),
    "a Pad": Fault("y = Pad(x, amounts)", weights={"amounts": [0, 0, 1, 0, 0, 2]}),
    "an old Softmax on the last axis": Fault("y = Softmax<axis=2>(x)", opset=11),
    "a Resize": Fault('y = Resize<mode="linear">(x, , scales)', (1, 2, 8, 30), {"scales": [1, 1, 0.5, 2.0]}),
}
