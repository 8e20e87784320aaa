"""The `istft` host step on frames that arrive in chunks."""

from typing import Any

import numpy as np

from gsurg.host.formula import Array, evaluate, needs_whole_clip
from gsurg.host.istft import divide_by_envelope, overlap_add, shaped, spectrum, time_frames


class IstftStream:
    """An iSTFT on chunks of frames. The results of each `push` and of `flush`, joined, are the whole waveform.

    `length` is for a model whose waveform is cut or padded to a length that the graph puts out.
    """

    def __init__(self, step: dict[str, Any], length: int | None = None) -> None:
        if needs_whole_clip(step["then"]):
            raise ValueError("this waveform is scaled by its own peak or mean, so it cannot be streamed")
        if step["length"] is not None and length is None:
            raise ValueError(f"give the waveform's length, which the graph puts out as {step['length']!r}")
        self._step, self._length = step, length
        self._overlap: Array | None = None
        """Partial sums that later frames will add to: a row for each clip, and a last row for the envelope."""
        self._held: Array = np.zeros((0, 0))
        """Finished samples that are held back, because the end of the waveform is trimmed and rescaled."""
        self._skip, self._emitted = max(step["trim"][0], 0), 0
        self._dtype: Any = np.float32
        self._is_flushed = False

    def push(self, spec: Any) -> Array:
        """Take any number of frames, laid out as the graph's output, and return the samples that are now final."""
        if self._is_flushed:
            raise ValueError("this stream has been flushed; start a new one")
        step, spec = self._step, np.asarray(spec)
        self._dtype = np.promote_types(spec.dtype, np.float32)
        frames, envelope = time_frames(step, spectrum(step, spec.astype(self._dtype)))
        if self._overlap is None:
            self._overlap = np.zeros((len(frames) + 1, 0))
            self._held = np.zeros((len(frames), max(-step["trim"][0], 0)))
        if frames.shape[1]:
            total = overlap_add(np.concatenate([frames, envelope]), step["hop_length"])
            total[:, : self._overlap.shape[1]] += self._overlap
            finished = frames.shape[1] * step["hop_length"]
            self._overlap = total[:, finished:]
            self._hold(total[:, :finished])
        kept = max(step["trim"][1], 0) + len(step["envelope"]["tail"])
        return self._emit(max(self._held.shape[1] - kept, 0))

    def flush(self) -> Array:
        """Return the rest of the waveform."""
        if self._overlap is None or self._is_flushed:
            raise ValueError("there is nothing to flush: push frames first")
        self._hold(self._overlap)
        self._is_flushed, end, tail = True, self._step["trim"][1], np.asarray(self._step["envelope"]["tail"])
        wave = np.pad(self._held, ((0, 0), (0, max(-end, 0))))
        wave = wave[:, self._skip : max(wave.shape[1] - max(end, 0), 0)]
        wave[:, max(wave.shape[1] - len(tail), 0) :] *= tail[max(len(tail) - wave.shape[1], 0) :]
        self._held = np.pad(wave, ((0, 0), (0, max((self._length or 0) - self._emitted - wave.shape[1], 0))))
        return self._emit(self._held.shape[1])

    def _hold(self, total: Array) -> None:
        wave = divide_by_envelope(self._step, total[:-1], total[-1:])
        self._held = np.concatenate([self._held, wave[:, self._skip :]], axis=1)
        self._skip = max(self._skip - wave.shape[1], 0)

    def _emit(self, count: int) -> Array:
        wave, self._held = self._held[:, :count], self._held[:, count:]
        head = np.asarray(self._step["envelope"]["head"])[self._emitted :][:count]
        wave[:, : len(head)] *= head
        if self._length is not None:
            wave = wave[:, : max(self._length - self._emitted, 0)]
        self._emitted += count
        return shaped(evaluate(self._step["then"], {"wave": wave.astype(self._dtype)}), self._step["result"])


def open_stream(steps: list[dict[str, Any]], spec: str | None, length: int | None) -> IstftStream:
    """Start a stream for the `istft` step that reads `spec`, or for the only such step."""
    heads = {step["input"]: step for step in steps if step["step"] == "istft"}
    if spec not in heads and (spec is not None or len(heads) != 1):
        raise ValueError(
            f"name the output to stream, one of {list(heads)}" if heads else "there is no iSTFT step"
        )
    head = heads[spec or next(iter(heads))]
    if any(step["step"] == "fir" and step["input"] == head["output"] for step in steps):
        raise ValueError("this waveform is filtered after its iSTFT, so it cannot be streamed")
    return IstftStream(head, length)
