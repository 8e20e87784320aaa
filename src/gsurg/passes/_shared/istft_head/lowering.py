"""Rewrites the iSTFTs of an ONNX model as convolutions, for `lower-istft` and `stream`."""

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.passes._shared.istft_head import linear
from gsurg.passes._shared.istft_head.head import Head
from gsurg.passes._shared.spectral.dense_dft import NO_DOUBLE_CONVOLUTION
from gsurg.passes._shared.spectral.synthesis import SMALLEST_ENVELOPE, Synthesis
from gsurg.surgery.graph.onnx.analysis.slices import TO_THE_END
from gsurg.surgery.graph.onnx.builder import Builder
from gsurg.surgery.graph.onnx.dead_code import prune
from gsurg.surgery.graph.onnx.graphs import name_of, replace_value
from gsurg.surgery.run.context import PassContext

FIRST_OPSET = 11  # from here on, Pad takes computed amounts


def lower_all(model: ir.Model, context: PassContext, form: str, *, is_asked: bool = True) -> bool:
    """Replace each iSTFT of a model without functions, and tell whether one was replaced."""
    builder, changed = Builder(model.graph), False
    for head in linear.find(context, context.program.succeeded_by(model), is_asked=is_asked):
        if head.examples[0].dtype == np.float64:
            context.decline(name_of(head.output), NO_DOUBLE_CONVOLUTION)
            continue
        _Synthesizer(head, linear.lower(head, form, context), form, builder).replace()
        changed = True
    if changed:
        prune(model.graph)
    return changed


class _Synthesizer:
    """Writes one lowered iSTFT, with operators whose form is the same in every opset from 11 on."""

    def __init__(self, head: Head, synthesis: Synthesis, form: str, builder: Builder) -> None:
        self._head, self._synthesis, self._form = head, synthesis, form
        self._dtype = head.examples[0].dtype
        last = head.output.producer()
        assert last is not None
        self._op, self._graph = builder.before(last).op, builder.graph

    def replace(self) -> None:
        old = self._head.output
        new = self._laid_out(self._to_length(self._with_edges(self._trimmed(self._wave(self._spectrum())))))
        replace_value(old, new)

    def _spectrum(self) -> ir.Value:
        head, axes = self._head, self._head.step["layout"]["axes"]
        joined = self._op("Concat", *head.sources, axis=head.axis) if head.sources[1:] else head.sources[0]
        spectrum = self._transposed(joined, linear.spectrum_order(head))
        if sorted(axes) == ["batch", "channels", "frames"]:
            return spectrum
        frames = self._size(spectrum, len(axes) - 1)
        shape = self._op("Concat", [-1, len(self._synthesis.basis)], frames, axis=0)
        return self._op("Reshape", spectrum, shape)

    def _wave(self, spectrum: ir.Value) -> ir.Value:
        synthesis = self._synthesis
        blocks = self._overlap_add(spectrum, synthesis.basis)
        if synthesis.envelope is not None:
            shape = self._op("Concat", [1, 1], self._size(spectrum, 2), axis=0)
            ones = self._op("Expand", np.ones(1, self._dtype), shape)  # WebGPU has no ConstantOfShape or Max
            envelope = self._overlap_add(ones, synthesis.envelope[None])
            if synthesis.guarded:
                smallest = max(SMALLEST_ENVELOPE, float(np.finfo(self._dtype).tiny))
                envelope = self._op("Clip", envelope, np.array(smallest, self._dtype))
            blocks = self._op("Div", blocks, envelope)
        by_time = blocks if self._form == "transposed" else self._transposed(blocks, [0, 2, 1])
        return self._op("Flatten", by_time, axis=1)

    def _overlap_add(self, x: ir.Value, frames: Array) -> ir.Value:
        kernel = self._synthesis.kernel(frames, self._form).astype(self._dtype)
        if self._form == "transposed":
            return self._op("ConvTranspose", x, kernel, strides=[self._synthesis.hop])
        pads = [self._synthesis.overlap - 1] * 2
        return self._op("Conv", x, kernel, kernel_shape=kernel.shape[2:], pads=pads)

    def _trimmed(self, wave: ir.Value) -> ir.Value:
        start, end = self._synthesis.cut
        if min(start, end) < 0:
            wave = self._op("Pad", wave, [0, max(-start, 0), 0, max(-end, 0)])
        if max(start, end) > 0:
            wave = self._op("Slice", wave, [max(start, 0)], [-end if end > 0 else TO_THE_END], [1])
        return wave

    def _with_edges(self, wave: ir.Value) -> ir.Value:
        """Scale the samples at either edge. Their factors are padded with ones, and cut to the waveform's length."""
        for factors, at_end in ((self._synthesis.head, False), (self._synthesis.tail, True)):
            if factors is not None:
                samples = self._size(wave, 1)
                pads = self._op("Concat", *((samples, [0]) if at_end else ([0], samples)), axis=0)
                padded = self._op("Pad", factors.astype(self._dtype), pads, np.ones((), self._dtype))
                bounds = ([len(factors)], [TO_THE_END]) if at_end else ([0], samples)
                wave = self._op("Mul", wave, self._op("Slice", padded, *bounds))
        return wave

    def _to_length(self, wave: ir.Value) -> ir.Value:
        if (wanted := self._head.length) is None:
            return wave
        source = next(value for value in self._graph.inputs if value.name == wanted.input)
        if wanted.axis is None:
            length = self._op("Reshape", self._op("Cast", source, to=int(ir.DataType.INT64)), [1])
        else:
            length = self._size(source, wanted.axis)
        missing = self._op("Sub", length, self._size(wave, 1))  # if it is negative, Pad cuts
        return self._op("Pad", wave, self._op("Concat", [0, 0, 0], missing, axis=0))

    def _laid_out(self, wave: ir.Value) -> ir.Value:
        sizes, order = linear.result_layout(self._head)
        if sizes != [-1]:
            shape = self._op("Concat", sizes, self._size(wave, 1), axis=0) if sizes else [-1]
            wave = self._op("Reshape", wave, shape)
        wave, dtype = self._transposed(wave, order), np.dtype(self._head.step["result"]["type"])
        return wave if dtype == self._dtype else self._op("Cast", wave, to=int(ir.DataType.from_numpy(dtype)))

    def _transposed(self, value: ir.Value, order: list[int]) -> ir.Value:
        return value if order == sorted(order) else self._op("Transpose", value, perm=order)

    def _size(self, value: ir.Value, axis: int) -> ir.Value:
        return self._op("Gather", self._op("Shape", value), [axis])
