"""The `int4` pass on torch programs: torchao's pattern of 8-bit dynamic activations and grouped weights."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram

from gsurg.passes._shared.quantization.grid import Quantized, Scheme
from gsurg.passes._shared.quantization.matrix import Matrix, Results
from gsurg.passes.int4.aten_find import find, operands
from gsurg.passes.int4.choose import Int4Options, quantize
from gsurg.surgery.errors import InputError
from gsurg.surgery.extras import require
from gsurg.surgery.graph.aten import nodes, rebuild
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

_SMALLEST_BLOCK = 32
"""XNNPACK needs a block size that is a multiple of this."""


def run(model: ExportedProgram, context: PassContext, **options: Any) -> ExportedProgram | None:
    request = Int4Options(**options, for_xnnpack=True)
    require("executorch", "int4 on a torch program")
    import_module("torchao.quantization.quant_primitives")  # registers its operators
    for refused, option in (
        (not request.symmetric, "symmetric=false"),
        (request.block_size < _SMALLEST_BLOCK, f"block_size={request.block_size}"),
        (request.accuracy_level != 4, f"accuracy_level={request.accuracy_level}"),
        (request.embeddings, "embeddings=true"),
    ):
        if refused:
            raise InputError(
                f"int4: XNNPACK has no kernel for {option}. Leave it out, or write an .onnx file."
            )
    editor = Editor(rebuild.clone(model))
    matrices = find(editor, context, request.scheme, request.keep)
    level = _AtenQuantizable(context.program, editor.program, matrices)
    result = quantize(level, context, request)
    return None if result is None else result.model


class _AtenQuantizable:
    def __init__(self, original: Program, model: ExportedProgram, matrices: Sequence[Matrix]) -> None:
        self._original, self.program, self.matrices = original, original.succeeded_by(model), matrices

    def version(self, results: Results) -> Program:
        editor = Editor(self.program.copy_model())
        twins = dict(zip(self.program.model.graph.nodes, editor.graph.nodes, strict=True))
        for matrix in self.matrices:
            stored = [
                editor.parameter(tensor, f"{matrix.name}_{kind}")
                for kind, tensor in _tensors(results[matrix])
            ]
            for node in (twins[use.node] for use in matrix.uses):
                signal, _, bias = operands(node)
                factors = {
                    key: value for key, value in nodes.arguments(node).items() if key in ("alpha", "beta")
                }
                product = partial(_product, scheme=results[matrix].scheme, **factors)
                editor.replace(node, editor.trace(product, signal, bias, *stored, at=node))
        return self._original.succeeded_by(editor.finish())

    def size(self, version: Program) -> int:
        """Count the weights' bytes in a `.pte`, which packs the codes that the program holds one to a byte."""
        weights = nodes.weights(version.model)
        saved = {}
        for node in nodes.calls(version.model.graph_module):
            if nodes.op(node) == "torchao::dequantize_affine" and node.args[0] in weights:
                codes, _, scales, zeros, _, lowest = node.args[:6]
                saved[zeros] = weights[zeros].nbytes if zeros in weights else 0
                if lowest == -8:
                    saved |= {codes: weights[codes].nbytes // 2, scales: weights[scales].nbytes // 2}
        return version.size() - sum(saved.values())


def _tensors(quantized: Quantized) -> list[tuple[str, torch.Tensor]]:
    steps = quantized.codes().astype(np.int16) - quantized.scheme.middle
    return [
        (f"q{quantized.scheme.bits}", torch.from_numpy(steps.astype(np.int8)).flatten(1)),
        ("scales", torch.tensor(quantized.scales())),
        ("zeros", torch.zeros(quantized.grid_shape, dtype=torch.int8)),
    ]


def _product(
    signal: Any,
    bias: Any,
    codes: Any,
    scales: Any,
    zeros: Any,
    *,
    scheme: Scheme,
    alpha: float = 1,
    beta: float = 1,
) -> Any:
    """Compute the product exactly as torchao exports it, since XNNPACK's partitioner matches by position."""
    ao, int8, dtype = torch.ops.torchao, torch.int8, signal.dtype
    rows = signal if dtype == torch.float32 else signal.float()
    if ragged := codes.shape[1] - rows.shape[-1]:
        rows = torch.nn.functional.pad(rows, (0, ragged))
    token = [1] * (rows.ndim - 1) + [codes.shape[1]]
    scale, zero = ao.choose_qparams_affine(rows, "ASYMMETRIC", token, int8, -128, 127, None, None, int8)
    rows = ao.quantize_affine(rows, token, scale, zero, int8, -128, 127)
    rows = ao.dequantize_affine(rows, token, scale, zero, int8, -128, 127)
    limits = -scheme.middle, scheme.middle - 1
    weight = ao.dequantize_affine(codes, [1, scheme.block_size], scales, zeros, int8, *limits)

    is_plain_bias = bias is not None and bias.shape == codes.shape[:1] and bias.dtype == torch.float32
    fused = is_plain_bias and alpha == beta == 1
    result = torch.nn.functional.linear(rows, weight, bias if fused else None)
    result = result if dtype == torch.float32 else result.to(dtype)
    result = result if alpha == 1 else result * alpha
    return result if fused or bias is None else result + (bias if beta == 1 else bias * beta)
