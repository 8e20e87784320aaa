"""Builds and runs ONNX models without going through gsurg."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

VOC = Path(__file__).parents[2] / "examples" / "voc.onnx"


def model(text, opset=18, **weights):
    """From ONNX text with no header. Keyword arguments become initializers."""
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>\n{text}')
    for name, array in weights.items():
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def as_proto(source):
    if isinstance(source, ir.Model):
        return ir.to_proto(source)
    return source if isinstance(source, onnx.ModelProto) else onnx.load(source)


def session(source, optimize=False):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    loadable = str(source) if isinstance(source, str | Path) else as_proto(source).SerializeToString()
    loaded = onnxruntime.InferenceSession(loadable, options)
    names = [output.name for output in loaded.get_outputs()]
    return lambda feeds: dict(zip(names, loaded.run(None, feeds), strict=True))


def run(source, **feeds):
    return session(source)(feeds)


def ops(source):
    """The main graph's operators in order, without Constant."""
    return [node.op_type for node in as_proto(source).graph.node if node.op_type != "Constant"]


def interface(source):
    """The declared shapes of the inputs, and of the outputs, by name."""

    def describe(port):
        return port.name, [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]

    graph = as_proto(source).graph
    return dict(map(describe, graph.input)), dict(map(describe, graph.output))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def snr(reference, result):
    assert np.shape(reference) == np.shape(result)
    reference = np.asarray(reference, np.float64)
    error = np.sum((reference - result) ** 2)
    return np.inf if error == 0 else 10 * np.log10(np.sum(reference**2) / error)


def two_layers(width=64):
    """A model with weights that are large enough to be streamed."""
    return model(
        f"g (float[B,{width}] x) => (float[B,{width}] y) {{ h = MatMul(x, a)  r = Relu(h)  y = MatMul(r, b) }}",
        a=noise(width, width, seed=1),
        b=noise(width, width, seed=2),
    )
