"""Guesses how a layer that may be a Fourier transform cuts the waveform into frames, and what window it has."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host.condition import emphasised
from gsurg.host.formula import Array
from gsurg.passes._shared.signal.flow import Transform
from gsurg.passes.strip_stft.recording import Recording
from gsurg.passes.strip_stft.refusal import FailedAt, NoFrontEnd
from gsurg.surgery.graph.onnx.graphs import attribute, op, operand

_FEWEST_BINS = 3
_USUAL_PREEMPHASES = (0.97, 0.0, 0.95, 0.98, 0.96, 0.9)
_MISFIT = 1e-4  # as a share of the signal: far above float32's rounding, and far below any wrong guess
_MATCHED = 4  # this many equal samples of noise are no chance match


@dataclass(frozen=True)
class Framing:
    waveform: ir.Value
    """The value that the frames are cut from."""
    own_pad: tuple[int, int]
    """The zeros that the layer itself puts around that."""
    hop: int
    windows: Iterator[dict[str, Any]]
    """Guesses at the `window`, and at `n_fft`, `remove_dc` and `preemphasis` for each frame. The likeliest is first."""


def framing_of(transform: Transform, recording: Recording) -> Framing:
    """Raises NoFrontEnd."""
    node, [fed, *_] = transform[0], recording.flow.signal_inputs(transform[0])
    given: list[Any] = [recording.of(operand(node, index)) for index in range(4)]
    if op(node) == "STFT":
        stated = node.meta.get("framing") or {  # a mirror of `torch.stft` has its arguments there
            "window": np.ones(int(np.ravel(given[3])[0])) if given[2] is None else given[2],
            "hop_length": int(np.ravel(given[1])[0]),
        }
        return Framing(fed, (0, 0), stated["hop_length"], iter([_plain(stated["window"])]))

    weights = [max(recording.constants([each]), key=np.size, default=np.zeros(0)) for each in transform]
    kernels = [np.squeeze(each).astype(np.float64) for each in weights]
    is_basis = all(each.ndim == 2 and min(each.shape) >= _FEWEST_BINS for each in kernels)
    if len(transform) > 2 or not (is_basis or op(node) == "DFT"):
        raise NoFrontEnd("its weights are no Fourier basis", FailedAt.FLOW)
    if op(node) == "Conv" and weights[0].shape[1] == 1:
        pads = attribute(node, "pads") or [0, 0]
        own_pad = max(pads[: len(pads) // 2]), max(pads[len(pads) // 2 :])
        return Framing(fed, own_pad, max(attribute(node, "strides") or [1]), _in_kernels(kernels))
    return _of_frames(transform, fed, kernels, recording)


def _plain(window: Array, n_fft: int | None = None) -> dict[str, Any]:
    return {"window": window, "n_fft": n_fft or len(window), "remove_dc": False, "preemphasis": 0.0}


def _in_kernels(kernels: Sequence[Array]) -> Iterator[dict[str, Any]]:
    """Guess from [rows, frame length] kernels, in which the sines may come first, and Kaldi's steps may be folded."""
    parts = kernels if len(kernels) == 2 else np.array_split(kernels[0], 2)
    bins, length = parts[0].shape
    is_padded = bins > length // 2 + 1 and bins != length
    sizes = [2 * bins - 2, 2 * bins] if is_padded else [length]
    # The first row belongs to DC, where the cosine is 1 and the sine 0.
    cosines = max([*parts, kernels[0]], key=lambda each: np.abs(each[0]).sum())
    yield from (_plain(cosines[0], n_fft) for n_fft in sizes)
    cosines = max(parts, key=lambda each: np.abs(each[-1]).sum())
    for remove_dc, preemphasis in itertools.product((True, False), _USUAL_PREEMPHASES):
        if (remove_dc or preemphasis) and (
            window := _unfolded(cosines[-1], remove_dc, preemphasis)
        ) is not None:
            yield _plain(window, sizes[0]) | {"remove_dc": remove_dc, "preemphasis": preemphasis}


def _unfolded(row: Array, remove_dc: bool, preemphasis: float) -> Array | None:
    """Recover the window from the row for Nyquist, where the cosine alternates. Return None unless it is smooth."""
    signs, both = (-1.0) ** np.arange(len(row)), np.stack([row, np.ones(len(row))], 1)
    for index in range(len(row) - 2, -1, -1):
        both[index] += preemphasis * both[index + 1]
    both[0] /= 1 - preemphasis
    window, spare = both.T * signs
    if remove_dc:  # which hides a constant in the row
        rough = np.diff([window, spare], 2)
        window = window - spare * (rough[0] @ rough[1]) / (rough[1] @ rough[1])
    return window if np.abs(np.diff(window)).max() < np.abs(window).max() / 2 else None


