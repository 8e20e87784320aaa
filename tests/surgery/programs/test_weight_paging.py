"""A model over GSURG_WHOLE_MB runs a few layers at a time. With a limit of 0, each weight is a page of its own."""

import numpy as np
import pytest

import gsurg
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.runtimes.session import NUDGE, Probe
from gsurg.surgery.storage.scratch import Scratch
from support.old_runtime import RUNS_IRFFT
from support.onnx_tools import VOC, model, noise, run, snr, two_layers
from support.random_graphs import Generator, feeds, seeds
from support.tampering import replaced_by, scaled

TIED = model(
    """g (int64[T] ids) => (float[T,50] y, float[T,16] h, int64[T] same) {
        e = Gather(table, ids)  wt = Transpose(w)  m = MatMul(e, wt)  h = Tanh(m)  n = MatMul(h, wt)
        s = Add(n, e)  tt = Transpose(table)  y = MatMul(s, tt)  same = Identity(ids) }""",
    table=noise(50, 16),
    w=noise(16, 16, seed=1),
)


@pytest.fixture
def session(monkeypatch):
    with Scratch() as scratch:

        def load(source, probe=None, runtime=None, *, paged):
            monkeypatch.setenv("GSURG_WHOLE_MB", "0" if paged else "")
            return load_program(source, scratch).session(probe, runtime)

        yield load


@pytest.mark.parametrize("seed", seeds(10))
def test_random_graphs_give_onnxruntimes_outputs(session, seed):
    source = Generator(seed).build(steps=12)
    given = {
        n: each for n, each in feeds(2, 6, 6).items() if n in {value.name for value in source.graph.input}
    }
    np.testing.assert_equal(session(source, paged=True)(given), run(source, **given))


@pytest.mark.parametrize(
    "probe",
    [
        Probe(),
        Probe(["wt", "n", "tt", "ids"]),
        Probe(["h", "y"], override={"h": noise(3, 16, seed=2)}),
        Probe(["y", "wt"], override={"wt": noise(16, 16, seed=3), "table": noise(50, 16, seed=4)}),
        Probe(["m", "y"], nudge=dict.fromkeys(["wt", "m", "s"], ("float32", 1.0))),
    ],
    ids=["outputs", "inner values", "a value is fed", "weights are fed", "nudged"],
)
def test_a_probe_gives_the_same_as_on_the_whole(session, probe):
    given = {"ids": np.array([3, 1, 4]), NUDGE: np.array(1000, np.float32), **probe.override}
    np.testing.assert_equal(session(TIED, probe, paged=True)(given), session(TIED, probe, paged=False)(given))


@RUNS_IRFFT
def test_with_the_optimizer_on(session):
    mel = noise(1, 80, 20)
    assert (
        snr(run(VOC, mel=mel)["audio"], session(VOC, runtime=SHIPPED, paged=True)({"mel": mel})["audio"]) > 80
    )


def test_the_check_finds_a_fault_and_says_what_it_did_not_load(monkeypatch):
    monkeypatch.setenv("GSURG_WHOLE_MB", "0")
    with pytest.raises(gsurg.CheckError, match="First diverging value: 'y'"):
        gsurg.apply(two_layers(), [replaced_by(scaled(two_layers(), "b", 1.001))])
    assert "a few layers at a time" in gsurg.apply(TIED, "optimize").report["summary"]


def test_a_remembered_run_follows_inputs_that_are_changed_in_place():
    with Scratch() as scratch:
        program = load_program(two_layers(), scratch)
        program.remember_runs()
        x = noise(2, 64)
        program.session()({"x": x})["y"][:] = 0
        for _ in range(2):
            np.testing.assert_equal(program.session()({"x": x}), run(two_layers(), x=x))
            x *= 2
