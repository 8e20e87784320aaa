"""The `int4` pass on ONNX models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import inline_products, nodes_of
from gsurg.passes._shared.quantization.matrix import Matrix, Results
from gsurg.passes.int4.choose import Int4Options, quantize
from gsurg.passes.int4.onnx_find import find
from gsurg.passes.int4.onnx_rewrite import Packed, Rewriter
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext, **options: Any) -> ir.Model | None:
    request = Int4Options(**options)
    model = graphs.clone(model) if model.functions else model  # nothing but inlining changes it
    inlined = inline_products(model)
    matrices = find(model.graph, context, request.scheme, embeddings=request.embeddings, keep=request.keep)
    level = _OnnxQuantizable(context.program.succeeded_by(model), matrices, request.accuracy_level)
    result = quantize(level, context, request)
    if result is not None and inlined:
        context.note("inlined the local functions, since they hold matrix products")
    return None if result is None else result.model


class _OnnxQuantizable:
    def __init__(self, program: Program, matrices: Sequence[Matrix], accuracy_level: int) -> None:
        self.program, self.matrices, self._accuracy_level = program, matrices, accuracy_level
        self._packed: dict[tuple[Matrix, int], Packed] = {}

    def version(self, results: Results) -> Program:
        copy = self.program.copy_model()
        twins = dict(zip(nodes_of(self.program.model.graph), nodes_of(copy.graph), strict=True))
        rewriter = Rewriter(copy, self._accuracy_level)
        for matrix in self.matrices:
            key = matrix, results[matrix].scheme.bits
            if key not in self._packed:
                self._packed[key] = Packed(matrix, results[matrix])
            for use in matrix.uses:
                rewriter.replace(replace(use, node=twins[use.node]), self._packed[key])
        return self.program.succeeded_by(copy)

    def size(self, version: Program) -> int:
        return version.size()
