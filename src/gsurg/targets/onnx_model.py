"""Finds an ONNX model's problems on a target."""

from collections.abc import Iterator

import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.facts import CONTENT_ELEMENTS
from gsurg.surgery.graph.onnx.analysis.hazards import uploads_over_others
from gsurg.surgery.graph.onnx.graphs import attribute, inline_functions, name_of, nested_graphs, op
from gsurg.surgery.graph.onnx.rows import dtype_name, scope_of, source_of
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes import providers
from gsurg.targets import npu, onnx_nodes, table
from gsurg.targets.findings import Finding, Place, Problem, grouped, of_model

_DROPPED_ON_LOADING = ("Identity", "Dropout")
_OVERWRITTEN = Problem(
    "fail", "operator", "its result may be uploaded into a buffer that is in use", ("fit-webgpu",)
)


def source(target: str) -> str:
    installed = f"onnxruntime {providers.version()}"
    if target == "cpu":
        return installed
    facts = table.read(target)
    named = f"gsurg's table for {facts.name} {facts.version}"
    return named if target not in ("web", "webgpu") else f"{named} and the CPU kernels of {installed}"


def findings(program: Program, target: str) -> list[Finding]:
    model: ir.Model = program.model
    if model.functions:  # runtimes inline them too
        model = inline_functions(program.copy_model())
    known = Analysis.of(model)
    nodes = (node for graph in nested_graphs(model.graph) for node in graph if op(node) != "Constant")
    found = ((op(node), each, _place(node)) for node in nodes for each in _problems(node, known, target))
    at_risk = uploads_over_others(model.graph, known) if target == "webgpu" else []
    uploads = ((op(node), _OVERWRITTEN, _place(node)) for node in at_risk)
    return [*_of_the_model(program, target), *grouped([*found, *uploads])]


def _problems(node: ir.Node, known: Analysis, target: str) -> list[Problem]:
    if target == "tensorrt":
        return list(onnx_nodes.in_table(node, known, table.read(target), "fail"))
    if target == "openvino":
        return list(onnx_nodes.over_limits(node, known, table.read(target).limits))
    if target == "qnn":
        problems = list(npu.of_node(node, known))
        is_folded = not _needs_the_gpu(node, known)
        return problems or (
            [] if is_folded else list(onnx_nodes.in_table(node, known, table.read(target), "fallback"))
        )
    on_cpu = list(onnx_nodes.on_cpu(node, known))
    if target != "webgpu":
        return on_cpu
    if lacking := _lacking_in_native_entry(node, known):
        return [lacking]
    if not _needs_the_gpu(node, known):
        return [problem for problem in on_cpu if problem.severity == "fail"]
    on_gpu = list(onnx_nodes.in_table(node, known, table.read(target), "fallback"))
    is_overlap_add = op(node) == "ScatterND" and attribute(node, "reduction") == "add"
    if is_overlap_add and known[node.inputs[1]].tensor is None:
        on_gpu.append(Problem("fallback", "type", "its int64 indices are computed in wasm", ("lower-istft",)))
    if not any(problem.severity == "fallback" for problem in on_gpu):
        return on_gpu
    # The native entry point may have a kernel that the default one lacks, and its faults with it.
    native = (limit for limit in table.read(target).limits if limit.entries != "default")
    failing = [problem for problem in on_cpu if problem.severity == "fail"]
    return failing or [*onnx_nodes.over_limits(node, known, native), *on_gpu]


def _lacking_in_native_entry(node: ir.Node, known: Analysis) -> Problem | None:
    dtypes = [dtype_name(dtype) for value in node.outputs if (dtype := known[value].dtype)]
    lacking = [each for each in dtypes if each in table.read("webgpu").lacking_types]
    if node.domain == "ai.onnx.ml" or node.op_type.startswith("Optional"):
        return Problem("fail", "operator", "onnxruntime-web/webgpu does not load it")
    if not lacking:
        return None
    fixes = {"float64": ("fit-webgpu",), "bfloat16": ("fp32",)}.get(lacking[0], ())
    return Problem("fail", "type", f"onnxruntime-web/webgpu does not load {lacking[0]}", fixes)


def _needs_the_gpu(node: ir.Node, known: Analysis) -> bool:
    """Tell whether a node runs on the GPU. onnxruntime folds constants, and computes sizes on the CPU."""
    if op(node) in _DROPPED_ON_LOADING or onnx_nodes.is_expanded(node, known):
        return False
    outputs = [known[value] for value in node.outputs]
    if all(facts.tensor is not None for facts in outputs):
        return False
    values = [*outputs, *(known[value] for value in node.inputs if value is not None)]
    lengths = (facts.count if len(facts.shape or ()) <= 1 else None for facts in values)
    are_lists = all(length is not None and length <= CONTENT_ELEMENTS for length in lengths)
    computes_sizes = are_lists and any(facts.dtype == ir.DataType.INT64 for facts in values)
    return not computes_sizes and op(node) not in ("Shape", "Size")


def _of_the_model(program: Program, target: str) -> Iterator[Finding]:
    for repair in program.repairs:
        if "int32" in repair:
            yield of_model("fail", "type", repair.partition(";")[0], "optimize")
    if target == "cpu":
        if shortfall := program.runtime_shortfall():
            yield of_model("fail", "operator", shortfall, "lower-istft")
        return
    if target == "qnn":
        yield from npu.of_the_model(program)
    facts, model = table.read("web" if target == "webgpu" else target), program.model
    (low, high), opset = facts.opsets, model.opset_imports.get("", 0)
    if "" in model.opset_imports and not low <= opset <= high:
        reason = f"its opset is {opset}, and {facts.name} takes {low} to {high}"
        yield of_model("fail", "opset", reason, f"set-opset:{min(max(opset, low), high)}")
    if facts.ir_version is not None and model.ir_version > facts.ir_version:
        reason = f"its IR version is {model.ir_version}, and {facts.name} reads up to {facts.ir_version}"
        yield of_model("fail", "opset", reason, f"set-opset:{min(max(opset, low), high)}")
    if facts.most_bytes is not None and program.size() > facts.most_bytes:
        size, most = program.size() / 1e9, facts.most_bytes / 1e9
        yield of_model("fail", "size", f"it has {size:.1f} GB, and {facts.name} holds {most:.1f} GB", "int4")


def _place(node: ir.Node) -> Place:
    return Place(node.name or name_of(node.outputs[0]), scope_of(node), source_of(node))
