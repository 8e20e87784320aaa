"""Gives a recording to a model that takes more than a waveform: its length, a mask, a rate, settings and state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gsurg.surgery.errors import InputError, RunError
from gsurg.surgery.graph.ports import Arrays, InputUse, Port, sizes_in
from gsurg.surgery.runtimes.session import Session
from gsurg.surgery.samples.audio import AudioReader
from gsurg.surgery.samples.front_end import HostFrontEnd
from gsurg.surgery.samples.invent import is_flat, is_informative
from gsurg.surgery.samples.pins import Pins, pinned
from gsurg.surgery.samples.playback import Clip, Links, in_turn
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.samples.settings import SampleSettings
from gsurg.surgery.samples.state import find_state, is_named_like_state
from gsurg.surgery.samples.values import is_named_like_length, purpose_of
from gsurg.surgery.samples.waveform import WaveformLayout, waveform_inputs

_WINDOWS_SHOWN = 6
"""Of each clip, these many are samples by themselves, which the check can look inside."""
_MOST_KEPT = 2048
"""Of each clip, for calibration."""
_LINKS_SHOWN = 3


@dataclass(frozen=True)
class Taker:
    """What is known of the model that the user's inputs are for."""

    ports: Sequence[Port]
    pins: Pins = field(default_factory=dict)
    rate: int | None = None
    """The sample rate in its metadata."""
    uses: Callable[[], Mapping[str, InputUse]] = dict
    open: Callable[[], Session] | None = None
    front_end: HostFrontEnd | None = None


@dataclass
class Given:
    samples: list[Sample] = field(default_factory=list)
    clips: list[Sample] = field(default_factory=list)
    """Each plays all windows of a recording."""
    windows: list[Sample] = field(default_factory=list)
    """More of those windows than `samples` has, each with the state that the model had there."""


