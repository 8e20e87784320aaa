"""Finds one ONNX node's problems, for onnxruntime's CPU kernels or for a runtime that has a table."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx
import onnx_ir as ir

from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.engine import FIRST_OPSET
from gsurg.surgery.graph.onnx.evaluate import model_of
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand, subgraphs
from gsurg.surgery.graph.onnx.rows import dtype_name
from gsurg.surgery.graph.onnx.schemas import schema, type_name
from gsurg.surgery.runtimes.providers import Kernel, cpu_kernels, loads
from gsurg.targets.conditions import CONDITIONS
from gsurg.targets.findings import Problem, Severity
from gsurg.targets.table import Limit, Table

_USUAL_OPSET = 17  # the first with STFT and LayerNormalization, which runtimes cover well
_FOLDED_AWAY = ("SplitToSequence", "SequenceAt", "SequenceConstruct", "ConcatFromSequence", "SequenceLength")
_DATA_INPUT = {"Where": 1}


def on_cpu(node: ir.Node, known: Analysis) -> Iterator[Problem]:
    kernels = cpu_kernels().get((node.domain, node.op_type), [])
    spec = None if node.domain else schema(node.op_type, known.opset)
    if spec is None:
        problem = None if kernels else Problem("fail", "operator", "no kernel")
    elif versioned := [kernel for kernel in kernels if kernel.covers(spec.since_version)]:
        problem = _types_on_cpu(node, known, spec, versioned)
    else:
        fixes = _other_opset(node, known, lambda version: any(each.covers(version) for each in kernels))
        reason = f"no kernel for its version {spec.since_version}" if kernels else "no kernel"
        fixes = fixes or _type_fixes(node, known)
        problem = Problem("fail", "opset" if kernels else "operator", reason, fixes)
    if problem and not (problem.severity == "fail" and _has_definition(spec) and _loads_alone(node, known)):
        yield problem
    is_same = str(attribute(node, "auto_pad")).startswith("SAME")
    if op(node) == "Conv" and is_same and max(attribute(node, "dilations") or [1]) > 1:
        reason = "auto_pad with a dilation loads, but fails to run"
        yield Problem("fail", "attribute", reason, ("same-padding",))


def is_expanded(node: ir.Node, known: Analysis) -> bool:
    """Tell whether onnxruntime has no kernel for the node, and runs the nodes that define it instead."""
    spec = None if node.domain else schema(node.op_type, known.opset)
    kernels = cpu_kernels().get(("", node.op_type), [])
    has_kernel = spec is not None and any(kernel.covers(spec.since_version) for kernel in kernels)
    return _has_definition(spec) and not has_kernel


def _has_definition(spec: Any) -> bool:
    return bool(spec and (spec.has_function or spec.has_context_dependent_function))


def _loads_alone(node: ir.Node, known: Analysis) -> bool:
    """Ask onnxruntime whether it can load the node by its definition. A node with unknown types passes."""
    if subgraphs(node) or any(value is not None and known[value].dtype is None for value in node.inputs):
        return True
    types = {value: known[value].type_proto() for value in node.inputs if value is not None}
    return loads(model_of(node, types, known.opset).SerializeToString())


def _types_on_cpu(
    node: ir.Node, known: Analysis, spec: onnx.defs.OpSchema, kernels: list[Kernel]
) -> Problem | None:
    bound = {
        formals[min(index, len(formals) - 1)].type_str: dtype
        for formals, values in ((spec.outputs, node.outputs), (spec.inputs, node.inputs))
        for index, value in enumerate(values)
        if formals and (dtype := known[value].dtype) is not None
    }

    def lacking(kernel: Kernel, half_as: ir.DataType) -> list[ir.DataType]:
        taken = {key: half_as if dtype == ir.DataType.FLOAT16 else dtype for key, dtype in bound.items()}
        return [t for key, t in taken.items() if type_name(t) not in kernel.types.get(key, [type_name(t)])]

    missing = min((lacking(kernel, ir.DataType.FLOAT16) for kernel in kernels), key=len)
    if not missing:
        return None
    if not all(lacking(kernel, ir.DataType.FLOAT) for kernel in kernels):
        return Problem("fallback", "type", "no float16 kernel, so it is cast to float32 and back")
    return Problem("fail", "type", f"no kernel for {dtype_name(missing[0])}", _type_fixes(node, known))


def in_table(node: ir.Node, known: Analysis, table: Table, lacking: Severity) -> Iterator[Problem]:
    """Check a node against a table. Having no kernel is of severity `lacking`; breaking a limit always fails."""
    name = op(node)
    if name not in table.types:
        yield Problem(lacking, "operator", "no kernel", _fixes(node, known, lacking))
        return
    spec = None if node.domain else schema(name, known.opset)
    if spec is not None and spec.since_version > (newest := table.newest.get(name, spec.since_version)):
        fixes = _other_opset(node, known, lambda version: version <= newest)
        yield Problem(lacking, "opset", f"no kernel for its version {spec.since_version}", fixes)
    dtype = known[operand(node, _DATA_INPUT.get(name, 0))].dtype
    if dtype is not None and table.types[name] and dtype_name(dtype) not in table.types[name]:
        if lacking == "fail" and dtype == ir.DataType.DOUBLE:
            yield Problem("fallback", "type", "float64 is computed as float32")
        else:
            fixes = _fixes(node, known, lacking) or _type_fixes(node, known)
            yield Problem(lacking, "type", f"no kernel for {dtype_name(dtype)}", fixes)
    yield from over_limits(node, known, table.limits)


def over_limits(node: ir.Node, known: Analysis, limits: Iterable[Limit]) -> Iterator[Problem]:
    for limit in limits:
        if op(node) in limit.operators and (reason := _broken(limit, node, known)):
            fixes = (limit.fix,) if limit.fix else _fixes(node, known, "fail")
            where = " in onnxruntime-web/webgpu" if limit.entries == "native" else ""
            yield Problem("fail", "attribute", reason + where, fixes)


def _broken(limit: Limit, node: ir.Node, known: Analysis) -> str | None:
    if limit.when:
        return limit.reason if CONDITIONS[limit.when](node, known) else None
    if limit.needs and not any(all(name in node.attributes for name in names) for names in limit.needs):
        return f"it fails without the attribute {limit.needs[0][0]}"
    if limit.attribute and limit.divisor:
        value, divisor = attribute(node, limit.attribute, 0), attribute(node, limit.divisor, 1)
        if value % divisor:
            stated = f"{limit.attribute}={value}"
            return f"wrong values, since {stated} does not divide by {limit.divisor}={divisor}"
    elif limit.attribute and (value := attribute(node, limit.attribute)) is not None:
        items = value if isinstance(value, list | tuple) else [value]
        if any(item not in limit.allowed for item in items):
            return f"{limit.attribute}={value} is not taken, only {' or '.join(map(str, limit.allowed))}"
    for index in limit.constant_inputs:
        if operand(node, index) is not None and known[operand(node, index)].tensor is None:
            return f"its input {index} must be a constant"
    if given := [index for index in limit.absent_inputs if operand(node, index) is not None]:
        return f"its input {given[0]} is not taken"
    if limit.most_inputs is not None and any(node.inputs[limit.most_inputs :]):
        return f"only its first {limit.most_inputs} inputs are taken"
    if limit.most_outputs is not None and any(value.name for value in node.outputs[limit.most_outputs :]):
        return f"only {limit.most_outputs} of its outputs can be given"
    if limit.most_axes is not None and len(known.shape(node.inputs[0]) or ()) > limit.most_axes:
        return f"its input may have {limit.most_axes} axes at most"
    return None


def _fixes(node: ir.Node, known: Analysis, severity: Severity) -> tuple[str, ...]:
    """Return the passes that remove such a node. A slow dense transform is forced only if the node would fail."""
    name, dense = op(node), "lower-stft:force=true" if severity == "fail" else "lower-stft"
    if known[node.outputs[0]].tensor is not None or name in _FOLDED_AWAY:
        return ("optimize",)
    if name in ("DFT", "STFT"):
        return ("lower-istft", dense) if attribute(node, "inverse") else (dense,)
    if name == "Col2Im" or (name == "ScatterND" and attribute(node, "reduction") == "add"):
        return ("lower-istft",)
    return ()


def _type_fixes(node: ir.Node, known: Analysis) -> tuple[str, ...]:
    is_half = any(known[value].dtype in (ir.DataType.BFLOAT16, ir.DataType.FLOAT16) for value in node.inputs)
    return ("fp32",) if is_half else ()


def _other_opset(node: ir.Node, known: Analysis, has_kernel: Callable[[int], bool]) -> tuple[str, ...]:
    """Return the fix of going to the nearest lower opset that has a kernel, or else up to a common one."""
    for opset in (*range(known.opset - 1, FIRST_OPSET - 1, -1), _USUAL_OPSET):
        if (spec := schema(node.op_type, opset)) is not None and has_kernel(spec.since_version):
            return (f"set-opset:{opset}",)
    return ()
