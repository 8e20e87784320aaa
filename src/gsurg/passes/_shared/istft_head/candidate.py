"""Probes one candidate on one sample: what follows it, whether it is an iSTFT, and what feeds it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from gsurg.host.formula import Array
from gsurg.host.steps import Step
from gsurg.passes._shared.istft_head.fit import IstftFit, LinearMap, fits
from gsurg.passes._shared.istft_head.layout import Grid, Part, part_of, readings
from gsurg.passes._shared.istft_head.refusal import FailedAt, NoHead
from gsurg.passes._shared.signal import formulas
from gsurg.passes._shared.signal.flow import GraphView, SignalFlow, Transform, names_around
from gsurg.passes._shared.signal.operators import Term, moves_data
from gsurg.passes._shared.signal.tracer import FormulaTracer, Inexpressible, can_follow
from gsurg.surgery.graph.onnx.graphs import name_of, reads
from gsurg.surgery.graph.ports import Arrays
from gsurg.surgery.runtimes.session import Probe

# How closely, in dB, a candidate must match an exact iSTFT, in float32 and in float16. Both leave a margin:
# a basis computed in float32 reaches about 75 dB, and float16 holds about 66 dB.
_MIN_SNR, _HALF_MIN_SNR = 55.0, 40.0


@dataclass(frozen=True)
class Candidate:
    """A part of the graph that may be an iSTFT head: from a transform's inputs to `output`."""

    flow: SignalFlow
    transform: Transform
    output: ir.Value

    @property
    def spectrum(self) -> list[ir.Value]:
        return self.flow.feeding(self.transform)

    def values(self) -> list[str]:
        """List the values that probing needs from a run of the model."""
        before = [node for node in self.flow.upstream(self.spectrum, can_follow) if can_follow(node)]
        return names_around([*before, *self.flow.between(self.transform, self.output)])


@dataclass(frozen=True)
class Spectrum:
    """The formulas by which the host gets the spectrum from values of the graph."""

    real: Term
    imag: Term
    bins: int
    fields: Step
    """The iSTFT that takes this many bins, as the linear part of a host step."""

    @property
    def parts(self) -> list[Part]:
        return list(dict.fromkeys([*formulas.variables(self.real), *formulas.variables(self.imag)]))