def _of_frames(transform: Transform, fed: ir.Value, kernels: list[Array], recording: Recording) -> Framing:
    """Guess for a product or a DFT, which gets frames that the graph has cut already."""
    nodes, clips = recording.leading_to([fed]), recording.clips(0)
    values = [value for node in nodes for value in (*recording.flow.signal_inputs(node), *node.outputs)]
    values = [v for v in dict.fromkeys(values) if v in recording.flow.signal and np.ndim(recording.of(v))]
    for waveform, raw in itertools.product(reversed(values), values):
        wave = np.asarray(recording.of(waveform))
        if wave.size != clips * max(wave.shape) or raw is waveform:
            continue
        for frames in _as_frames(recording.of(raw), clips):
            windows = _after_frames(transform[0], frames, recording.of(fed), kernels)
            if (hop := _hop(wave.reshape(clips, -1), frames)) and (first := next(windows, None)):
                return Framing(waveform, (0, 0), hop, itertools.chain([first], windows))
    raise NoFrontEnd(
        "what it is given are no frames of the waveform, with at most a window, pre-emphasis and DC removal",
        FailedAt.FRAMING,
    )


def _as_frames(array: Any, clips: int) -> Iterator[Array]:
    """Yield each way to read an array as [clips, frames, samples]."""
    long_axes = [size for size in np.shape(array) if size > 1]
    if isinstance(array, np.ndarray) and len(long_axes) >= 2 and array.size % (clips * long_axes[-1]) == 0:
        frames = array.reshape(clips, -1, long_axes[-1])
        yield from (each for each in (frames, frames.swapaxes(1, 2)) if min(each.shape[1:]) > 1)


def _hop(wave: Array, frames: Array) -> int | None:
    length = frames.shape[2]
    if length < _MATCHED or length > wave.shape[1]:
        return None
    windows, middle = np.lib.stride_tricks.sliding_window_view(wave, length, axis=1), frames.shape[1] // 2
    starts = np.flatnonzero((windows[0, :, :_MATCHED] == frames[0, middle, :_MATCHED]).all(1))
    hops = (int(start) // middle for start in starts if start and start % middle == 0)
    return next(
        (hop for hop in hops if np.array_equal(windows[:, ::hop][:, : frames.shape[1]], frames)), None
    )


def _after_frames(node: ir.Node, frames: Array, fed: Array, kernels: list[Array]) -> Iterator[dict[str, Any]]:
    """Combine what the graph does to each frame with the window inside the layer."""
    clips, count, length = frames.shape
    for given in _as_frames(fed, clips):
        if given.shape[1] != count or given.shape[2] < length or not (found := _per_frame(frames, given)):
            continue
        if op(node) == "DFT":
            stated = node.meta.get("n_fft") or max(
                (int(each.max()) for each in kernels if each.size == 1), default=0
            )
            sizes = dict.fromkeys([max(stated, given.shape[2]), given.shape[2]])
            yield from (found | {"n_fft": n_fft} for n_fft in sizes)
            continue
        for turned in ([each.T for each in kernels], kernels):
            for inner in _in_kernels(turned) if turned[0].shape[1] == given.shape[2] else ():
                own = inner if inner["remove_dc"] or inner["preemphasis"] else found
                yield own | {"window": found["window"] * inner["window"][:length], "n_fft": inner["n_fft"]}


def _per_frame(frames: Array, given: Array) -> dict[str, Any] | None:
    """Find the DC removal, pre-emphasis and window that turn the frames into what the layer is given."""
    length = frames.shape[2]
    x, y = (each.reshape(-1, each.shape[2])[:, :length].astype(np.float64) for each in (frames, given))
    for remove_dc in (False, True):
        centred, middle = emphasised(x, remove_dc, 0, "edge"), length // 2
        (earlier, own), *_ = np.linalg.lstsq(centred[:, middle - 1 : middle + 1], y[:, middle])
        preemphasis = round(float(-earlier / (own or 1)), 4) + 0.0
        z = emphasised(x, remove_dc, preemphasis, "edge")
        window = (y * z).sum(0) / np.maximum((z * z).sum(0), np.finfo(np.float64).tiny)
        if np.linalg.norm(y - z * window) < _MISFIT * np.linalg.norm(y):
            return {"window": window, "remove_dc": remove_dc, "preemphasis": preemphasis}
    return None
