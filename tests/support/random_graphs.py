"""Random graphs with dynamic shapes, made of the chains that the optimizer rewrites.

A step is kept only if onnxruntime runs it at one example size. At other sizes the graph may well fail.
"""

import random
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.old_runtime import SURVIVES_EMPTY
from support.onnx_tools import noise, session

FAR = 2**63 - 1
INPUT_SHAPES = {"x": ["B", 4, "T"], "y": ["B", 1, "U"], "z": [None, 4, None]}


def feeds(batch, time, other):
    return {
        "x": noise(batch, 4, time),
        "y": noise(batch, 1, other, seed=1),
        "z": noise(other and 1, 4, time, seed=2),
    }


def seeds(count, long=()):
    """As parameters of a test. Only the first few belong to the quick suite."""
    marks = {7: SURVIVES_EMPTY} | dict.fromkeys(range(20, count), pytest.mark.slow)
    marks |= dict.fromkeys(long, pytest.mark.long)
    return [pytest.param(seed, marks=marks.get(seed, ())) for seed in range(count)]


@cache
def random_graph(seed):
    return Generator(seed).build(steps=12)


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.opset = self.random.choice([11, 13, 15, 18, 21])
        self.nodes, self.weights, self.example = [], [], feeds(2, 6, 6)
        self.shapes = {name: array.shape for name, array in self.example.items()}

    def build(self, steps):
        moves = [getattr(self, name) for name in sorted(dir(self)) if name.startswith("step_")]
        for _ in range(steps):
            kept, names = len(self.nodes), list(self.shapes)
            source = names[-1] if self.random.random() < 0.7 else self.random.choice(names)
            try:
                result = self.random.choice(moves)(source, self.shapes[source])
                array = session(self._model([result]))(self.example)[result]
                assert array.size < 5000 and array.ndim <= 5 and np.isfinite(array).all()
                self.shapes[result] = array.shape
            except Exception:
                del self.nodes[kept:]
        made = list(self.shapes)[len(INPUT_SHAPES) :] or [self.op("Neg", "x")]
        return self._model(list(dict.fromkeys([made[-1], self.random.choice(made)])))

    def _model(self, outputs):
        inputs = [helper.make_tensor_value_info(name, 1, shape) for name, shape in INPUT_SHAPES.items()]
        ports = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, ports, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, value, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"c{len(self.weights)}"))
        return self.weights[-1].name

    def floats(self, *shape):
        return self.constant(noise(*shape, seed=len(self.weights)), np.float32)

    def with_axes(self, op_type, x, axes, since=13, **attributes):
        if self.opset < since:
            return self.op(op_type, x, axes=axes, **attributes)
        return self.op(op_type, x, self.constant(axes), **attributes)

    def axis(self, shape):
        return self.random.randrange(-len(shape), len(shape))

    def measured(self, size):
        """A list of one size that equals `size` in the example, read off any value that happens to have it."""
        pick = self.random.choice
        offset, factor = pick([(0, 1), (0, 1), (0, 1), (1, 1), (-1, 1), (-2, 1), (0, 2)])
        places = [
            (n, a)
            for n, shape in self.shapes.items()
            for a, s in enumerate(shape)
            if s * factor + offset == size
        ]
        if not places or self.random.random() < 0.15:
            return self.constant([size])
        name, axis = pick(places)
        scalar = self.op("Gather", self.op("Shape", name), self.constant(axis))
        scalar = self.op("Mul", scalar, self.constant(factor)) if factor > 1 else scalar
        scalar = self.op("Add", scalar, self.constant(offset)) if offset else scalar
        if self.random.random() < 0.15:
            scalar = self.op(
                "Div",
                self.op("Add", self.op("Mul", scalar, self.constant(3)), self.constant(2)),
                self.constant(3),
            )
        return (
            self.with_axes("Unsqueeze", scalar, [0])
            if pick([0, 1])
            else self.op("Reshape", scalar, self.constant([-1]))
        )

    def sizes(self, sizes):
        return self.op("Concat", *(self.measured(s) if s >= 0 else self.constant([s]) for s in sizes), axis=0)

    def step_reshape(self, x, shape):
        sizes, at = list(shape), self.random.randrange(len(shape))
        match self.random.randrange(5):
            case 0:
                sizes[at : at + 2] = [int(np.prod(sizes[at : at + 2]))]
            case 1:
                sizes[at : at + 1] = [2, sizes[at] // 2]
            case 2:
                sizes.insert(at, 1)
            case 3:
                self.random.shuffle(sizes)
        if self.random.random() < 0.4:
            sizes[self.random.randrange(len(sizes))] = self.random.choice([-1, -1, 0])
        allow_zero = (
            {"allowzero": 1} if self.opset >= 14 and -1 not in sizes and self.random.random() < 0.4 else {}
        )
        return self.op("Reshape", x, self.sizes(sizes), **allow_zero)

    def step_transpose(self, x, shape):
        return self.op("Transpose", x, perm=self.random.sample(range(len(shape)), len(shape)))

    def step_unsqueeze(self, x, shape):
        return self.with_axes("Unsqueeze", x, [self.axis((*shape, 1))])

    def step_squeeze(self, x, shape):
        return (
            self.op("Squeeze", x)
            if self.random.random() < 0.3
            else self.with_axes("Squeeze", x, [shape.index(1)])
        )

    def step_flatten(self, x, shape):
        return self.op("Flatten", x, axis=self.axis(shape))

    def step_slice(self, x, shape):
        axis, pick = self.axis(shape), self.random.choice
        for _ in range(pick([1, 2])):
            step = pick([1, 1, 1, 1, 2, -1])
            start = pick([0, 0, 1, 2, -1, -3, shape[axis] - 2, -9]) if step > 0 else pick([-1, 3, -9])
            end = (
                pick([FAR, FAR, -1, -2, 3, shape[axis], shape[axis] - 1, 9]) if step > 0 else pick([-FAR, 0])
            )
            bounds = (
                self.measured(bound) if 0 < bound < 9 else self.constant([bound]) for bound in (start, end)
            )
            x = self.op("Slice", x, *bounds, self.constant([axis]), self.constant([step]))
        return x

    def step_chunks(self, x, shape):
        axis = self.axis(shape)
        middle = shape[axis] // 2
        halves = [
            self.op("Slice", x, *map(self.constant, ([a], [b], [axis])))
            for a, b in ((0, middle), (middle, FAR))
        ]
        if self.random.random() < 0.3:
            pieces = self.op("SplitToSequence", x, self.constant(middle), axis=axis)
            halves = [
                self.op("SequenceAt", pieces, self.constant(index))
                for index in (0, self.random.choice([1, -1]))
            ]
        return (
            self.op("Concat", *halves[:: self.random.choice([1, -1])], axis=axis)
            if self.random.random() < 0.6
            else self.op("Sub", *halves)
        )

    def step_concat(self, x, shape):
        """Only of parts that always fit: onnxruntime lets an empty one pass, and leaves memory unwritten."""
        axis = self.axis(shape)
        part = self.op(
            "Slice",
            x,
            *map(self.constant, ([self.random.randrange(3)], [self.random.choice([2, -1])], [axis])),
        )
        return self.op("Concat", *self.random.choices([x, part, self.op("Neg", x)], k=2), axis=axis)

    def step_expand(self, x, shape):
        sizes = [
            self.random.choice([1, 6, 2]) if size == 1 else self.random.choice([1, size]) for size in shape
        ]
        listed = self.sizes(sizes[self.random.randrange(2) :])
        if self.random.random() < 0.5:  # how the legacy exporter spells -1
            listed = self.op("Where", self.op("Equal", listed, self.constant(-1)), self.constant(1), listed)
        return self.op("Expand", x, listed)

    def step_combine(self, x, shape):
        return self.op(
            self.random.choice(["Add", "Mul", "Sub", "Max"]), x, self.random.choice(list(self.shapes))
        )

    def step_constant_operand(self, x, shape):
        op_type, value = self.random.choice(
            [("Add", 0), ("Mul", 1), ("Div", 1), ("Sub", 0), ("Mul", 2), ("Add", 0.5), ("Div", 4)]
        )
        sizes = [
            self.random.choice([1, 1, size]) for size in (1, *shape)[self.random.randrange(len(shape) + 2) :]
        ]
        if self.random.random() < 0.3:
            other = self.op(
                "ConstantOfShape", self.sizes(shape), value=numpy_helper.from_array(np.float32([value]))
            )
        else:
            other = self.constant(np.full(sizes, value), np.float32)
        return self.op(op_type, *(x, other)[:: self.random.choice([1, 1, -1])])

    def step_unary(self, x, shape):
        return self.op(self.random.choice(["Neg", "Neg", "Relu", "Identity", "Abs", "Tanh", "Dropout"]), x)

    def step_casts(self, x, shape):
        for dtype in (*self.random.choices([6, 7, 9, 11, 11], k=self.random.randint(1, 2)), 1):
            x = self.op("Cast", x, to=dtype)
        return x

    def step_pad(self, x, shape):
        amounts = [0] * 2 * len(shape)
        amounts[len(shape) - 1], amounts[-1] = self.random.choice([(0, 0), (1, 1), (2, 0), (-1, 2)])
        pairs = self.op("Reshape", self.sizes(amounts), self.constant([2, -1]))
        pads = self.op("Reshape", self.op("Transpose", self.op("Transpose", pairs)), self.constant([-1]))
        return self.op("Pad", x, pads, mode=self.random.choice(["constant", "constant", "edge"]))

    def step_convolution(self, x, shape):
        x = self.step_pad(x, shape) if self.random.random() < 0.4 else x
        op_type, groups = self.random.choice(["Conv", "ConvTranspose"]), self.random.choice([1, 2])
        weight = (
            self.floats(4, shape[1] // groups, 3)
            if op_type == "Conv"
            else self.floats(shape[1], 4 // groups, 3)
        )
        bias = [self.floats(4)] * self.random.randrange(2)
        x = self.op(
            op_type,
            x,
            weight,
            *bias,
            group=groups,
            strides=[self.random.choice([1, 2])],
            pads=[1, self.random.randrange(2)],
        )
        if self.random.random() < 0.4:
            return self.op(
                "BatchNormalization",
                x,
                self.floats(4),
                self.floats(4),
                self.floats(4),
                self.constant([1, 2, 3, 4], np.float32),
            )
        return self.op(
            self.random.choice(["Add", "Mul"]),
            x,
            self.floats(*self.random.choice([(4, 1), (1,), (1, 4, 1), (4,)])),
        )

    def step_linear(self, x, shape):
        x = self.op(
            "Add", self.op("MatMul", x, self.op("Transpose", self.floats(3, shape[-1]))), self.floats(3)
        )
        return self.op("Mul", x, self.floats(3)) if self.random.random() < 0.5 else x

    def step_reduce(self, x, shape):
        return self.with_axes(
            "ReduceSum", x, [self.axis(shape) % len(shape)], keepdims=self.random.randrange(2)
        )

    def step_normalize(self, x, shape):
        axes = self.random.choice([[len(shape) - 1], [len(shape) - 2, len(shape) - 1], [1]])
        # onnxruntime's ReduceMean corrupts memory on an empty axis.
        x = self.op(
            "Pad", x, self.constant([0] * len(shape) + [int(axis in axes) for axis in range(len(shape))])
        )
        centered = self.op("Sub", x, self.with_axes("ReduceMean", x, axes, since=18))
        variance = self.with_axes("ReduceMean", self.op("Mul", centered, centered), axes, since=18)
        return self.op(
            "Div", centered, self.op("Sqrt", self.op("Add", variance, self.constant(0.01, np.float32)))
        )

    def step_branch(self, x, shape):
        size = self.op("Gather", self.op("Shape", x), self.constant(self.axis(shape)))
        condition = self.op(
            self.random.choice(["Equal", "Less", "Greater"]),
            size,
            self.constant(self.random.choice([0, 1, 4])),
        )

        def branch(op_type):
            name = f"branch{len(self.nodes)}_{op_type}"
            return helper.make_graph(
                [helper.make_node(op_type, [x], [name])],
                name,
                [],
                [helper.make_tensor_value_info(name, 1, None)],
            )

        return self.op("If", condition, then_branch=branch("Identity"), else_branch=branch("Neg"))

    def step_positions(self, x, shape):
        count = self.with_axes("Squeeze", self.measured(shape[-1]), [0])
        return self.op(
            "Add",
            x,
            self.op(
                "Cast", self.op("Range", self.constant(0), count, self.constant(1)), to=onnx.TensorProto.FLOAT
            ),
        )
