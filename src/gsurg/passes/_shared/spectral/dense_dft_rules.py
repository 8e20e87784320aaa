"""The ONNX rules that compute STFT as a convolution and DFT as a matrix product, for `lower-stft` and `fuse`."""

import numpy as np
import onnx_ir as ir

from gsurg.passes._shared.spectral import dft
from gsurg.passes._shared.spectral.dense_dft import NO_DOUBLE_CONVOLUTION, objection
from gsurg.surgery.graph.onnx.analysis.facts import Array
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand
from gsurg.surgery.graph.onnx.rewrite import Decline, Editor, Replacement, RuleSet


def rules_for(*, force: bool) -> RuleSet:
    rules = RuleSet()

    def check(node: ir.Node, n_fft: int) -> None:
        if not force and (reason := objection(node, n_fft, op, ir.Node.successors)):
            raise Decline(reason)

    @rules.at("STFT")
    def stft_as_convolution(node: ir.Node, g: Editor) -> Replacement:
        x, shape = node.inputs[0], g.shape(node.inputs[0])
        hop, window = g.scalar(node.inputs[1]), g.known[operand(node, 2)].array
        if operand(node, 2) is None and (length := g.scalar(operand(node, 3))):
            window = np.ones(int(length))
        if hop is None or window is None or shape is None or (len(shape) == 3 and shape[2] != 1):
            raise Decline("it needs a real signal, and a constant window and step")
        if g.dtype(x) == ir.DataType.DOUBLE:
            raise Decline(NO_DOUBLE_CONVOLUTION)
        check(node, len(window))
        waves = dft.analysis(window, one_sided=attribute(node, "onesided", 1))
        kernel = _constant(np.stack([waves.real, waves.imag], 1).reshape(-1, 1, len(window)), g.dtype(x), g)
        rows = g.op("Transpose", x, perm=[0, 2, 1]) if len(shape) == 3 else g.op("Unsqueeze", x, axes=[1])
        bins = g.op("Conv", rows, kernel, kernel_shape=[len(window)], strides=[int(hop)])
        frames = g.op("Transpose", bins, perm=[0, 2, 1])
        return g.op("Reshape", frames, [0, 0, len(waves), 2])

    @rules.at("DFT")
    def dft_as_matmul(node: ir.Node, g: Editor) -> Replacement:
        x, shape = node.inputs[0], g.shape(node.inputs[0])
        axes = [attribute(node, "axis", 1)] if g.opset < 20 else g.known.integers(node, "axis", 2, [-2])
        if shape is None or axes is None:
            raise Decline("its input's rank or its axis is unknown")
        rank, inverse, one_sided = len(shape), attribute(node, "inverse"), attribute(node, "onesided")
        axis = axes[0] % rank
        dtype = g.dtype(x)
        size, parts, length = shape[axis], shape[-1], g.known.integers(node, "dft_length", 1, [])
        if not isinstance(size, int) or not isinstance(parts, int) or length is None:
            raise Decline("its length, or the size of its input along that axis, is not fixed")
        n_fft = length[0] if length else 2 * size - 2 if inverse and one_sided else size
        check(node, n_fft)

        read = n_fft // 2 + 1 if inverse and one_sided else n_fft
        if size > read:  # the matrix would have a row of zeros for each further element
            x, size = g.slice(x, axis, 0, read), read
        matrix = _dft_matrix(size, parts, n_fft, bool(inverse), bool(one_sided))
        order = [each for each in range(rank - 1) if each != axis] + [axis, rank - 1]
        moved = x if axis == rank - 2 else g.op("Transpose", x, perm=order)
        rows = g.op("Reshape", moved, g.integers([0] * (rank - 2) + [size * parts]))
        product = g.op("MatMul", rows, _constant(matrix.reshape(size * parts, -1), dtype, g))
        result = g.op("Reshape", product, g.integers([0] * (rank - 2) + list(matrix.shape[2:])))
        return result if axis == rank - 2 else g.op("Transpose", result, perm=np.argsort(order).tolist())

    return rules


def _dft_matrix(size: int, parts: int, n_fft: int, inverse: bool, one_sided: bool) -> Array:
    """Transform each unit input, giving [size, its parts, outputs, their parts]."""
    units = np.eye(size)[:, None] * np.array([1, 1j])[:parts, None]
    if inverse and one_sided:
        return np.asarray(np.fft.irfft(units, n_fft)[..., None])
    waves = np.fft.ifft(units, n_fft) if inverse else np.fft.fft(units, n_fft)
    waves = waves[..., : n_fft // 2 + 1] if one_sided else waves
    return np.stack([waves.real, waves.imag], -1)


def _constant(array: Array, dtype: ir.DataType | None, g: Editor) -> ir.Value:
    return g.constant(np.ascontiguousarray(array, (dtype or ir.DataType.FLOAT).numpy()))
