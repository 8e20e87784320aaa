"""Converts a protobuf that another tool returned back into a model like the one that it was given."""

import onnx
import onnx_ir as ir

from gsurg.surgery.graph.onnx.graphs import all_graphs
from gsurg.surgery.graph.onnx.tensors import is_weight, slots

_DESCRIPTIVE = ("doc_string", "domain", "model_version", "producer_name", "producer_version")


def adopt(proto: onnx.ModelProto, original: ir.Model) -> ir.Model:
    """Restore the metadata that such tools drop, and reuse each of the original's weights that is unchanged."""
    model = ir.serde.deserialize_model(proto)
    opsets = model.opset_imports.get(""), original.opset_imports.get("")
    if opsets[0] == opsets[1]:
        model.ir_version = original.ir_version  # tools stamp the newest, which older runtimes refuse
    for field in _DESCRIPTIVE:
        setattr(model, field, getattr(model, field) or getattr(original, field))
    model.metadata_props.update(original.metadata_props | model.metadata_props)
    model.graph.metadata_props.update(original.graph.metadata_props | model.graph.metadata_props)

    nodes = {node.outputs[0].name: node for graph in all_graphs(original) for node in graph if node.outputs}
    for graph in all_graphs(model):
        for node in graph:
            if node.outputs and not node.metadata_props and (old := nodes.get(node.outputs[0].name)):
                node.metadata_props.update(old.metadata_props)

    weights = {tensor.name: tensor for tensor, _ in slots(original) if is_weight(tensor)}
    for tensor, replace in slots(model):
        same = weights.get(tensor.name)
        is_alike = same is not None and (same.dtype, same.shape) == (tensor.dtype, tensor.shape)
        if same is not None and is_alike and same.tobytes() == tensor.tobytes():
            replace(same)
    return model
