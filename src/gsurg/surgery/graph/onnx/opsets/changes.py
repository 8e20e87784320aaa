"""The operators whose spelling or meaning changed at some opset, each with an adapter for either direction.

A change that the schemas show by themselves, such as a new attribute, input or type, needs no entry here unless
it can be converted: `opsets.convert` refuses what does not fit.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis.shapes import REDUCTIONS, split_sizes
from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END
from gsurg.surgery.graph.onnx.graphs import attribute, constant, operand
from gsurg.surgery.graph.onnx.opsets.site import Site, Unconvertible

Adapter = Callable[[Site], None]


class Adapters(NamedTuple):
    up: Adapter = lambda site: None
    down: Adapter = lambda site: None


def _refuse(reason: str, when: Callable[[Site], Any] = lambda site: True) -> Adapter:
    def adapter(site: Site) -> None:
        if when(site):
            raise Unconvertible(reason)

    return adapter


def _lacks(name: str, *choices: str) -> Adapter:
    """Make an adapter that refuses these values of an attribute."""

    def adapter(site: Site) -> None:
        if (chosen := attribute(site.node, name)) in choices:
            raise Unconvertible(f"it has no {name} {chosen!r} there")

    return adapter


def _became_inputs(*names: str, floats: tuple[str, ...] = (), as_list: bool = False) -> Adapters:
    """Adapt attributes that became the inputs after the first. Those in `floats` have the first input's type."""

    def up(site: Site) -> None:
        float_type = site.known[site.node.inputs[0]].dtype or ir.DataType.FLOAT
        for index, name in enumerate(names, 1):
            if (value := attribute(site.node, name)) is not None:
                dtype = float_type if name in floats else ir.DataType.INT64
                site.set_input(index, site.write.constant([value] if as_list else value, dtype))
                site.set(name, None)

    def down(site: Site) -> None:
        for index, name in enumerate(names, 1):
            if (value := operand(site.node, index)) is None:
                continue
            if (array := site.known.small(value)) is None:
                raise Unconvertible(f"its {name} must be constant there")
            if name in floats:
                site.set(name, float(array.item()))
            else:
                site.set(name, array.item() if as_list else array.tolist() or None)
            site.set_input(index, None)

    return Adapters(up, down)


def _axes_from_the_front(site: Site) -> None:
    """Count negative axes from the front, since operators take them only from opset 11."""
    node = site.node
    name = "axis" if "axis" in node.attributes else "axes"
    given = np.array(attribute(node, name, []), np.int64)
    # For these two, -1 has always been the default.
    if (given < 0).any() and not (node.op_type in ("OneHot", "TopK") and given == -1):
        added = given.size if node.op_type in ("OneHot", "Unsqueeze") else 0  # they count the output's axes
        site.set(name, np.where(given < 0, given + site.known_rank() + added, given).tolist())


def _gather_from_the_front(site: Site) -> None:
    """Count negative constant indices from the front too."""
    _axes_from_the_front(site)
    (x, indices), write = site.node.inputs, site.write
    if (array := site.known[indices].array) is None or not (array < 0).any():
        return
    axis, shape = attribute(site.node, "axis", 0), site.known.shape(x)
    if shape is not None and isinstance(size := shape[axis], int):
        site.set_input(1, write.constant(array % size))
    else:
        measured = write.op("Gather", write.op("Shape", x), write.integers(axis))
        shift = write.op("Mul", measured, write.integers(array < 0))
        site.set_input(1, write.op("Add", write.integers(array), shift))


def _slice_from_the_front(site: Site) -> None:
    if min(axes := site.known.integers(site.node, "axes", 3) or [0]) < 0:
        dtype = site.known[site.node.inputs[3]].dtype
        site.set_input(3, site.write.constant(np.mod(axes, site.known_rank()), dtype))


def _slice_down(site: Site) -> None:
    if set(site.known.integers(site.node, "steps", 4, [1]) or [0]) == {1}:
        site.set_input(4, None)
    _became_inputs("starts", "ends", "axes").down(site)


