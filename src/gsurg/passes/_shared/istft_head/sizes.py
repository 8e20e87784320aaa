"""Relates the sizes seen on the samples: the waveform's length to the frame count, and both to the inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.host.steps import Step
from gsurg.passes._shared.istft_head.refusal import FailedAt, NoHead
from gsurg.surgery.graph.onnx.graphs import attribute, name_of, op
from gsurg.surgery.graph.ports import Arrays


@dataclass(frozen=True)
class Length:
    """The size of an input's axis or, if `axis` is None, the number that the input holds."""

    input: str
    axis: int | None

    def of(self, feeds: Arrays) -> int:
        array = feeds[self.input]
        return int(array.item() if self.axis is None else array.shape[self.axis])


def lengths(feeds: Sequence[Arrays]) -> Iterator[Length]:
    """Yield every Length that can be read off all the samples."""
    for name, array in feeds[0].items():
        if isinstance(array, np.ndarray) and all(name in each for each in feeds):
            yield from (Length(name, axis) for axis in range(array.ndim))
            if array.dtype.kind == "i" and all(each[name].size == 1 for each in feeds):
                yield Length(name, None)


def ending(
    fields: Step, frames: Sequence[int], waves: Sequence[Array], axis: int, feeds: Sequence[Arrays]
) -> tuple[Length | None, list[int]]:
    """Find how the waveform ends: by a fixed trim, or at an input's length, as with `torch.istft(length=...)`."""
    start = fields["trim"][0]
    untrimmed = [(count - 1) * fields["hop_length"] + fields["n_fft"] - start for count in frames]
    samples = [wave.shape[axis] for wave in waves]
    if all(max(total - fields["trim"][1], 0) == size for total, size in zip(untrimmed, samples, strict=True)):
        return None, fields["trim"]
    for length in lengths(feeds):
        if [length.of(each) for each in feeds] == samples:
            # If the graph trims and then pads with zeros, the trim is the gap after the last nonzero sample.
            heard = [
                np.flatnonzero(np.moveaxis(w, axis, 0).reshape(w.shape[axis], -1).any(axis=1)) for w in waves
            ]
            gaps = [total - int(h[-1]) - 1 for total, h in zip(untrimmed, heard, strict=True) if h.size]
            padded = any(h.size and h[-1] + 1 < size for h, size in zip(heard, samples, strict=True))
            return length, [start, min(gaps) if padded else 0]
    raise NoHead("it is an iSTFT, but its length follows neither the frames nor an input", FailedAt.HOST)


def padding(n_fft: int, hop: int, trim: list[int], length: Length | None) -> str:
    for name, amount in (("none", 0), ("center", n_fft // 2), ("same", (n_fft - hop) // 2)):
        if trim[0] == amount and (length or trim[1] - amount in (0, 1)):
            return name
    return "custom"


def result_shape(waves: Sequence[Array], time_axis: int) -> list[int | str]:
    if len({wave.ndim for wave in waves}) > 1:
        raise NoHead("it is an iSTFT, but the rank of the output changes with the batch", FailedAt.HOST)
    shape: list[int | str] = list(waves[0].shape)
    others = [axis for axis in range(len(shape)) if axis != time_axis]
    varying = [axis for axis in others if len({wave.shape[axis] for wave in waves}) > 1]
    if len(varying) > 1:
        raise NoHead("it is an iSTFT, but the output has several dynamic batch axes", FailedAt.HOST)
    for axis in (varying or others)[:1]:
        shape[axis] = "batch"
    shape[time_axis] = "samples"
    return shape


def multiple_of(counts: Sequence[int], feeds: Sequence[Arrays]) -> tuple[Length, int] | None:
    """Find the input axis of which `counts` are a fixed multiple, and the factor. Counts that never vary give None."""
    for length in lengths(feeds) if len(set(counts)) > 1 else ():
        sizes = [length.of(each) for each in feeds]
        factor = counts[0] // max(sizes[0], 1)
        if length.axis is not None and [factor * size for size in sizes] == list(counts):
            return length, factor
    return None


def frames_per_latent(output: ir.Value, frames: Sequence[int], feeds: Sequence[Arrays]) -> int | None:
    if len(set(frames)) > 1:
        found = multiple_of(frames, feeds)
        return found[1] if found else None
    # With one length there is nothing to compare, so the first layer has to say which axis is time.
    assert output.graph is not None
    for value in output.graph.inputs:
        shape = np.shape(feeds[0].get(name_of(value), ()))
        steps = _time_steps(value, shape) if len(shape) == 3 else None
        if steps and frames[0] % steps == 0:
            return frames[0] // steps
    return None


def _time_steps(value: ir.Value, shape: tuple[int, ...]) -> int | None:
    for node in value.consumers():
        if op(node) == "Transpose" and (order := attribute(node, "perm")):
            return _time_steps(node.outputs[0], tuple(shape[axis] for axis in order))
        if op(node) in ("Conv", "ConvTranspose", "MatMul", "LayerNormalization"):
            return shape[2] if "Conv" in op(node) else shape[1]
    return None
