"""Presents a real-valued torch program as an ONNX graph, for searches that read ONNX. It still runs in torch."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from torch.fx import Node

from gsurg.passes._shared.signal.tracer import EVALUATE
from gsurg.surgery.errors import brief
from gsurg.surgery.graph.aten import nodes
from gsurg.surgery.graph.aten.arrays import to_array, to_value
from gsurg.surgery.graph.aten.interface import Interface
from gsurg.surgery.graph.onnx.evaluate import EvaluationError
from gsurg.surgery.private_api.torch import schema_of
from gsurg.surgery.programs.program import Program
from gsurg.surgery.runtimes.session import Probe, Session

# The ONNX operator that stands for each kind of ATen operator.
_MOVES = {
    "Concat": "cat concat concatenate stack",
    "Gather": "gather index index_select",
    "SequenceAt": "getitem",
    "Reshape": "_unsafe_view alias chunk clone constant_pad_nd contiguous detach expand expand_as flatten flip "
    "lift_fresh_copy mT movedim narrow numpy_T pad permute repeat reshape reshape_as select slice split "
    "split_with_sizes squeeze swapaxes t tensor_split tile transpose unbind unflatten unsqueeze view view_as",
}
_KINDS = {
    "Conv": "conv1d conv2d convolution",
    "ConvTranspose": "conv_transpose1d conv_transpose2d",
    "MatMul": "addmm bmm einsum linear matmul mm",
    "LSTM": "gru lstm rnn_relu rnn_tanh scaled_dot_product_attention",
    "LayerNormalization": "layer_norm",
    "ReduceMax": "amax max",
    "ReduceMean": "mean",
    "ReduceMin": "amin min",
    "Shape": "empty_like full_like new_empty new_full new_ones new_zeros ones_like sym_numel sym_size zeros_like",
}
_SAME_NAME = (
    "Abs Add Atan Atan2 Ceil Cos Div Erf Exp Floor HardSwish IsNaN Log Log10 Log1p Mish Mul Neg Pow "
    "Reciprocal Relu Round Sigmoid Sign Sin Sqrt Sub Tan Tanh Where"
)
_ELEMENTWISE = {
    **{name.lower(): name for name in _SAME_NAME.split()},
    **dict.fromkeys(("clamp", "clip", "hardtanh"), "Clip"),
    **dict.fromkeys(("clamp_min", "maximum"), "Max"),
    **dict.fromkeys(("clamp_max", "minimum"), "Min"),
    **dict.fromkeys(("__and__", "bitwise_and", "logical_and"), "And"),
    **dict.fromkeys(("__or__", "bitwise_or", "logical_or"), "Or"),
    "eq": "Equal",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "lt": "Less",
    "le": "LessOrEqual",
    "silu": "Swish",
    "logical_not": "Not",
    "bitwise_not": "Not",
}
_ONNX_NAME = {name: kind for kind, names in (_MOVES | _KINDS).items() for name in names.split()}


class OnnxMirror:
    def __init__(self, program: Program) -> None:
        self._program = program
        exported, interface = program.model, Interface.of(program.model)
        self._values = {node: ir.Value(name=name) for node, name in interface.names(exported).items()}
        self._literals: dict[str, Any] = {}
        self.sources: dict[ir.Value, Node] = {value: node for node, value in self._values.items()}
        """The torch node behind each value."""

        body = [self._mirrored(node) for node in exported.graph.nodes if node.op == "call_function"]
        outputs = {ir.Value(name=name): node for name, node in interface.output_nodes(exported).items()}
        body += [ir.node("Identity", [self._values[n]], outputs=[value]) for value, n in outputs.items()]
        self.sources |= outputs
        inputs = [self._values[node] for node in nodes.user_inputs(exported)]
        self.model = ir.Model(ir.Graph(inputs, [*outputs], nodes=body, opset_imports={"": 18}), ir_version=10)

    def session(self, probe: Probe | None = None) -> Session:
        assert probe is not None and probe.fetch is not None
        run = self._program.session(replace(probe, fetch=[n for n in probe.fetch if n not in self._literals]))
        return lambda feeds: self._literals | run(feeds)

    def _mirrored(self, node: Node) -> ir.Node:
        kind, operands, attributes = _translate(node)
        inputs = [self._operand(each) for each in operands]
        mirrored = ir.node(kind, inputs, attributes, outputs=[self._values[node]], name=node.name)
        mirrored.metadata_props["pkg.torch.onnx.name_scopes"] = repr([nodes.scope_of(node), node.name])
        if kind in _MOVES or kind == "Transpose":
            mirrored.meta[EVALUATE] = partial(self._move, node)
        return mirrored

    def _operand(self, operand: Any) -> ir.Value | None:
        if operand is None or isinstance(operand, Node):
            return self._values.get(operand)
        name = f"literal {len(self._literals)}"
        self._literals[name] = np.asarray(operand, np.float64)
        return ir.Value(name=name)

    def _move(self, node: Node, feeds: Mapping[ir.Value, Any]) -> list[Any]:
        try:
            values = {n: to_value(feeds[self._values[n]], nodes.example(n)) for n in node.all_input_nodes}
            moved = values[node.args[0]] if nodes.op(node) == "dropout" else nodes.compute(node, values)
            return [to_array(moved)]
        except (RuntimeError, TypeError, IndexError, ValueError) as error:
            raise EvaluationError(brief(error)) from error


def _translate(node: Node) -> tuple[str, list[Any], dict[str, Any]]:
    """Return the ONNX operator, inputs and attributes for a node. One with no equivalent keeps its ATen name."""
    name, inputs = nodes.op(node), node.all_input_nodes
    if nodes.is_random(node):
        return "RandomNormal", inputs, {}
    if not nodes.is_tensor(node) or name == "getitem" or schema_of(node.target) is None:
        is_known = name in ("sym_size", "sym_numel") or _ONNX_NAME.get(name) in _MOVES
        return _ONNX_NAME[name] if is_known else name, inputs, {}

    given = nodes.arguments(node)
    operands = [given[each.name] for each in schema_of(node.target).arguments if not each.kwarg_only]
    is_plain = given.get("alpha", 1) == 1 and given.get("rounding_mode") is None and not given.get("decimals")
    match name:
        case _ if name in _ELEMENTWISE and is_plain:
            return _ELEMENTWISE[name], operands, {}
        case "max" | "min" if "other" in given:
            return name.capitalize(), operands, {}
        case "rsub" if is_plain:
            return "Sub", operands[1::-1], {}
        case "square" | "rsqrt":
            return "Pow", [*operands, 2 if name == "square" else -0.5], {}
        case "softplus" if given["beta"] == 1:
            return "Softplus", inputs, {}
        case "leaky_relu":
            return "LeakyRelu", inputs, {"alpha": float(given["negative_slope"])}
        case "elu" if given["scale"] == given["input_scale"] == 1:
            return "Elu", inputs, {"alpha": float(given["alpha"])}
        case "gelu":
            return "Gelu", inputs, {"approximate": given["approximate"]}
        case "to" | "_to_copy" | "type_as":
            kind = str(nodes.example(node).dtype).removeprefix("torch.")
            return "Cast", inputs[:1], {"to": int(ir.DataType.from_numpy(np.dtype(kind)))}
        case "transpose" | "permute":
            return "Transpose", inputs, {"perm": nodes.permutation(node)}
        case "dropout":
            return "Reshape", inputs, {}
    return _ONNX_NAME.get(name, name), inputs, {}
