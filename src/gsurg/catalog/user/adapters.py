"""Calls a user's code with the kind of graph that it expects."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import onnx
import onnx_ir as ir

from gsurg.catalog.user.calling import bound_options
from gsurg.surgery.formats.onnx import roundtrip
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.run.context import Context

Style = Literal["model", "graph", "graphsurgeon", "proto"]


def call(target: Any, model: ir.Model, context: Context, options: dict[str, Any]) -> ir.Model:
    if isinstance(target, ir.passes.PassBase):
        return target(model).model
    if isinstance(target, list | tuple) or hasattr(target, "apply_to_model") or hasattr(target, "rule"):
        return _rewrite(target, model)

    options = bound_options(target, context, options)
    first = next(iter(inspect.signature(target).parameters.values()))
    result = _call_in_style(_style(target, first), model, lambda graph: target(graph, **options))
    result.graph.sort()
    return result


def _call_in_style(style: Style, model: ir.Model, function: Callable[[Any], Any]) -> ir.Model:
    """Call `function` on the kind of graph that it takes. It may return a graph, or anything else such as a count."""
    if style == "graphsurgeon":
        import onnx_graphsurgeon as gs

        graph = gs.import_onnx(ir.to_proto(model))
        result = function(graph)
        graph = result if isinstance(result, gs.Graph) else graph
        return roundtrip.adopt(gs.export_onnx(graph.toposort(), do_type_check=False), model)
    if style == "proto":
        proto = ir.to_proto(model)
        result = function(proto)
        return roundtrip.adopt(result if isinstance(result, onnx.ModelProto) else proto, model)
    result = function(model.graph if style == "graph" else model)
    result = result.model if isinstance(result, ir.passes.PassResult) else result
    return result if isinstance(result, ir.Model) else model


def _style(function: Any, parameter: inspect.Parameter) -> Style:
    """Tell the kind of graph from the first parameter's annotation, or else its name and the module's imports."""
    namespace = getattr(function, "__globals__", {})
    annotation = parameter.annotation
    if isinstance(annotation, str):
        first, *rest = annotation.split(".")
        found = namespace.get(first)
        for part in rest:
            found = getattr(found, part, None)
        annotation = found
    if annotation is onnx.ModelProto:
        return "proto"
    if annotation in (ir.Model, ir.Graph):
        return "model" if annotation is ir.Model else "graph"
    if _package(annotation) == "onnx_graphsurgeon":
        return "graphsurgeon"

    imported = {_package(value) for value in namespace.values()}
    if "model" in parameter.name:
        return "model"
    if "onnx_graphsurgeon" in imported:
        return "graphsurgeon"
    if parameter.name in ("graph", "g"):
        return "graph" if "onnx_ir" in imported else "graphsurgeon"
    return "model"


def _package(value: Any) -> str:
    name = value.__name__ if inspect.ismodule(value) else value.__module__ if inspect.isclass(value) else ""
    return name.partition(".")[0]


def _rewrite(target: Any, model: ir.Model) -> ir.Model:
    from onnxscript.rewriter import RewriteRuleSet

    rules: list[Any] = []
    for each in target if isinstance(target, list | tuple) else [target]:
        rules += (
            each.rules
            if isinstance(each, RewriteRuleSet)
            else [each.rule() if hasattr(each, "rule") else each]
        )
    if RewriteRuleSet(rules).apply_to_model(model):
        prune(model.graph)
    return model
