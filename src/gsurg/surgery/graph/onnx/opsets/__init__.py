"""Converts a model between opsets, or fails and names the operator that has no form at the target.

onnx's own converter has few adapters downward, and drops metadata. Here the schemas decide whether a node fits,
`changes` adapts the operators that changed, and `expansions` spells out those that the target lacks. May import
`graph.onnx`'s own modules and `analysis`.
"""

from collections import deque

import onnx
import onnx_ir as ir

from gsurg.surgery.errors import CheckError, InputError
from gsurg.surgery.graph.onnx.analysis import Analysis
from gsurg.surgery.graph.onnx.analysis.engine import FIRST_OPSET
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import inline_functions, nested_graphs, subgraphs
from gsurg.surgery.graph.onnx.opsets.changes import CHANGES
from gsurg.surgery.graph.onnx.opsets.expansions import expand
from gsurg.surgery.graph.onnx.opsets.site import Site, Unconvertible
from gsurg.surgery.graph.onnx.rows import describe_node, dtype_name
from gsurg.surgery.graph.onnx.schemas import LATEST_OPSET, schema, type_name

_FIRST_IR_WITH_CONSTANT_WEIGHTS = 4


def convert(model: ir.Model, version: int) -> ir.Model:
    """Convert the model to the opset `version` in place, and return it."""
    source = model.opset_imports.get("", version)
    if not FIRST_OPSET <= min(source, version) <= max(source, version) <= LATEST_OPSET:
        raise InputError(
            f"cannot go from opset {source} to {version}: both must be {FIRST_OPSET} to {LATEST_OPSET}."
        )
    if source == version:
        return model
    inline_functions(model)

    known, builder = Analysis.of(model), Builder(model.graph)
    worklist = deque(node for graph in nested_graphs(model.graph) for node in graph)
    while worklist:
        node = worklist.popleft()
        if not node.domain:
            try:
                written = _convert_node(Site(node, known, builder.before(node)), source, version)
            except Unconvertible as error:
                raise CheckError(
                    f"the {describe_node(node)} has no form at opset {version}: {error}."
                ) from None
            for new in written:
                known.visit(new)
            inner = [each for new in written for graph in subgraphs(new) for each in graph.all_nodes()]
            worklist.extendleft(reversed(written + inner))

    prune(model.graph)
    model.opset_imports[""] = version
    pick = max if version > source else min  # a toolchain that wants an old opset wants its IR version too
    model.ir_version = max(pick(model.ir_version, ir_version_for(version)), _FIRST_IR_WITH_CONSTANT_WEIGHTS)
    return model


def ir_version_for(opset: int) -> int:
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], ignore_unknown=True)


def _convert_node(site: Site, source: int, target: int) -> list[ir.Node]:
    """Convert a node in place, or replace it and return the new nodes, which are still at the source opset."""
    if expand(site, source, target):
        return site.write.written
    # The nodes that adapters write are final.
    site.write.opset, upward = target, target > source
    for since, change in sorted(CHANGES.get(site.node.op_type, {}).items(), reverse=not upward):
        if min(source, target) < since <= max(source, target):
            (change.up if upward else change.down)(site)
    site.node.version = None
    _check_fit(site, source, target)
    return []


def _check_fit(site: Site, source: int, target: int) -> None:
    """Drop the attributes that the target lacks if they change nothing, and refuse any other misfit."""
    node = site.node
    old, new = schema(node.op_type, source), schema(node.op_type, target)
    if new is None or new.deprecated:
        raise Unconvertible("that opset does not have the operator")
    for name in [name for name in node.attributes if name not in new.attributes]:
        default = old.attributes[name].default_value if old and name in old.attributes else None
        value = node.attributes[name].value
        is_default = default and default.name and ir.serde.deserialize_attribute(default).value == value
        if not (is_default or (name == "dilations" and set(value) == {1})):
            raise Unconvertible(f"it has no attribute {name} there")
        del node.attributes[name]

    while node.inputs and node.inputs[-1] is None:
        node.resize_inputs(len(node.inputs) - 1)
    if not new.min_input <= len(node.inputs) <= new.max_input or len(node.outputs) > new.max_output:
        raise Unconvertible("it takes other inputs or gives other outputs there")
    bound: dict[str, ir.DataType] = {}
    for values, formals in ((node.inputs, new.inputs), (node.outputs, new.outputs)):
        for index, value in enumerate(values):
            dtype, formal = site.known[value].dtype, formals[min(index, len(formals) - 1)]
            if dtype is None:
                continue
            if type_name(dtype) not in formal.types:
                raise Unconvertible(f"it takes no {dtype_name(dtype)} there")
            if formal.is_homogeneous and (other := bound.setdefault(formal.type_str, dtype)) != dtype:
                raise Unconvertible(f"it cannot mix {dtype_name(other)} and {dtype_name(dtype)} there")
