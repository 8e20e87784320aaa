"""Operators whose spelling or meaning changed at some opset, each with the way up and the way down."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.shapes import split_sizes
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.graphs import attribute, constant, operand


class Unconvertible(Exception):
    pass


@dataclass(frozen=True)
class Site:
    node: ir.Node
    known: Analysis
    write: Builder

    def set(self, name: str, value: Any) -> None:
        """None removes the attribute."""
        self.node.attributes.pop(name, None)
        for new in ir.convenience.convert_attributes({name: value}):
            self.node.attributes.add(new)

    def set_input(self, index: int, value: ir.Value | None) -> None:
        self.node.resize_inputs(max(len(self.node.inputs), index + 1))
        self.node.replace_input_with(index, value)

    def rank(self) -> int | None:
        shape = self.known.shape(self.node.inputs[0])
        return None if shape is None else len(shape)


Adapter = Callable[[Site], None]


class Change(NamedTuple):
    up: Adapter = lambda site: None
    down: Adapter = lambda site: None


def _became_inputs(*names: str, floats: tuple[str, ...] = (), as_list: bool = False) -> Change:
    """Attributes that became the inputs after the first. Those in `floats` have the first input's type."""

    def up(site: Site) -> None:
        for index, name in enumerate(names, 1):
            if (value := attribute(site.node, name)) is not None:
                dtype = site.known[site.node.inputs[0]].dtype if name in floats else ir.DataType.INT64
                site.set_input(
                    index, site.write.constant([value] if as_list else value, dtype or ir.DataType.FLOAT)
                )
                site.set(name, None)

    def down(site: Site) -> None:
        for index, name in enumerate(names, 1):
            if (value := operand(site.node, index)) is not None:
                array = site.known.small(value)
                if array is None:
                    raise Unconvertible(f"its {name} must be constant there")
                site.set(
                    name,
                    float(array.item())
                    if name in floats
                    else array.item()
                    if as_list
                    else array.tolist() or None,
                )
                site.set_input(index, None)

    return Change(up, down)


def _slice_down(site: Site) -> None:
    if set(site.known.integers(site.node, "steps", 4, [1]) or [0]) == {1}:
        site.set_input(4, None)
    _became_inputs("starts", "ends", "axes").down(site)


def _dft_up(site: Site) -> None:
    site.set_input(2, site.write.integers(attribute(site.node, "axis", 1)))
    site.set("axis", None)


def _dft_down(site: Site) -> None:
    axis = site.known.integers(site.node, "axis", 2, [-2])
    if axis is None:
        raise Unconvertible("its axis must be constant there")
    site.set("axis", axis[0] % rank if (rank := site.rank()) else axis[0])
    site.set_input(2, None)


def _split_up(site: Site) -> None:
    site.set("num_outputs", len(site.node.outputs) if operand(site.node, 1) is None else None)


def _split_down(site: Site) -> None:
    """Older opsets split only evenly, so the sizes are written out."""
    node, write = site.node, site.write
    if attribute(node, "num_outputs") is None:
        return
    axis, parts, shape = attribute(node, "axis", 0), len(node.outputs), site.known.shape(node.inputs[0])
    if shape is not None and isinstance(shape[axis], int):
        sizes = write.integers(split_sizes(node, site.known, shape[axis]))
    else:
        size = write.op("Gather", write.op("Shape", node.inputs[0]), write.integers([axis]))
        count, others = (write.integers([number]) for number in (parts, parts - 1))
        each = write.op("Div", write.op("Add", size, others), count)
        sizes = write.op(
            "Concat", *[each] * (parts - 1), write.op("Sub", size, write.op("Mul", each, others)), axis=0
        )
    site.set_input(1, sizes)
    site.set("num_outputs", None)


def _around(
    site: Site, first: Callable[[ir.Value | None], ir.Value], last: Callable[[ir.Value], ir.Value]
) -> None:
    """Runs the node on its last axis, between two others."""
    inner = site.write.op(site.node.op_type, first(site.node.inputs[0]), axis=-1)
    site.node.op_type = "Identity"
    site.node.attributes.clear()
    site.set_input(0, last(inner))


def _softmax_up(site: Site) -> None:
    """It used to span all axes from `axis` on."""
    axis, write, x = attribute(site.node, "axis", 1), site.write, site.node.inputs[0]
    if axis in (-1, (site.rank() or 0) - 1):
        site.set("axis", axis)
    else:
        _around(
            site,
            lambda x: write.op("Flatten", x, axis=axis),
            lambda y: write.op("Reshape", y, write.op("Shape", x)),
        )


