"""The `int4` pass on ONNX models."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import decisions, inline_products, nodes_of
from gsurg.passes._shared.quantization.gptq import Moments
from gsurg.passes._shared.quantization.matrix import Matrix, Results
from gsurg.passes.int4.choose import Int4Options, quantize
from gsurg.passes.int4.onnx_find import Use, find
from gsurg.passes.int4.onnx_record import record
from gsurg.passes.int4.onnx_rewrite import Packed, Rewriter
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext
from gsurg.surgery.verify.gauge import Decisions


def run(model: ir.Model, context: PassContext, **options: Any) -> ir.Model | None:
    request = Int4Options(**options)
    model = graphs.clone(model) if model.functions else model  # nothing but inlining changes it
    inlined = inline_products(model)
    uses = find(model.graph, context, request.scheme, embeddings=request.embeddings, keep=request.keep)
    level = _OnnxQuantizable(context.program.succeeded_by(model), uses, request.accuracy_level)
    result = quantize(level, context, request)
    if result is not None and inlined:
        context.note("inlined the local functions, since they hold matrix products")
    return None if result is None else result.model


class _OnnxQuantizable:
    def __init__(self, program: Program, uses: dict[Matrix, list[Use]], accuracy_level: int) -> None:
        self._program, self._uses, self._accuracy_level = program, uses, accuracy_level
        self.matrices: Sequence[Matrix] = list(uses)
        self._packed: dict[tuple[Matrix, int], Packed] = {}

    def decisions(self) -> Decisions:
        return decisions(self._program.model.graph)

    def moments(self, feeds: Sequence[Arrays], done: Results) -> Iterator[tuple[Matrix, Moments]]:
        return record(self._program, self._uses, feeds, done)

    def version(self, results: Results) -> Program:
        copy = self._program.copy_model()
        twins = dict(zip(nodes_of(self._program.model.graph), nodes_of(copy.graph), strict=True))
        rewriter = Rewriter(copy, self._accuracy_level)
        for matrix, uses in self._uses.items():
            key = matrix, results[matrix].scheme.bits
            if key not in self._packed:
                self._packed[key] = Packed(matrix.name, results[matrix], [use.dtype for use in uses])
            for use in uses:
                rewriter.replace(replace(use, node=twins[use.node]), self._packed[key])
        return self._program.succeeded_by(copy)

    def size(self, version: Program) -> int:
        return version.size()
