"""What stands between an ONNX model and `cpu`, `web`, `webgpu` or `tensorrt`."""

from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, nested_graphs, op
from gsurg.surgery.graph.onnx.rows import scope_of, source_of
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes import providers
from gsurg.targets import onnx_nodes, table
from gsurg.targets.findings import Finding, Place, Problem, grouped, of_model

_DROPPED_ON_LOADING = ("Identity", "Dropout")
_FEW = 64


def source(target: str) -> str:
    installed = f"onnxruntime {providers.version()}"
    if target == "cpu":
        return installed
    facts = table.read(target)
    named = f"gsurg's table for {facts.name} {facts.version}"
    return named if target == "tensorrt" else f"{named} and the CPU kernels of {installed}"


def findings(program: Program, target: str) -> list[Finding]:
    model: ir.Model = program.model
    if model.functions:  # as every runtime does
        model = InlinePass()(program.copy_model()).model
    known = Analysis.of(model)
    nodes = (node for graph in nested_graphs(model.graph) for node in graph if op(node) != "Constant")
    found = grouped(
        (op(node), each, _place(node)) for node in nodes for each in _problems(node, known, target)
    )
    return [*_of_the_whole(program, target), *found]


def _problems(node: ir.Node, known: Analysis, target: str) -> list[Problem]:
    if target == "tensorrt":
        return list(onnx_nodes.in_table(node, known, table.read(target), "fail"))
    on_cpu = list(onnx_nodes.on_cpu(node, known))
    if target != "webgpu":
        return on_cpu
    if not _needs_the_gpu(node, known):
        return [problem for problem in on_cpu if problem.severity == "fail"]
    on_gpu = list(onnx_nodes.in_table(node, known, table.read(target), "fallback"))
    if (
        op(node) == "ScatterND"
        and attribute(node, "reduction") == "add"
        and known[node.inputs[1]].tensor is None
    ):
        on_gpu.append(Problem("fallback", "type", "its int64 indices are computed in wasm", ("lower-istft",)))
    falls_back = any(problem.severity == "fallback" for problem in on_gpu)
    return [problem for problem in on_cpu if falls_back and problem.severity == "fail"] or on_gpu


def _needs_the_gpu(node: ir.Node, known: Analysis) -> bool:
    """onnxruntime folds constants when it loads, and keeps arithmetic on sizes on the CPU by choice."""
    if op(node) in _DROPPED_ON_LOADING or onnx_nodes.is_expanded(node, known):
        return False
    outputs = [known[value] for value in node.outputs]
    if all(facts.tensor is not None for facts in outputs):
        return False
    values = [*outputs, *(known[value] for value in node.inputs if value is not None)]
    is_small = all(len(f.shape or ()) <= 1 and f.count is not None and f.count <= _FEW for f in values)
    return not (
        op(node) in ("Shape", "Size") or (is_small and any(f.dtype == ir.DataType.INT64 for f in values))
    )


def _of_the_whole(program: Program, target: str) -> Iterator[Finding]:
    for repair in program.repairs:
        if "int32" in repair:
            yield of_model("fail", "type", repair.partition(";")[0], "optimize")
    if target == "cpu":
        return
    facts, model = table.read("web" if target == "webgpu" else target), program.model
    (low, high), opset = facts.opsets, model.opset_imports.get("", 0)
    if "" in model.opset_imports and not low <= opset <= high:
        reason = f"its opset is {opset}, and {facts.name} takes {low} to {high}"
        yield of_model("fail", "opset", reason, f"set-opset:{min(max(opset, low), high)}")
    if facts.ir_version is not None and model.ir_version > facts.ir_version:
        reason = f"its IR version is {model.ir_version}, and {facts.name} reads up to {facts.ir_version}"
        yield of_model("fail", "opset", reason, f"set-opset:{min(max(opset, low), high)}")
    if facts.most_bytes is not None and program.size() > facts.most_bytes:
        reason = (
            f"it has {program.size() / 1e9:.1f} GB, and {facts.name} holds {facts.most_bytes / 1e9:.1f} GB"
        )
        yield of_model("fail", "size", reason, "int4")


def _place(node: ir.Node) -> Place:
    return Place(node.name or name_of(node.outputs[0]), scope_of(node), source_of(node))
