"""The `int4` pass on ONNX models."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from gsurg.passes._shared.lossy.onnx import inline_products, nodes_of
from gsurg.passes._shared.quantization.grid import Quantized
from gsurg.passes._shared.quantization.matrix import Matrix, Results
from gsurg.passes._shared.quantization.onnx_unpack import StoredWeight, Unpacker, replace_operand
from gsurg.passes.int4.choose import Int4Options, quantize
from gsurg.passes.int4.onnx_find import CONVOLUTIONS, find
from gsurg.passes.int4.onnx_rewrite import Packed, Rewriter
from gsurg.surgery.graph.onnx import graphs
from gsurg.surgery.programs.program import Program
from gsurg.surgery.run.context import PassContext


def run(model: ir.Model, context: PassContext, **options: Any) -> ir.Model | None:
    request = Int4Options.of(options)
    model = graphs.clone(model) if model.functions else model  # nothing but inlining changes it
    inlined = inline_products(model)
    matrices = find(
        model.graph,
        context,
        request.scheme,
        embeddings=request.embeddings,
        convolutions=request.convolutions,
        keep=request.keep,
    )
    shares_tables = context.target != "openvino"  # which refuses a table that comes through a Flatten
    level = _OnnxQuantizable(
        context.program.succeeded_by(model), matrices, request.accuracy_level, shares_tables
    )
    result = quantize(level, context, request)
    if result is not None and inlined:
        context.note("inlined the local functions, since they hold matrix products")
    return None if result is None else result.model


class _OnnxQuantizable:
    def __init__(
        self, program: Program, matrices: Sequence[Matrix], accuracy_level: int, shares_tables: bool
    ) -> None:
        self.program, self.matrices, self._accuracy_level = program, matrices, accuracy_level
        self._shares_tables = shares_tables
        self._packed: dict[tuple[Matrix, int], Packed | StoredWeight] = {}

    def version(self, results: Results) -> Program:
        copy = self.program.copy_model()
        twins = dict(zip(nodes_of(self.program.model.graph), nodes_of(copy.graph), strict=True))
        unpacker = Unpacker(copy)
        rewriter = Rewriter(unpacker, self._accuracy_level, self._shares_tables)
        for matrix in self.matrices:
            packed = self._pack(matrix, results[matrix])
            for use in (replace(use, node=twins[use.node]) for use in matrix.uses):
                if isinstance(packed, StoredWeight):
                    replace_operand(use, unpacker.restored(use, packed))
                else:
                    rewriter.replace(use, packed)
        return self.program.succeeded_by(copy)

    def _pack(self, matrix: Matrix, quantized: Quantized) -> Packed | StoredWeight:
        key = matrix, quantized.scheme.bits
        if key not in self._packed:
            is_kernel = matrix.uses[0].node.op_type in CONVOLUTIONS
            self._packed[key] = (
                StoredWeight(matrix.name, quantized) if is_kernel else Packed(matrix, quantized)
            )
        return self._packed[key]

    def with_float_activations(self) -> "_OnnxQuantizable | None":
        if self._accuracy_level <= 1:
            return None
        return _OnnxQuantizable(self.program, self.matrices, 1, self._shares_tables)

    def size(self, version: Program) -> int:
        return version.size()
