"""Works out what happens to the audio before it is cut into frames."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from gsurg.host.condition import BEFORE_START, condition
from gsurg.host.formula import Array
from gsurg.host.steps import Step
from gsurg.host.stft import padded
from gsurg.passes.strip_stft.framing import Framing
from gsurg.passes.strip_stft.recording import Recording
from gsurg.passes.strip_stft.refusal import FailedAt, NoFrontEnd

_MISFIT = 1e-5  # of the peak: a few times float32's rounding
_FITTED_SAMPLES = 2048


@dataclass(frozen=True)
class Conditioning:
    step: Step | None
    """The `condition` step, if the audio needs one."""
    padding: dict[str, Any]
    """The `length`, `pad` and `pad_mode` of the step that follows."""
    gain: float


def conditioning_of(framing: Framing, recording: Recording) -> Conditioning:
    """Raises NoFrontEnd."""
    framed = [
        np.pad(
            np.reshape(recording.of(framing.waveform, run), (recording.clips(run), -1)),
            ((0, 0), framing.own_pad),
        )
        for run in range(len(recording.runs))
    ]
    plain = {
        "step": "condition",
        "input": recording.source,
        "output": "conditioned",
        "keep_input": False,
        "time_axis": recording.time_axis,
        "remove_dc": False,
        "preemphasis": 0.0,
        "before_start": "constant",
        "lengths": None,
    }
    lag, gain, preemphasis = _filter(condition(plain, recording.feeds[0])["conditioned"][0], framed[0][0])
    starts = BEFORE_START if preemphasis else BEFORE_START[:1]
    for remove_dc, start, lengths in itertools.product(
        (False, True), starts, dict.fromkeys([None, recording.lengths])
    ):
        step = plain | {
            "remove_dc": remove_dc,
            "preemphasis": preemphasis,
            "before_start": start,
            "lengths": lengths,
        }
        clips = [gain * condition(step, feeds)["conditioned"] for feeds in recording.feeds]
        if padding := _padding(clips, framed, lag + (start == "drop")):
            is_last = recording.time_axis == recording.feeds[0][recording.source].ndim - 1
            return Conditioning(None if step == plain and is_last else step, padding, gain)
    raise NoFrontEnd(
        "more happens to the audio before it than DC removal, pre-emphasis and padding, in that order. "
        "If that is a normalisation, put strip-norm first",
        FailedAt.CONDITIONING,
    )


def _filter(audio: Array, framed: Array) -> tuple[int, float, float]:
    """Fit `framed[lag + n] = gain * (audio[n] - preemphasis * audio[n - 1]) + constant`."""
    size = len(audio) + len(framed)
    spectra = (np.fft.rfft(each - each.mean(), size) for each in (framed, audio))
    peak = int(np.argmax(np.fft.irfft(next(spectra) * next(spectra).conj(), size)))
    lag = peak if peak < len(framed) else peak - size
    # The start of a clip counts under any length, and is not cut off or mirrored.
    places = np.arange(max(1, -lag), min(len(audio) // 4, len(framed) - lag, _FITTED_SAMPLES))
    terms = np.stack([audio[places], audio[places - 1], np.ones(len(places))], 1)
    (gain, earlier, _), *_ = np.linalg.lstsq(terms, framed[places + lag].astype(np.float64))
    return lag, float(f"{gain:.7g}"), round(float(-earlier / (gain or 1)), 5) + 0.0


def _padding(clips: list[Array], framed: list[Array], before: int) -> dict[str, Any] | None:
    # A front end for a fixed number of frames gets the same length whatever the audio's.
    is_fixed = len({each.shape[1] for each in framed}) == 1 < len({each.shape[1] for each in clips})
    total = framed[0].shape[1]
    length = total - 2 * before if is_fixed else None
    pad = [before, before if is_fixed else total - clips[0].shape[1] - before]
    for mode in ("constant", "reflect", "edge") if min(*pad, length or 0) >= 0 else ():
        step = {"length": length, "pad": pad, "pad_mode": mode}
        if all(_is_near(padded(step, x), y) for x, y in zip(clips, framed, strict=True)):
            return step
    return None


def _is_near(guess: Array, value: Array) -> bool:
    return guess.shape == value.shape and bool(np.abs(guess - value).max() <= _MISFIT * np.abs(value).max())