def _softmax_down(site: Site) -> None:
    axis, rank = attribute(site.node, "axis", -1), site.rank()
    if axis == -1 or (rank and axis == rank - 1):
        site.set("axis", rank - 1 if rank else -1)
        return
    if rank is None:
        raise Unconvertible("its input's rank is unknown")
    order = list(range(rank))
    order[axis], order[-1] = order[-1], order[axis]

    def swap(value: ir.Value | None) -> ir.Value:
        return site.write.op("Transpose", value, perm=order)

    _around(site, swap, swap)


def _reshape_down(site: Site) -> None:
    """Without allowzero, only an empty tensor can come out differently."""
    if attribute(site.node, "allowzero") and 0 in (site.known.sizes(site.node.inputs[1]) or ()):
        raise Unconvertible("it asks for a size of zero")
    site.set("allowzero", None)


def _constant_down(site: Site) -> None:
    if (tensor := constant(site.node.outputs[0])) is not None:
        site.node.attributes.clear()
        site.set("value", tensor)


def _dropout_up(site: Site) -> None:
    site.set("ratio", None)  # it has no effect outside training


def _dropout_down(site: Site) -> None:
    training = operand(site.node, 2)
    if training is not None and ((mode := site.known.small(training)) is None or mode.any()):
        raise Unconvertible("it has no training mode there")
    site.node.resize_inputs(1)
    site.set("seed", None)


def _resize_up(site: Site) -> None:
    site.set_input(2, site.node.inputs[1])
    site.set_input(1, site.write.constant(np.zeros(0, np.float32)))
    site.set("coordinate_transformation_mode", "asymmetric")
    site.set("nearest_mode", "floor")


def _resize_down(site: Site) -> None:
    for index in (1, 2):
        site.set_input(index, operand(site.node, index) or site.write.constant(np.zeros(0, np.float32)))


def _refuse(reason: str) -> Adapter:
    def adapter(site: Site) -> None:
        raise Unconvertible(reason)

    return adapter


def _new_choices(name: str, *choices: str) -> Change:
    def down(site: Site) -> None:
        if (chosen := attribute(site.node, name)) in choices:
            raise Unconvertible(f"it has no {name} {chosen!r} there")

    return Change(down=down)


def _grid_sample(names: dict[str, str]) -> Adapter:
    def adapter(site: Site) -> None:
        mode = attribute(site.node, "mode")
        site.set("mode", names.get(mode, mode))

    return adapter


def _roi_align_down(site: Site) -> None:
    if attribute(site.node, "coordinate_transformation_mode") != "output_half_pixel":
        raise Unconvertible("it has no half_pixel mode there")
    site.set("coordinate_transformation_mode", None)


_AXES = _became_inputs("axes")
_SOFTMAX = {13: Change(_softmax_up, _softmax_down)}
_SCATTER = {18: _new_choices("reduction", "max", "min")}
_REGROUPED = "its scale is for each group before opset 21, and for each channel from then on"
_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")

CHANGES: dict[str, dict[int, Change]] = {
    **{f"Reduce{name}": {18: _AXES} for name in _REDUCTIONS},
    "Clip": {11: _became_inputs("min", "max", floats=("min", "max"))},
    "Constant": {12: Change(down=_constant_down)},
    "DFT": {20: Change(_dft_up, _dft_down)},
    "Dropout": {12: Change(_dropout_up, _dropout_down)},
    "GridSample": {
        20: Change(
            _grid_sample({"bilinear": "linear", "bicubic": "cubic"}),
            _grid_sample({"linear": "bilinear", "cubic": "bicubic"}),
        )
    },
    "GroupNormalization": {21: Change(_refuse(_REGROUPED), _refuse(_REGROUPED))},
    "Hardmax": _SOFTMAX,
    "LogSoftmax": _SOFTMAX,
    "Pad": {11: _became_inputs("pads", "value", floats=("value",)), 19: _new_choices("mode", "wrap")},
    "ReduceSum": {13: _AXES},
    "Reshape": {14: Change(down=_reshape_down)},
    "Resize": {
        11: Change(_resize_up, _refuse("it has no coordinate modes there")),
        13: Change(down=_resize_down),
        19: _new_choices("coordinate_transformation_mode", "half_pixel_symmetric"),
    },
    "RoiAlign": {
        16: Change(
            lambda site: site.set("coordinate_transformation_mode", "output_half_pixel"), _roi_align_down
        )
    },
    "ScatterElements": _SCATTER,
    "ScatterND": _SCATTER,
    "Slice": {10: Change(_became_inputs("starts", "ends", "axes").up, _slice_down)},
    "Softmax": _SOFTMAX,
    "Split": {13: _became_inputs("split"), 18: Change(_split_up, _split_down)},
    "Squeeze": {13: _AXES},
    "TopK": {10: _became_inputs("k", as_list=True)},
    "Unsqueeze": {13: _AXES},
}
