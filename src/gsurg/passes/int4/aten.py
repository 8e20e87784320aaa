"""The `int4` pass on torch programs: torchao's pattern of 8-bit dynamic activations and grouped weights."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from gsurg.passes._shared.lossy.aten import label
from gsurg.passes._shared.quantization.aten_products import (
    product_matrices,
    reads_other_weight,
    replace_products,
)
from gsurg.passes._shared.quantization.matrix import Matrix, Results, Unquantizable, find_matrices
from gsurg.passes.int4.choose import Int4Options, quantize
from gsurg.surgery.errors import InputError
from gsurg.surgery.extras import require
from gsurg.surgery.graph.aten import nodes, rebuild
from gsurg.surgery.graph.aten.editor import Editor
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext

_SMALLEST_BLOCK = 32
"""XNNPACK needs a block size that is a multiple of this."""


def run(model: ExportedProgram, context: PassContext, **options: Any) -> ExportedProgram | None:
    request = Int4Options.of(options | {"for_xnnpack": True})
    require("executorch", "int4 on a torch program")
    import_module("torchao.quantization.quant_primitives")  # registers its operators
    for refused, option in (
        (not request.symmetric, "symmetric=false"),
        (request.block_size < _SMALLEST_BLOCK, f"block_size={request.block_size}"),
        (request.accuracy_level != 4, f"accuracy_level={request.accuracy_level}"),
        (request.embeddings, "embeddings=true"),
        (request.convolutions, "convolutions=true"),
    ):
        if refused:
            raise InputError(
                f"int4: XNNPACK has no kernel for {option}. Leave it out, or write an .onnx file."
            )
    editor = Editor(rebuild.clone(model))
    names = Interface.of(editor.program).names(editor.program)

    def matrices_of(node: Node) -> Iterator[tuple[Node, Matrix]]:
        if reads_other_weight(node, editor):
            raise Unquantizable(f"XNNPACK has no 4-bit {nodes.op(node)}")
        return product_matrices(node, editor, names)

    labels = {node: label(node) for node in nodes.calls(editor.program.graph_module)}
    matrices = find_matrices(labels, matrices_of, context, request.scheme, request.keep)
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
            replace_products(editor, twins, matrix, results[matrix])
        return self._original.succeeded_by(editor.finish())

    def with_float_activations(self) -> None:
        return None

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
