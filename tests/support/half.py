"""Judges float16 models without going through gsurg."""

import warnings

import numpy as np
import onnx
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from support.onnx_tools import as_proto, session

PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose", "MatMulNBits")
_HEAVY = ("MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "STFT", "Resize", "GatherElements", "ScatterND")


def reference(source, fast=False):
    """onnx.reference, which computes in the types that the model declares. Noise is the same on each run.

    NumPy needs hours for a real model's products. With `fast`, each of those runs by itself in onnxruntime,
    from float16 operands to a float16 result.
    """
    model = as_proto(source)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    heavy = [type(name, (_Alone,), {"opset": opset}) for name in _HEAVY if fast]
    evaluator = ReferenceEvaluator(model, new_ops=[RandomNormalLike, *heavy])

    def run(feeds):
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))

    return run


class RandomNormalLike(OpRun):
    def _run(self, like, **attributes):
        return (np.random.default_rng(0).normal(size=like.shape).astype(like.dtype),)


class _Alone(OpRun):
    def _run(self, *arrays, **attributes):
        node = self.onnx_node
        feeds = {name: np.asarray(array) for name, array in zip(node.input, arrays, strict=True) if name}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in feeds.items()
        ]
        graph = helper.make_graph(
            [node], "alone", inputs, [onnx.ValueInfoProto(name=n) for n in node.output if n]
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)
        return tuple(session(model)(feeds).values())


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from all_nodes(attribute.g)


def nodes_in_half(source):
    """The nodes with a float16 first output, by onnx's own type inference."""
    graph = onnx.shape_inference.infer_shapes(as_proto(source)).graph
    bodies = [a.g for node in all_nodes(graph) for a in node.attribute if a.type == onnx.AttributeProto.GRAPH]
    infos = [info for each in (graph, *bodies) for info in (*each.value_info, *each.output)]
    half = {info.name for info in infos if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    return [node for node in all_nodes(graph) if node.output[0] in half]


def ops_in_half(source):
    return [node.op_type for node in nodes_in_half(source) if node.op_type not in ("Cast", "Constant")]


def spectrogram(wave):
    frames = np.lib.stride_tricks.sliding_window_view(np.ravel(wave), 1024)[::256]
    return np.abs(np.fft.rfft(frames * np.hanning(1024)))