def _for_every_axis(site: Site, index: int, axes: list[int], others: Any, sides: int = 1) -> None:
    """Extend an input that lists `axes` only, once for each side, with the entries of `others` for the rest."""
    rank, listed, write = site.known_rank(), site.node.inputs[index], site.write
    picks = np.tile(sides * len(axes) + np.arange(rank), (sides, 1))
    picks[:, axes] = np.arange(sides * len(axes)).reshape(sides, -1)
    if (array := site.known.small(listed)) is not None and isinstance(others, np.ndarray):
        site.set_input(index, write.constant(np.concatenate([array, others])[picks.ravel()]))
    else:
        site.set_input(index, write.op("Gather", write.op("Concat", listed, others, axis=0), picks.ravel()))


def _pad_every_axis(site: Site) -> None:
    if operand(site.node, 3) is None:
        return
    if (axes := site.known.integers(site.node, "axes", 3)) is None:
        raise Unconvertible("its axes must be constant there")
    _for_every_axis(site, 1, axes, np.zeros(site.known_rank(), np.int64), sides=2)
    site.set_input(3, None)


def _resize_every_axis(site: Site) -> None:
    node, axes = site.node, list(attribute(site.node, "axes", []))
    if not axes or attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return
    if operand(node, 3) is None:
        _for_every_axis(site, 2, axes, np.ones(site.known_rank(), np.float32))
    else:
        _for_every_axis(site, 3, axes, site.write.op("Shape", node.inputs[0]))
    site.set("axes", None)


def _resize_up(site: Site) -> None:
    """Spell out opset 10's behaviour. There, onnxruntime rounds the nearest index up on an axis that shrinks."""
    scales = site.known.small(site.node.inputs[1])
    shrinks = scales is not None and attribute(site.node, "mode", "nearest") == "nearest" and scales.min() < 1
    if shrinks and scales is not None and scales.max() > 1:
        raise Unconvertible("it rounds up on the axes that shrink and down on those that grow")
    site.set_input(2, site.node.inputs[1])
    site.set_input(1, site.write.floats([]))
    site.set("coordinate_transformation_mode", "asymmetric")
    site.set("nearest_mode", "ceil" if shrinks else "floor")


def _resize_down(site: Site) -> None:
    for index in (1, 2):
        site.set_input(index, operand(site.node, index) or site.write.floats([]))


def _short_average(correct_by: str) -> Adapter:
    """Make an adapter that keeps AveragePool's values on an input that is shorter than its kernel.

    With a stride, onnxruntime gives such an input one window. Before opset 19 it divides that window's sum by
    the whole kernel, and from then on by the part that the padded input covers.
    """

    def adapter(site: Site) -> None:
        node, write, x = site.node, site.write, site.node.inputs[0]
        is_same = attribute(node, "auto_pad", "NOTSET").startswith("SAME")
        if not attribute(node, "count_include_pad") or attribute(node, "ceil_mode") or is_same:
            return
        kernel = np.array(attribute(node, "kernel_shape"))
        padding = np.reshape(attribute(node, "pads") or [0] * 2 * len(kernel), (2, -1)).sum(0)
        strides, shape = attribute(node, "strides") or [1] * len(kernel), site.known.shape(x)
        if all(
            stride == 1 or least <= 1 or (shape is not None and site.known.not_negative(shape[axis] - least))
            for axis, (stride, least) in enumerate(zip(strides, (kernel - padding).tolist(), strict=True), 2)
        ):
            return
        if (dtype := site.known[x].dtype) is None:
            raise Unconvertible(
                "its values differ there on inputs shorter than its kernel, and its type is unknown"
            )

        def corrected(average: ir.Value) -> ir.Value:
            padded = write.op("Add", write.slice(write.op("Shape", x), 0, 2, 2 + len(kernel)), padding)
            ratios = write.op(
                "Div", write.op("Cast", padded, to=int(ir.DataType.FLOAT)), write.floats(kernel)
            )
            covered = write.op("ReduceProd", write.op("Min", ratios, write.floats(np.ones(len(kernel)))))
            return write.op(correct_by, average, write.op("Cast", covered, to=int(dtype)))

        site.wrap(x, corrected)

    return adapter


def _per_tensor_only(site: Site) -> None:
    if site.known[site.node.inputs[1]].count != 1:
        raise Unconvertible("it takes one scale for the whole tensor there, not one for each channel")
    site.set("axis", None)


def _reduce_down(site: Site) -> None:
    _AXES.down(site)
    if attribute(site.node, "axes"):
        site.set("noop_with_empty_axes", None)


