"""Studies one candidate on one sample: what follows it, whether it is an iSTFT, and what feeds it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.passes._shared.istft_head.fit import Fit, Tail, fits
from gsurg.passes._shared.istft_head.layout import Grid, Part, part_of, readings
from gsurg.passes._shared.istft_head.refusal import NoHead, Progress
from gsurg.passes._shared.signal import formulas
from gsurg.passes._shared.signal.elements import Inexpressible, Tracer, can_follow
from gsurg.passes._shared.signal.flow import Flow, Group, Probed
from gsurg.passes._shared.signal.operators import Term, moves_data
from gsurg.surgery.graph.onnx.graphs import name_of, reads
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import Probe

# How closely the tail must match an exact iSTFT. A basis computed in float32 reaches about 75 dB.
MIN_SNR, HALF_MIN_SNR = 55.0, 40.0


@dataclass(frozen=True)
class Candidate:
    flow: Flow
    group: Group
    output: ir.Value

    @property
    def spectrum(self) -> list[ir.Value]:
        return list(dict.fromkeys(value for node in self.group for value in self.flow.signal_inputs(node)))

    def values(self) -> list[str]:
        """All that a study reads from a run of the model."""
        before = [node for node in self.flow.upstream(self.spectrum, can_follow) if can_follow(node)]
        nodes = [*before, *self.flow.between(self.group, self.output)]
        return list(
            dict.fromkeys(name_of(v) for node in nodes for v in (*reads(node), *node.outputs) if v.name)
        )


@dataclass(frozen=True)
class Spectrum:
    """How the host gets the spectrum from values of the graph."""

    real: Term
    imag: Term
    bins: int

    @property
    def parts(self) -> list[Part]:
        return list(
            dict.fromkeys(part for term in (self.real, self.imag) for part in formulas.variables(term))
        )


class Study:
    def __init__(self, program: Probed, candidate: Candidate, trace: Arrays) -> None:
        self._program, self._candidate, self._trace = program, candidate, trace
        self._opset = program.model.opset_imports.get("", 0)
        flow = candidate.flow
        nodes = flow.between(candidate.group, candidate.output)
        self._linear = flow.linear_part(
            candidate.group, nodes, lambda value: not np.any(trace[name_of(value)])
        )
        self.obstacle: str | None = None
        """Why the host cannot do what follows the linear part. That part is studied anyway, for the message."""
        try:
            self.then = self._what_follows(candidate.output)
        except Inexpressible as error:
            self.obstacle = str(error)
            self.then = self._what_follows(self._linear[-1].outputs[0])

    def _what_follows(self, end: ir.Value) -> Term:
        output = self._trace[name_of(end)]
        if not isinstance(output, np.ndarray) or not output.ndim or not output.size:
            raise NoHead("it does not lead to a waveform", Progress.FLOW)
        self.time_axis = int(np.argmax(output.shape))
        self.batch = output.size // output.shape[self.time_axis]
        self._waves: list[tuple[ir.Value, Array]] = []
        linear = {value for node in self._linear for value in node.outputs}

        def wave(value: ir.Value, index: Array) -> Term:
            if value not in linear:
                raise Inexpressible(f"it also depends on {name_of(value)!r}")
            self._waves.append((value, index))
            return "wave"

        tracer = Tracer(
            self._candidate.flow, self._trace, self._opset, wave, linear.__contains__, per_bin=False
        )
        index = np.moveaxis(np.arange(output.size).reshape(output.shape), self.time_axis, -1)
        term = tracer.term(end, index.reshape(self.batch, -1))
        # Branches may read the waveform through reshapes of their own.
        samples = [self._trace[name_of(value)].ravel()[index] for value, index in self._waves]
        if not samples or not all(np.array_equal(samples[0], other, equal_nan=True) for other in samples):
            raise Inexpressible("it combines different signals")
        return term

    def transforms(
        self, *, fixed_length: bool, can_grow: bool
    ) -> Iterator[tuple[tuple[Grid, Grid], list[Fit]]]:
        """Each reading of the spectrum under which the tail is an iSTFT. Raises NoHead if there is none."""
        produced = {value for node in self._linear for value in node.outputs}
        given = {
            name_of(v): self._trace[name_of(v)] for n in self._linear for v in reads(n) if v not in produced
        }
        wave, wave_index = self._waves[0]
        run = self._program.session(Probe(fetch=[name_of(wave)], override=given))
        names = [name_of(value) for value in self._candidate.spectrum]
        arrays = [given[name] for name in names]
        constants = [
            a
            for n, a in given.items()
            if n not in names and isinstance(a, np.ndarray) and a.dtype.kind == "f"
        ]

        best = NoHead("its input is not the real and imaginary parts of a spectrum", Progress.FLOW)
        for real, imag in readings(arrays, self.batch):

            def respond(spectrum: Array, real: Grid = real, imag: Grid = imag) -> Array:
                probes = [np.zeros(array.shape, array.dtype) for array in arrays]
                probes[real[0]].reshape(-1)[real[1]] = spectrum.real
                probes[imag[0]].reshape(-1)[imag[1]] = spectrum.imag
                result = run(given | dict(zip(names, probes, strict=True)))[name_of(wave)]
                return np.asarray(result.ravel()[wave_index], np.float64)

            batch, frames, bins = real[1].shape
            tail = Tail(respond, (batch, frames, bins), constants, self.min_snr, fixed_length, can_grow)
            try:
                yield (real, imag), fits(tail)
            except NoHead as refusal:
                best = max(best, refusal, key=lambda each: each.progress)
        raise best

    @property
    def min_snr(self) -> float:
        return HALF_MIN_SNR if self._trace[name_of(self._candidate.spectrum[0])].itemsize < 4 else MIN_SNR

    def spectra(
        self, grids: tuple[Grid, Grid], fit: Fit, at: str
    ) -> Iterator[tuple[Spectrum, dict[str, Any]]]:
        """The spectrum traced back to the projection, the last arithmetic or the nearest aligned value.

        Bins that the graph pads or mirrors on are left out first, so that the trace can pass those nodes.
        """
        flow, values = self._candidate.flow, self._candidate.spectrum

        def leaf(value: ir.Value, index: Array) -> Part:
            return part_of(value, self._trace[name_of(value)], index)

        def stop(value: ir.Value) -> bool:
            node = value.producer()
            if at == "arithmetic":
                return node is None or not moves_data(node)
            return at == "spectrum" or flow.is_projection(node)

        for bins, fields in (
            self._bin_counts(grids, fit) if at != "spectrum" else [(grids[0][1].shape[2], fit.fields)]
        ):
            tracer = Tracer(flow, self._trace, self._opset, leaf, stop, per_bin=True)
            try:
                real, imag = (tracer.term(values[which], grid[..., :bins]) for which, grid in grids)
            except Inexpressible:
                continue
            yield Spectrum(real, formulas.simplify(("neg", imag)) if fit.conjugate else imag, bins), fields

    def _bin_counts(self, grids: tuple[Grid, Grid], fit: Fit) -> Iterator[tuple[int, dict[str, Any]]]:
        arrays = [self._trace[name_of(value)].ravel() for value in self._candidate.spectrum]
        real, imag = (arrays[which][grid] for which, grid in grids)
        n_fft, bins = fit.fields["n_fft"], real.shape[2]
        gains = np.array(fit.fields["bin_gains"] or [1.0] * bins)
        half = n_fft // 2 + 1
        if bins > half:
            # As an inverse real FFT, which counts each inner bin twice.
            inner = np.arange(1, (n_fft + 1) // 2)
            mirrored = bins == n_fft and all(
                np.array_equal(part[..., inner], sign * part[..., -inner])
                for part, sign in ((real, 1), (imag, -1))
            )
            if mirrored or not (real[..., half:].any() or imag[..., half:].any()):
                gains[inner] = (gains[inner] + (gains[-inner] if mirrored else 0)) / 2
                yield half, fit.fields | {"bin_gains": _unless_plain(gains[:half])}
        elif bins > 2 and not (real[..., -1].any() or imag[..., -1].any()):
            yield bins - 1, fit.fields | {"bin_gains": _unless_plain(gains[:-1])}
        yield bins, fit.fields


def _unless_plain(gains: Array) -> list[float] | None:
    return None if (gains == 1).all() else list(gains.tolist())
