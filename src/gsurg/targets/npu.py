"""What an NPU's toolchain asks of a model beyond its operators: static shapes, no branches, and integers."""

from collections.abc import Iterator

import onnx_ir as ir

from gsurg.surgery.graph.dims import Dims
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.graphs import ancestors, op, reads
from gsurg.surgery.programs.program import Program
from gsurg.targets.findings import Finding, Problem, of_model

_QUANTIZE = "int8:form=qdq,activations=16"
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOST_AXES = 4


def of_the_model(program: Program) -> Iterator[Finding]:
    dims = Dims(program.signature().inputs)
    if dims.places:
        sizes = ",".join(f"{name}={1 if dims.is_batch(name) else 'SIZE'}" for name in dims.places)
        reason = f"its shapes must be static, and {' and '.join(dims.places)} may vary"
        yield of_model("fail", "size", reason, f"set-shape:{sizes}")
    operators = {row.op for row in program.rows()}
    if "QuantizeLinear" not in operators and operators.intersection(_LAYERS):
        yield of_model(
            "fail", "type", "its activations must be quantized, which needs real --inputs", _QUANTIZE
        )


def of_node(node: ir.Node, known: Analysis) -> Iterator[Problem]:
    if op(node) in ("If", "Loop", "Scan"):
        yield Problem("fail", "operator", "control flow is not taken", (_resolving(node, known),))
    if max(len(known.shape(value) or ()) for value in node.outputs) > _MOST_AXES:
        yield Problem("fallback", "size", f"it has more than {_MOST_AXES} axes")


def _resolving(node: ir.Node, known: Analysis) -> str:
    """A branch goes away once the input that decides it is a constant, or else once the shapes are static."""
    condition = [value for value in node.inputs[:1] if value is not None]
    behind = (value for each in ancestors(condition) for value in reads(each))
    deciding = [
        value for value in (*condition, *behind) if value.is_graph_input() and known[value].count == 1
    ]
    return f"set-input:{deciding[0].name}=VALUE" if deciding else "optimize"