class Feeder:
    def __init__(self, settings: SampleSettings, model: Taker, remark: Callable[[Path, str], None]) -> None:
        self._settings, self._model, self._remark = settings, model, remark
        self._reader = AudioReader(settings, model.rate, remark)
        taken = {*model.pins, *settings.state.values()}
        self._ports = model.front_end.ports if model.front_end else model.ports
        self._open = [port for port in self._ports if port.name not in taken]

    def feed(self, path: Path, given: Given) -> None:
        """Add to `given` the samples for an audio file. Raises InputError."""
        window = self._settings.window
        audio, file_rate = self._reader.decode(path)
        layout = self._layout(path, audio.shape[1])
        audio, rate = self._reader.convert(path, audio, file_rate, layout)

        def frame(piece: Any) -> Arrays:
            return {layout.port.name: layout.arrange(piece, self._settings.audio_scale)}

        size = window[0] if window else layout.length or len(audio)
        wave = frame(_windows(audio, size, size)[0])
        first, links = self._first_step(path, wave, layout, min(size, len(audio)), rate)
        if not (window or (links and layout.length)):
            self._remark_on_fit(path, len(audio), size)
            given.samples.append(Sample(str(path), self._for_graph(path, first), seconds=size / rate))
            return

        hop = window[1] if window else size
        clip = Clip(links, [frame(piece) for piece in _windows(audio, size, hop)])
        self._remark(path, f"{{}}: cut into windows of {size:,} samples, one every {hop:,}")
        steps = self._steps(path, first, clip)
        windows = [Sample(f"{path}, window {n + 1}", feeds, seconds=hop / rate) for n, feeds in steps.items()]
        loudest = int(
            np.argmax([np.abs(each.feeds[layout.port.name].astype(float)).sum() for each in windows])
        )
        windows = [replace(each, feeds=self._for_graph(path, each.feeds)) for each in windows]
        given.samples += [windows[n] for n in {loudest: None} | _spread(len(windows), _WINDOWS_SHOWN - 1)]
        given.windows += windows
        clip = Clip(links, [self._for_graph(path, first | each) for each in clip.windows])
        first = clip.windows[0]
        given.clips.append(Sample(f"{path}, all {len(clip.windows):,} windows in turn", first, feedback=clip))

    def _for_graph(self, path: Path, feeds: Arrays) -> Arrays:
        try:
            return self._model.front_end(feeds) if self._model.front_end else feeds
        except RunError as error:
            raise _does_not_run(path, error, is_cut=bool(self._settings.window)) from error

    def _layout(self, path: Path, channels: int) -> WaveformLayout:
        size = self._settings.window and self._settings.window[0]
        ports = [port for port in self._open if not port.optional] or self._open
        layouts = waveform_inputs(ports, channels, size)
        if not layouts:
            taken = ", ".join(f"{port.name!r} takes {port}" for port in ports[:_LINKS_SHOWN])
            raise InputError(
                f"{path} is audio, but {taken or 'all inputs are set'}, which is no waveform. "
                "Compute what the model takes, and save that as a .npz."
            )
        if layouts[1:]:
            raise InputError(
                f"{path} could be for {' or '.join(repr(each.port.name) for each in layouts)}. "
                "Give the others with --set or --state, or save all inputs by name as a .npz."
            )
        [layout] = layouts
        if size and layout.length not in (None, size):
            raise InputError(
                f"--window {size}: {layout.port.name!r} takes {layout.length:,} samples. Use that size."
            )
        return layout

    def _first_step(
        self, path: Path, wave: Arrays, layout: WaveformLayout, samples: int, rate: int
    ) -> tuple[Arrays, Links]:
        """Complete the first window's inputs, with zeros for state, and find which outputs that comes from."""
        model, named = self._model, self._settings.state
        feeds, sizes = pinned(wave, model.pins, self._ports), sizes_in(wave, self._ports)
        missing = [port for port in self._ports if port.name not in feeds and not port.optional]
        if not missing:
            return feeds, named
        masks, unknown = [], []
        for port in missing:
            shape = [dim if isinstance(dim, int) else sizes.get(str(dim), 1) for dim in port.shape or ()]
            is_state = port.name in named.values() or is_named_like_state(port.name)
            use = model.uses().get(port.name, InputUse())
            purpose = None if is_state else purpose_of(port, use, shape, is_alone=False)
            if purpose == "mask" and len(shape) > 1:
                shape[-1] = shape[-1] if shape[-1] > 1 else wave[layout.port.name].shape[layout.time_axis]
                masks.append(port.name)
            # A length of a float type is a share of the longest clip, unless the graph compares it with positions.
            is_share = purpose == "signal" and len(shape) == 1 and is_named_like_length(port.name)
            value = {"length": samples, "rate": rate, "mask": 1}.get(purpose or "", 1 if is_share else None)
            unknown += [port] if value is None else []
            feeds[port.name] = np.full(
                shape, value or 0, port.type if port.type in np.sctypeDict else np.float32
            )
        if self._session is None or not (unknown or masks):
            return feeds, named

        try:
            outputs = self._session(feeds)
        except RunError as error:
            guessed = [port for port in unknown if not is_named_like_state(port.name)]
            self._require_none(path, [port for port in guessed if port.name not in named.values()])
            raise _does_not_run(path, error, is_cut=bool(self._settings.window)) from error
        if masks and (is_flat(outputs) or not is_informative(feeds, outputs)):  # it marks the padding
            feeds |= {name: np.zeros_like(feeds[name]) for name in masks}
        unnamed = [port for port in unknown if port.name not in named.values()]
        spare = {name: each for name, each in outputs.items() if name not in named}
        links = {**named, **find_state(feeds, spare, unnamed)}
        self._require_none(path, [port for port in unknown if port.name not in links.values()])
        if links:
            pairs = [f"{output!r} into {taker!r}" for output, taker in links.items()]
            more = f" and {len(pairs) - _LINKS_SHOWN} more" if pairs[_LINKS_SHOWN:] else ""
            self._remark(
                path, f"the state starts at zero, and goes from {', '.join(pairs[:_LINKS_SHOWN])}{more}"
            )
        return self._with_empty_caches(feeds, outputs, links), links

    def _with_empty_caches(self, feeds: Arrays, outputs: Arrays, links: Links) -> Arrays:
        """Start each state that grows, as keys and values do, with no entries."""
        assert self._session is not None
        empty = dict(feeds)
        for output, taker in links.items():
            sizes = zip(feeds[taker].shape, outputs[output].shape, strict=False)
            empty[taker] = np.zeros([old if old == new else 0 for old, new in sizes], feeds[taker].dtype)
        try:
            self._session(empty)
        except RunError:
            return feeds
        return empty

    def _steps(self, path: Path, first: Arrays, clip: Clip) -> dict[int, Arrays]:
        """Return the inputs of evenly spread windows, by their number."""
        kept = _spread(len(clip.windows), _MOST_KEPT)
        if not clip.links or self._session is None:
            return {number: first | clip.windows[number] for number in kept}
        try:
            played = enumerate(in_turn(self._session, first, clip.windows, clip.links))
            return {number: feeds for number, (feeds, _) in played if number in kept}
        except RunError as error:
            raise _does_not_run(path, error, is_cut=True) from error

    def _require_none(self, path: Path, unknown: Sequence[Port]) -> None:
        if unknown:
            name = unknown[0].name
            raise InputError(
                f"{path} is audio, and the model also takes {unknown[0].name!r} ({unknown[0]}). "
                f"Give that with --set {name}=VALUE, or with --state OUTPUT={name} if an output is fed back into it."
            )

    def _remark_on_fit(self, path: Path, length: int, size: int) -> None:
        if length != size:
            how = "cut" if length > size else "padded with zeros"
            advice = f"; --window {size} takes all of it" if length > size else ""
            self._remark(path, f"{{}}: {how} to the {size:,} samples that the model takes{advice}")

    @cached_property
    def _session(self) -> Session | None:
        run, front_end = self._model.open and self._model.open(), self._model.front_end
        return (lambda feeds: run(front_end(dict(feeds)))) if run and front_end else run


def _does_not_run(path: Path, error: RunError, *, is_cut: bool) -> InputError:
    advice = (
        "Check --window, --set and --state."
        if is_cut
        else "If it takes pieces, give their size with --window."
    )
    return InputError(f"the model does not run on {path}: {error}. {advice}")


def _windows(audio: Any, size: int, hop: int) -> Any:
    """Cut [samples, channels] into windows. The last is filled with zeros."""
    count = 1 + -(-max(len(audio) - size, 0) // hop)
    padded = np.pad(audio, ((0, (count - 1) * hop + size - len(audio)), (0, 0)))
    return [padded[start : start + size] for start in range(0, count * hop, hop)]


def _spread(count: int, most: int) -> dict[int, None]:
    return dict.fromkeys(np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist())
