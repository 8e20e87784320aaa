"""Drives streaming models as users do, and builds random stacks of the layers that stream."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

import gsurg
from support.onnx_tools import noise, session, snr


def streamed(source, folder, spelling="stream", **arguments):
    """Return the loaded result of the checked pass, and its report."""
    result = gsurg.apply(source, spelling, folder / "streamed.onnx", **arguments)
    return gsurg.load(folder / "streamed.onnx", threads=1), result.report


def cut(array, axis, sizes):
    """Split an axis into pieces of these sizes, over and over."""
    ends = itertools.takewhile(
        lambda end: end < array.shape[axis], itertools.accumulate(itertools.cycle(sizes))
    )
    return np.split(array, list(ends), axis)


def pushed(model, feeds, axes, sizes):
    """Push the inputs named in `axes` in pieces, and return the result of each push and of the flush."""
    clip, parts = model.start(), {name: cut(feeds[name], axis, sizes) for name, axis in axes.items()}
    rounds = itertools.zip_longest(*parts.values())
    held = {name: each for name, each in feeds.items() if name not in axes}
    pieces = [
        {name: each for name, each in zip(parts, row, strict=True) if each is not None} for row in rounds
    ]
    return [*(clip.push(held | piece) for piece in pieces), clip.flush()]


def joined(pieces, name, axis=-1):
    return np.concatenate([piece[name] for piece in pieces], axis)


def assert_same(expected, got, least=80):
    assert expected.shape == got.shape
    assert np.allclose(expected, got, rtol=0, atol=1e-6) or snr(expected, got) >= least


def assert_streams(source, model, feeds, axes, output_axis=-1, sizes=((1,), (0, 3, 7), (1000,))):
    """Hold pushes of several sizes, and `generate`, to onnxruntime on the offline model."""
    [(name, expected)] = session(source)(feeds).items()
    for each in sizes:
        assert_same(expected, joined(pushed(model, feeds, axes, each), name, output_axis))
    assert_same(expected, joined(list(model.generate(feeds)), name, output_axis))


class Stack:
    """Writes random layers on [batch, CHANNELS, time]. Each method adds one, and returns the name of its result."""

    CHANNELS = 2

    def __init__(self, seed):
        self.random, self.nodes, self.weights = np.random.default_rng(seed), [], []

    def model(self, depth):
        x = "x"
        for _ in range(depth):
            x = self.pick(*self.keeping_length, *self.changing_length)(x)
        self.nodes.append(helper.make_node("Identity", [x], ["y"]))
        ports = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["B", self.CHANNELS, time])]
            for name, time in (("x", "T"), ("y", "U"))
        ]
        graph = helper.make_graph(self.nodes, "stack", *ports, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)

    @property
    def keeping_length(self):
        return self.same_convolution, self.recurrent, self.running_sum, self.norm, self.branches, self.folded

    @property
    def changing_length(self):
        layers = self.convolution, self.transposed, self.pad, self.crop, self.pool, self.resize, self.planar
        return *layers, self.shuffle, self.joined

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0]

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape):
        return noise(*shape, seed=self.number(0, 10**6)) / 2

    def convolution(self, x):
        group, taps = self.pick(1, 2), self.number(1, 5)
        settings = {"strides": [self.number(1, 3)], "dilations": [self.number(1, 3)], "group": group}
        pads = [self.number(0, 4), self.number(0, 4)]
        return self.op("Conv", x, self.weight(2, 2 // group, taps), self.weight(2), pads=pads, **settings)

    def same_convolution(self, x):
        taps, dilation = self.number(1, 5), self.number(1, 3)
        total = (taps - 1) * dilation
        left, mode = self.number(0, total), self.pick("constant", "reflect", "edge", None)
        if mode:
            x = self.op("Pad", x, [0, 0, left, 0, 0, total - left], mode=mode)
        pads = [0, 0] if mode else [left, total - left]
        return self.op("Tanh", self.op("Conv", x, self.weight(2, 2, taps), dilations=[dilation], pads=pads))

    def planar(self, x):
        rows = self.op("Unsqueeze", self.op("Transpose", x, perm=[0, 2, 1]), [1])
        settings = {"pads": [self.number(0, 2), 1, self.number(0, 2), 1], "strides": [self.number(1, 2), 1]}
        rows = self.op("Conv", rows, self.weight(1, 1, 3, 3), **settings)
        return self.op("Transpose", self.op("Squeeze", rows, [1]), perm=[0, 2, 1])

    def transposed(self, x):
        group, taps, stride, dilation = (
            self.pick(1, 2),
            self.number(1, 6),
            self.number(1, 3),
            self.number(1, 2),
        )
        settings = {
            "strides": [stride],
            "dilations": [dilation],
            "output_padding": [self.number(0, stride - 1)],
        }
        pads = [self.number(0, taps // 2), self.number(0, (taps - 1) // 2)]
        weights = self.weight(2, 2 // group, taps), self.weight(2)
        return self.op("ConvTranspose", x, *weights, pads=pads, group=group, **settings)

    def pad(self, x):
        mode = self.pick("constant", "reflect", "edge", "wrap")
        amounts = [0, 0, 0 if mode == "wrap" else self.number(0, 3), 0, 0, self.number(0, 3)]
        return self.op("Pad", x, amounts, np.float32(self.pick(0, 0.5)), mode=mode)

    def crop(self, x):
        return self.op("Slice", x, [self.number(0, 2)], [self.pick(-1, -3, 2**62)], [2], [self.pick(1, 1, 2)])

    def joined(self, x):
        ends = [self.op("Slice", x, *bounds, [2]) for bounds in (([0], [2]), ([-2], [2**62]))]
        return self.op("Concat", self.op("Neg", ends[0]), x, self.op("Abs", ends[1]), axis=2)

    def pool(self, x):
        kind, taps = self.pick("MaxPool", "AveragePool"), self.number(2, 4)
        settings = {"kernel_shape": [taps], "strides": [self.number(1, 3)], "ceil_mode": self.pick(0, 0, 1)}
        settings |= {"count_include_pad": self.pick(0, 1)} if kind == "AveragePool" else {}
        return self.op(kind, x, pads=[self.number(0, taps // 2)] * 2, **settings)

    def resize(self, x):
        mode, grid = self.pick(("nearest", "asymmetric"), ("linear", "half_pixel"), ("cubic", "half_pixel"))
        scales = np.array([1, 1, 1, self.pick(2, 3, 0.5, 1.5)], np.float32)
        settings = {"mode": mode, "coordinate_transformation_mode": grid, "nearest_mode": "floor"}
        return self.op(
            "Squeeze", self.op("Resize", self.op("Unsqueeze", x, [2]), "", scales, **settings), [2]
        )

    def shuffle(self, x):
        phases = self.op("Reshape", self.op("Conv", x, self.weight(6, 2, 1)), [0, 2, 3, -1])
        return self.op("Reshape", self.op("Transpose", phases, perm=[0, 1, 3, 2]), [0, 2, -1])

    def recurrent(self, x):
        kind, gates = self.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
        weights = self.weight(1, 2 * gates, 2), self.weight(1, 2 * gates, 2), self.weight(1, 4 * gates)
        y = self.op(kind, self.op("Transpose", x, perm=[2, 0, 1]), *weights, hidden_size=2)
        return self.op("Transpose", self.op("Squeeze", y, [1]), perm=[1, 2, 0])

    def running_sum(self, x):
        return self.op("Sin", self.op("CumSum", self.op("Tanh", x), np.int64(2), exclusive=self.pick(0, 1)))

    def norm(self, x):
        rows = self.op("Transpose", x, perm=[0, 2, 1])
        rows = self.op("LayerNormalization", rows, self.weight(2), self.weight(2), epsilon=1.0)
        return self.op("Transpose", rows, perm=[0, 2, 1])

    def folded(self, x):
        rows = self.op("Transpose", x, perm=[0, 2, 1])
        product = self.op("Gemm", self.op("Reshape", rows, [-1, 2]), self.weight(2, 2), self.weight(2))
        return self.op("Transpose", self.op("Reshape", product, self.op("Shape", rows)), perm=[0, 2, 1])

    def branches(self, x):
        return self.op(
            "Add", self.same_convolution(self.same_convolution(x)), self.pick(self.norm, self.recurrent)(x)
        )
