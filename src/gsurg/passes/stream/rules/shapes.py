"""Operators that rearrange a stream, and may move elements into its time axis or out of it."""

import math
from dataclasses import replace
from fractions import Fraction

import onnx_ir as ir

from gsurg.passes.stream.rules.framewise import as_it_is, define_outputs, rescaled
from gsurg.passes.stream.values import Blocked, Tap, Window
from gsurg.passes.stream.walk import Walk
from gsurg.passes.stream.writer import Writer
from gsurg.surgery.graph.onnx.graphs import attribute, op

_SCATTERS = "it spreads time over several axes"


def reshape(node: ir.Node, walk: Walk) -> None:
    """The target's sizes come from the examples, since exporters compute them from lengths in many ways."""
    data, result, examples = node.inputs[0], node.outputs[0], walk.examples
    if data is None or data not in walk.streams or not examples.time_axes(result):
        raise Blocked(_SCATTERS)
    x, [axis] = walk.streams[data], examples.time_axes(result)
    folds, factors = [], set()
    shapes = zip(examples.shapes(data) or (), examples.shapes(result) or (), strict=True)
    for run, (old, new) in enumerate(shapes):
        old_fold = x.fold[run] if x.fold else 1
        fold, rest = divmod(math.prod(old[: x.axis]) * old_fold, math.prod(new[:axis]))
        if rest or not fold:
            raise Blocked(_SCATTERS)
        folds.append(fold)
        factors.add(Fraction(math.prod(old[x.axis + 1 :]), math.prod(new[axis + 1 :])))
    if len(factors) > 1:
        raise Blocked("it puts the batch inside time")
    stream, in_source = rescaled(x, factors.pop(), walk)
    if x.fold and in_source(Window(stream.delay)).delay != x.delay:
        raise Blocked("it regroups frames along an axis that mixes time with another")
    sizes = walk.dims(result, -1)
    # A Squeeze that names no axes would also drop a time axis of one frame.
    keeps_operator = op(node) == "Flatten" or (op(node) == "Squeeze" and len(node.inputs) > 1)

    def write(writer: Writer, window: Window) -> list[ir.Value]:
        piece = x.read(writer, in_source(window))
        if keeps_operator:
            return list(writer.again(node, [piece, *map(writer.same, node.inputs[1:])]))
        return [writer.op("Reshape", piece, writer.shape(sizes))]

    define_outputs(node, walk, replace(stream, fold=tuple(folds) if max(folds) > 1 else None), write)


def shuffle(node: ir.Node, walk: Walk) -> None:
    x, block = walk.stream(node.inputs[0]), Fraction(attribute(node, "blocksize"))
    if x.axis < 2:
        return as_it_is(node, walk)
    stream, in_source = rescaled(x, block if op(node) == "DepthToSpace" else 1 / block, walk)
    return define_outputs(
        node, walk, stream, lambda writer, window: writer.again(node, [x.read(writer, in_source(window))])
    )


def expand(node: ir.Node, walk: Walk) -> None:
    x, sizes = walk.stream(node.inputs[0]), walk.dims(node.outputs[0], 1)
    define_outputs(
        node,
        walk,
        replace(x, taps=[Tap(x)]),
        lambda writer, window: writer.again(node, [x.read(writer, window), writer.shape(sizes)]),
    )