class CandidateProbe:
    def __init__(self, program: GraphView, candidate: Candidate, recorded: Arrays) -> None:
        self._program, self.candidate, self._recorded = program, candidate, recorded
        flow, transform = candidate.flow, candidate.transform
        nodes = flow.between(transform, candidate.output)
        self._linear = flow.linear_part(transform, nodes, lambda value: not np.any(recorded[name_of(value)]))
        self._linear_values = {value for node in self._linear for value in node.outputs}
        self.min_snr = _HALF_MIN_SNR if recorded[name_of(candidate.spectrum[0])].itemsize < 4 else _MIN_SNR
        self.obstacle: str | None = None
        """Why the host cannot do what follows the linear part. That part is still probed, for the message."""
        try:
            self.then = self._formula_after(candidate.output)
        except Inexpressible as error:
            self.obstacle = str(error)
            self.then = self._formula_after(self._linear[-1].outputs[0])

    def _formula_after(self, end: ir.Value) -> Term:
        """Find the formula that leads from the linear part's waveform to `end`."""
        output = self._recorded[name_of(end)]
        if not isinstance(output, np.ndarray) or not output.ndim or not output.size:
            raise NoHead("it does not lead to a waveform", FailedAt.FLOW)
        self.time_axis = int(np.argmax(output.shape))
        self.batch = output.size // output.shape[self.time_axis]
        self._wave_reads: list[tuple[ir.Value, Array]] = []
        linear = self._linear_values

        def wave(value: ir.Value, index: Array) -> Term:
            if value not in linear:
                raise Inexpressible(f"it also depends on {name_of(value)!r}")
            self._wave_reads.append((value, index))
            return "wave"

        tracer = FormulaTracer(self.candidate.flow, self._recorded, wave, linear.__contains__, per_bin=False)
        index = np.moveaxis(np.arange(output.size).reshape(output.shape), self.time_axis, -1)
        term = tracer.term(end, index.reshape(self.batch, -1))
        # Branches may read the waveform through reshapes of their own.
        samples = [self._recorded[name_of(value)].ravel()[index] for value, index in self._wave_reads]
        if not samples or not all(np.array_equal(samples[0], other, equal_nan=True) for other in samples):
            raise Inexpressible("it combines the waveform with another signal")
        return term

    def fitting_layouts(
        self, *, fixed_length: bool, can_grow: bool
    ) -> Iterator[tuple[tuple[Grid, Grid], list[IstftFit]]]:
        """Yield each layout of the spectrum under which the linear part is an iSTFT, and then raise NoHead."""
        read = [name_of(v) for node in self._linear for v in reads(node) if v not in self._linear_values]
        given = {name: self._recorded[name] for name in read}
        wave, wave_index = self._wave_reads[0]
        run = self._program.session(Probe(fetch=[name_of(wave)], override=given))
        names = [name_of(value) for value in self.candidate.spectrum]
        arrays = [given[name] for name in names]
        others = [each for name, each in given.items() if name not in names]
        constants = [each for each in others if isinstance(each, np.ndarray) and each.dtype.kind == "f"]

        best = NoHead("its input is not the real and imaginary parts of a spectrum", FailedAt.FLOW)
        for real, imag in readings(arrays, self.batch):

            def respond(spectrum: Array, real: Grid = real, imag: Grid = imag) -> Array:
                probes = [np.zeros(array.shape, array.dtype) for array in arrays]
                probes[real[0]].reshape(-1)[real[1]] = spectrum.real
                probes[imag[0]].reshape(-1)[imag[1]] = spectrum.imag
                result = run(given | dict(zip(names, probes, strict=True)))[name_of(wave)]
                return np.asarray(result.ravel()[wave_index], np.float64)

            linear = LinearMap(respond, real[1].shape, constants, self.min_snr, fixed_length, can_grow)
            try:
                yield (real, imag), fits(linear)
            except NoHead as refusal:
                best = max(best, refusal, key=lambda each: each.failed_at)
        raise best

    def spectra(self, grids: tuple[Grid, Grid], fit: IstftFit, at: str) -> Iterator[Spectrum]:
        """Trace the spectrum back to where `at` says, and yield each way to compute it from there."""
        flow, values = self.candidate.flow, self.candidate.spectrum

        def leaf(value: ir.Value, index: Array) -> Part:
            return part_of(value, self._recorded[name_of(value)], index)

        def stop(value: ir.Value) -> bool:
            node = value.producer()
            if at == "arithmetic":
                return node is None or not moves_data(node)
            return at == "spectrum" or flow.is_projection(node)

        whole = [(grids[0][1].shape[2], fit.fields)]
        for bins, fields in whole if at == "spectrum" else [*self._fewer_bins(grids, fit), *whole]:
            tracer = FormulaTracer(flow, self._recorded, leaf, stop, per_bin=True)
            try:
                real, imag = (tracer.term(values[which], grid[..., :bins]) for which, grid in grids)
            except Inexpressible:
                continue
            yield Spectrum(real, formulas.simplify(("neg", imag)) if fit.conjugate else imag, bins, fields)

    def _fewer_bins(self, grids: tuple[Grid, Grid], fit: IstftFit) -> Iterator[tuple[int, Step]]:
        """Yield a smaller iSTFT if the graph only pads or mirrors the last bins on, which a trace cannot pass."""
        arrays = [self._recorded[name_of(value)].ravel() for value in self.candidate.spectrum]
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


def _unless_plain(gains: Array) -> list[float] | None:
    return None if (gains == 1).all() else list(gains.tolist())