def _gemm_down(site: Site) -> None:
    """Add a bias of zero, since it is optional only from opset 11."""
    if operand(site.node, 2) is None and (dtype := site.known[site.node.inputs[0]].dtype) is not None:
        site.set_input(2, site.write.constant([0], dtype))


def _upsample_up(site: Site) -> None:
    site.set_input(1, site.write.floats(attribute(site.node, "scales")))
    site.set("scales", None)


def _upsample_down(site: Site) -> None:
    if (scales := site.known.small(site.node.inputs[1])) is None:
        raise Unconvertible("its scales must be constant there")
    site.set("scales", scales.tolist())
    site.set_input(1, None)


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
    """Write out the sizes of the parts, since older opsets split only evenly without them."""
    node, write = site.node, site.write
    if attribute(node, "num_outputs") is None:
        return
    axis, parts, shape = attribute(node, "axis", 0), len(node.outputs), site.known.shape(node.inputs[0])
    if shape is not None and isinstance(shape[axis], int):
        sizes = write.integers(split_sizes(node, site.known, shape[axis]))
    else:
        size = write.slice(write.op("Shape", node.inputs[0]), 0, axis, axis + 1 or TO_THE_END)
        each = write.op("Div", write.op("Add", size, [parts - 1]), [parts])
        sizes = write.sizes(*[each] * (parts - 1), write.op("Sub", size, write.op("Mul", each, [parts - 1])))
    site.set_input(1, sizes)
    site.set("num_outputs", None)


def _softmax_up(site: Site) -> None:
    """Flatten the axes from `axis` on, all of which the operator spanned before opset 13."""
    axis, write, x = attribute(site.node, "axis", 1), site.write, site.node.inputs[0]
    if axis in (-1, (site.rank() or 0) - 1):
        site.set("axis", axis)
    else:
        site.wrap(write.op("Flatten", x, axis=axis), lambda y: write.reshape(y, write.op("Shape", x)), axis=1)


def _softmax_down(site: Site) -> None:
    """Move the axis to the end, where the older operator spans nothing else."""
    axis = attribute(site.node, "axis", -1)
    if axis == -1 or axis == site.known_rank() - 1:
        site.set("axis", rank - 1 if (rank := site.rank()) else -1)
        return
    order = list(range(site.known_rank()))
    order[axis], order[-1] = order[-1], order[axis]

    def swap(value: ir.Value | None) -> ir.Value:
        return site.write.op("Transpose", value, perm=order)

    site.wrap(swap(site.node.inputs[0]), swap, axis=len(order) - 1)


def _reshape_down(site: Site) -> None:
    """Drop `allowzero`, which matters only for empty tensors."""
    if attribute(site.node, "allowzero") and 0 in (site.known.sizes(site.node.inputs[1]) or ()):
        raise Unconvertible("it asks for a size of zero")
    site.set("allowzero", None)


def _constant_down(site: Site) -> None:
    if (tensor := constant(site.node.outputs[0])) is not None:
        site.node.attributes.clear()
        site.set("value", tensor)


def _dropout_down(site: Site) -> None:
    training = operand(site.node, 2)
    if training is not None and ((mode := site.known.small(training)) is None or mode.any()):
        raise Unconvertible("it has no training mode there")
    site.node.resize_inputs(1)
    site.set("seed", None)


def _grid_sample_up(site: Site) -> None:
    site.set("mode", attribute(site.node, "mode", "bilinear").removeprefix("bi"))


def _grid_sample_down(site: Site) -> None:
    if site.rank() not in (4, None):
        raise Unconvertible("it samples only images there")
    mode = attribute(site.node, "mode", "linear")
    site.set("mode", mode if mode == "nearest" else f"bi{mode}")


def _became_attributes(**implied: Any) -> Adapters:
    """Adapt new attributes whose defaults differ from the values that the older operator implied."""

    def up(site: Site) -> None:
        for name, value in implied.items():
            site.set(name, value)

    def down(site: Site) -> None:
        for name, value in implied.items():
            if attribute(site.node, name) != value:
                raise Unconvertible(f"its {name} is always {value} there")
            site.set(name, None)

    return Adapters(up, down)


def _broadcasts(site: Site) -> bool:
    shapes = {site.known.shape(value) for value in site.node.inputs}
    return len(site.node.inputs) > 1 and (len(shapes) > 1 or None in shapes)


def _floors_floats(site: Site) -> bool:
    dtype = site.known[site.node.inputs[0]].dtype
    return not attribute(site.node, "fmod") and dtype is not None and dtype.is_floating_point()


