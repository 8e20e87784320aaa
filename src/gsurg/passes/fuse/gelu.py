"""Fuses the GELUs that `optimize` leaves: below opset 20, or with their last factor in the next layer."""

import onnx_ir as ir

from gsurg.passes._shared.cleanup.activations import find_gelu
from gsurg.passes.fuse.editing import only_reader
from gsurg.surgery.graph.onnx.rewrite import Editor, Replacement, RuleSet

RULES = RuleSet()


@RULES.at("Mul", "Div")
def gelu(node: ir.Node, g: Editor) -> Replacement:
    if found := find_gelu(node, g):
        return _write(*found, g)
    if only_reader(g, node.outputs[0], "Conv", "Gemm", "MatMul") and (found := find_gelu(node, g, gain=2)):
        return g.op("Mul", _write(*found, g), g.floats(2))
    return None


def _write(x: ir.Value, curve: str, g: Editor) -> ir.Value:
    if g.opset >= 20:
        return g.op("Gelu", x, approximate="tanh" if curve == "Tanh" else None)
    return g.op("com.microsoft::FastGelu" if curve == "Tanh" else "com.microsoft::Gelu", x)
