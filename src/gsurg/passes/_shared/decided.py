"""Removes the branches that a fixed input or size has made dead. An invalid one would keep the model from loading."""

import onnx_ir as ir

from gsurg.passes._shared.cleanup.control import BRANCH_RULES
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.graphs import op
from gsurg.surgery.graph.onnx.rewrite import rewrite
from gsurg.surgery.run.context import Context


def take_decided_branches(model: ir.Model, context: Context) -> None:
    branches = [node for node in model.graph.all_nodes() if op(node) == "If"]
    known = Analysis.of(model) if branches else None
    if known and any(known[node.inputs[0]].tensor is not None for node in branches):
        rewrite(model, BRANCH_RULES, context, max_growth_mb=0, merge=False)