def _scans_from_the_back(site: Site) -> bool:
    return any(
        axis < 0 for side in ("input", "output") for axis in attribute(site.node, f"scan_{side}_axes", ())
    )


_AXES = _became_inputs("axes")
_NEGATIVE_AXES = Adapters(down=_axes_from_the_front)
_REDUCE = Adapters(_AXES.up, _reduce_down)
_REGROUPED = _refuse("its scale is for each group before opset 21, and for each channel from then on")
_UNBATCHED = _refuse("it scans a batch before opset 9, and one sequence from then on")

CHANGES: dict[str, dict[int, Adapters]] = {
    **{name: {11: _NEGATIVE_AXES, 13 if name == "ReduceSum" else 18: _REDUCE} for name in REDUCTIONS},
    **{
        name: {11: _NEGATIVE_AXES} for name in ("ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "OneHot")
    },
    **{name: {11: _NEGATIVE_AXES, 13: _AXES} for name in ("Squeeze", "Unsqueeze")},
    **{
        name: {11: _NEGATIVE_AXES, 13: Adapters(_softmax_up, _softmax_down)}
        for name in ("Hardmax", "LogSoftmax", "Softmax")
    },
    **{
        name: {8: Adapters(down=_refuse("it does not broadcast there", _broadcasts))}
        for name in ("Max", "Mean", "Min", "Sum")
    },
    **{name: {13: Adapters(down=_per_tensor_only)} for name in ("DequantizeLinear", "QuantizeLinear")},
    **{
        name: {18: Adapters(down=_lacks("reduction", "max", "min"))}
        for name in ("ScatterElements", "ScatterND")
    },
    "AveragePool": {19: Adapters(_short_average("Mul"), _short_average("Div"))},
    "Clip": {11: _became_inputs("min", "max", floats=("min", "max"))},
    "Constant": {12: Adapters(down=_constant_down)},
    "DFT": {20: Adapters(_dft_up, _dft_down)},
    # The ratio matters only in training.
    "Dropout": {12: Adapters(lambda site: site.set("ratio", None), _dropout_down)},
    "Gather": {11: Adapters(down=_gather_from_the_front)},
    "Gemm": {
        11: Adapters(down=_gemm_down),
        29: Adapters(down=_refuse("it multiplies only matrices there", lambda site: site.rank() != 2)),
    },
    "GridSample": {20: Adapters(_grid_sample_up, _grid_sample_down)},
    "GroupNormalization": {21: Adapters(_REGROUPED, _REGROUPED)},
    "HammingWindow": {
        29: _became_attributes(alpha=float(np.float32(25 / 46)), beta=float(np.float32(21 / 46)))
    },
    "MeanVarianceNormalization": {29: _NEGATIVE_AXES},
    "Mod": {28: Adapters(down=_refuse("it takes floats only with fmod=1 there", _floors_floats))},
    "Pad": {
        11: _became_inputs("pads", "value", floats=("value",)),
        18: Adapters(down=_pad_every_axis),
        19: Adapters(down=_lacks("mode", "wrap")),
    },
    "Reshape": {14: Adapters(down=_reshape_down)},
    "Resize": {
        11: Adapters(_resize_up, _refuse("it has no coordinate modes there")),
        13: Adapters(_lacks("coordinate_transformation_mode", "tf_half_pixel_for_nn"), _resize_down),
        18: Adapters(down=_resize_every_axis),
        19: Adapters(down=_lacks("coordinate_transformation_mode", "half_pixel_symmetric")),
    },
    "RoiAlign": {16: _became_attributes(coordinate_transformation_mode="output_half_pixel")},
    "Scan": {
        9: Adapters(_UNBATCHED, _UNBATCHED),
        11: Adapters(down=_refuse("it takes no negative axes there", _scans_from_the_back)),
    },
    "Slice": {
        10: Adapters(_became_inputs("starts", "ends", "axes").up, _slice_down),
        11: Adapters(down=_slice_from_the_front),
    },
    "Split": {11: _NEGATIVE_AXES, 13: _became_inputs("split"), 18: Adapters(_split_up, _split_down)},
    "TopK": {10: _became_inputs("k", as_list=True), 11: _NEGATIVE_AXES},
    "Upsample": {9: Adapters(_upsample_up, _upsample_down)},
}
