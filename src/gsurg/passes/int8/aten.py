"""The `int8` pass on torch programs, in the patterns that XNNPACK takes.

XNNPACK has no kernel that stores a weight in 8 bits and computes in float. So a layer is quantized whole or not at
all: a convolution with calibrated activations, and a matrix product with a scale for each row at run time.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes._shared.aten_folding import fold
from gsurg.passes._shared.floats import structure
from gsurg.passes._shared.floats.aten_flow import AtenFlow
from gsurg.passes._shared.lossy.aten import dtype_of, label
from gsurg.passes._shared.quantization import aten_products
from gsurg.passes._shared.quantization.grid import Scheme
from gsurg.passes._shared.quantization.layout import Layout, Window
from gsurg.passes._shared.quantization.matrix import Matrix, Signal, Unquantizable, Use, find_matrices
from gsurg.passes.int8 import layers
from gsurg.passes.int8.activations import MIDDLE, TOP, kernel_scales
from gsurg.passes.int8.choose import quantize
from gsurg.passes.int8.form import FEEDS_AMPLIFIER, Calibration, Int8Options, Part, Progress, Weight
from gsurg.passes.int8.layers import Layer
from gsurg.surgery.errors import InputError
from gsurg.surgery.extras import require
from gsurg.surgery.graph.aten import nodes, rebuild
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import Context, PassContext

_CONVOLUTIONS = ("conv1d", "conv2d", "conv_transpose1d", "conv_transpose2d")
_FOLDED_GROWTH_MB = 0.0
"""Folding is only to reach the weights behind weight_norm, which take no more room than their parts."""


def run(model: ExportedProgram, context: PassContext, **options: Any) -> ExportedProgram | None:
    request = Int8Options.of(options)
    if request.form != "auto" or request.activations != 8:
        option = f"form={request.form}" if request.form != "auto" else f"activations={request.activations}"
        raise InputError(f"int8: XNNPACK has no kernel for {option}. Leave it out, or write an .onnx file.")
    require("executorch", "int8 on a torch program")
    for operators in ("torchao.quantization.quant_primitives", "torch.ao.quantization.fx._decomposed"):
        import_module(operators)
    folded, _ = fold(rebuild.clone(model), Context(), _FOLDED_GROWTH_MB)
    result = quantize(_XnnpackForm(Editor(folded), context, request.keep), context, request)
    return None if result is None else result.model


class _XnnpackForm:
    name, has_other_widths, stores_spared = "xnnpack", False, False

    def __init__(self, editor: Editor, context: PassContext, keep: Sequence[str] | None) -> None:
        self._editor, self._original = editor, context.program
        self.program, flow = context.program.succeeded_by(editor.program), AtenFlow(editor)
        self._names, self._context = flow.names, context
        self._has_samples = bool(context.sampler.given_feeds(context.program))
        self._delicate = {
            flow.nodes[op] for op in structure.feeding_durations_or_phases(list(flow.nodes), self.program)
        }
        labels = {node: label(node) for node in nodes.calls(editor.program.graph_module)}
        self.matrices: Sequence[Matrix] = find_matrices(
            labels, self._matrices_of, context, Scheme(8, for_integers=True), keep
        )

    def _matrices_of(self, node: Node) -> Iterator[tuple[Node, Matrix]]:
        if nodes.op(node) in _CONVOLUTIONS:
            found = list(self._kernel_of(node))
        elif aten_products.reads_other_weight(node, self._editor):
            raise Unquantizable(f"XNNPACK has no 8-bit {nodes.op(node)}")
        else:
            found = list(aten_products.product_matrices(node, self._editor, self._names))
        if found and node in self._delicate:
            raise Unquantizable(FEEDS_AMPLIFIER)
        return iter(found)

    def _kernel_of(self, node: Node) -> Iterator[tuple[Node, Matrix]]:
        given, weights = nodes.arguments(node), self._editor.weights
        if given["weight"] not in weights:
            return
        tensor, is_transposed = weights[given["weight"]], "transpose" in nodes.op(node)
        for is_refused, reason in (
            (node.graph is not self._editor.graph, "it is inside a branch or a loop"),
            (dtype_of(node) != torch.float32, "it is not float32"),
            (given["groups"] != 1, "it is grouped, and its channels cannot be equalized"),
            (given["bias"] is not None and given["bias"] not in weights, "its bias is computed"),
            (not self._has_samples, "XNNPACK's 8-bit convolution needs real --inputs to calibrate on"),
        ):
            if is_refused:
                raise Unquantizable(reason)
        taps, signal = tuple(tensor.shape[2:]), None
        if not is_transposed:
            padding = [0] if isinstance(given["padding"], str) else given["padding"]
            settings = (given["stride"], given["dilation"], padding)
            window = Window(taps, *(tuple(np.broadcast_to(each, len(taps)).tolist()) for each in settings))
            signal = Signal(self._names[given["input"]], window=window)
        layout = Layout.of_kernel(tuple(tensor.shape), transposed=is_transposed)
        use = Use(node, self._names[given["weight"]], np.dtype(np.float32), layout, signal)
        yield (
            given["weight"],
            Matrix.of(given["weight"].name, partial(aten_products.load, tensor), False, 4, use),
        )

    def calibrate(self, samples: Sequence[Arrays], progress: Progress) -> Calibration:
        kernels = [self._layer(matrix) for matrix in self.matrices if len(matrix.uses[0].layout.shape) > 2]
        work = layers.calibrate(self.program, kernels, samples, progress, only_large=False) if kernels else {}
        steps = {layer.matrix: layer.input.steps for layer in work}
        found = Calibration({layer: layer.matrix.size for layer in work}, steps)
        for matrix in self.matrices:
            if len(matrix.uses[0].layout.shape) == 2:
                found.work[matrix], steps[matrix] = matrix.size, np.ones(matrix.channels, np.float32)
            elif matrix not in steps:
                self._context.decline(
                    matrix.uses[0].node.name, "on the samples, its values are zero or not finite"
                )
        return found

    def _layer(self, matrix: Matrix) -> Layer:
        calls = [use.node for use in matrix.uses]
        inputs = tuple(self._names[nodes.arguments(node)["input"]] for node in calls)
        return Layer(
            matrix, inputs, tuple(self._names[node] for node in calls), 1 - len(matrix.uses[0].layout.shape)
        )

    def version(self, weights: Mapping[Matrix, Weight], integer: Collection[Part]) -> Program:
        editor = Editor(self.program.copy_model())
        twins = dict(zip(self.program.model.graph.nodes, editor.graph.nodes, strict=True))
        for part in integer:
            if isinstance(part, Matrix):
                aten_products.replace_products(editor, twins, part, weights[part].quantized)
            elif isinstance(part, Layer):
                for use in part.matrix.uses:
                    _replace_convolution(editor, twins[use.node], part, weights[part.matrix], use.layout)
        return self._original.succeeded_by(editor.finish())

    def name_of(self, part: Part) -> str:
        matrix = part.matrix if isinstance(part, Layer) else part
        assert isinstance(matrix, Matrix)
        return str(matrix.uses[0].node.name)


def _replace_convolution(editor: Editor, node: Node, layer: Layer, weight: Weight, layout: Layout) -> None:
    """XNNPACK has one scale for each tensor, so a product on either side gives each channel its own step."""
    given, zeros = nodes.arguments(node), layer.output.zeros.astype(np.float32)
    after = layer.output.steps * np.maximum(zeros, TOP - zeros) / (MIDDLE - 1)
    bias = (
        np.zeros_like(after) if given["bias"] is None else aten_products.load(editor.weights[given["bias"]])
    )
    scales = kernel_scales(weight.quantized.scales()[:, 0], bias, after)
    per_channel = (-1,) + (1,) * (len(layout.shape) - 2)
    arrays = {
        "before": (1 / layer.input.steps).reshape(per_channel),
        "q8": layout.to_weight(weight.quantized.signed_codes()),
        "scales": (scales / after).astype(np.float32),
        "zeros": np.zeros(len(scales), np.int64),
        "bias": bias / after,
        "after": after.reshape(per_channel),
    }
    stored = [
        editor.parameter(torch.from_numpy(each), f"{node.name}_{kind}") for kind, each in arrays.items()
    ]
    settings = [each for name, each in given.items() if name not in ("input", "weight", "bias")]
    ops = torch.ops.quantized_decomposed

    def rounded(x: Any, zero: int) -> Any:
        grid = 1.0, zero, -MIDDLE, MIDDLE - 1, torch.int8
        return ops.dequantize_per_tensor.default(ops.quantize_per_tensor.default(x, *grid), *grid)

    def convolve(x: Any, before: Any, codes: Any, scales: Any, zeros: Any, bias: Any, after: Any) -> Any:
        kernel = ops.dequantize_per_channel.default(
            codes, scales, zeros, layout.order[0], -127, 127, torch.int8
        )
        x = rounded(x * before, int(layer.input.zeros) - MIDDLE)
        return rounded(node.target(x, kernel, bias, *settings), 0) * after

    editor.replace(node, editor.trace(convolve, given["input"], *stored, at=node))
