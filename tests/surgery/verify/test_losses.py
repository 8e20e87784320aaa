"""A loss is held to its budget on the written file, adds up along a chain, and survives a cut."""

from contextlib import nullcontext

import numpy as np
import onnx
import onnxruntime
import pytest

import gsurg
from gsurg.surgery.programs.loading import load_program
from gsurg.surgery.runtimes.onnxruntime import SHIPPED
from gsurg.surgery.samples.sample import Sample
from gsurg.surgery.storage.scratch import Scratch
from gsurg.surgery.verify.on_target import TargetCheck
from gsurg.surgery.verify.tolerance import ROUNDING, Tolerance
from gsurg.surgery.verify.verdict import BrokenPromise
from support.old_runtime import NAMES_ASSIGNED_NODES
from support.onnx_tools import model, noise, run, session, snr, two_layers
from support.tampering import replaced_by, scaled


def figure(report, stage=-1):
    return report["stages"][stage]["numerics"]["original"]["snr"]


def test_a_file_that_the_default_optimizer_takes_over_budget_is_not_written(tmp_path):
    """onnxruntime fuses an int4 DequantizeLinear into its MatMul, and then rounds the activations to 8 bits."""
    whole = np.random.default_rng(0).integers(-7, 8, (64, 32))
    whole[::32] = 0
    scales = np.full((2, 32), 0.1, np.float32)
    text = "g (float[B,64] x) => (float[B,32] y) {{ {} y = MatMul(x, w) }}"
    before = model(text.format(""), opset=21, w=0.1 * whole + 0.002 * noise(64, 32) * (whole != 0))
    after = model(text.format("w = DequantizeLinear<axis=0, block_size=32>(q, s)"), opset=21, s=scales)
    after.graph.initializer.append(
        onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [64, 32], whole.ravel())
    )
    x = noise(4, 64)
    x[:, ::32] = 60
    truth = run(before, x=x)["y"]
    assert (
        snr(truth, session(after, optimize=True)({"x": x})["y"]) < 30 < 40 < snr(truth, run(after, x=x)["y"])
    )

    with pytest.raises(gsurg.CheckError, match=r"output failed: .* The budget is 35.0 dB"):
        gsurg.apply(before, [replaced_by(after, min_snr=35)], tmp_path / "out.onnx", {"x": x})
    assert not (tmp_path / "out.onnx").exists()


@pytest.fixture
def provider(monkeypatch):
    """Makes the provider `xnnpack` present. It is the CPU, with each output passed through `change`."""
    name, real = "XnnpackExecutionProvider", onnxruntime.InferenceSession

    def install(change):
        class Faulty(real):
            def __init__(self, path, options, providers, **rest):
                self.is_faulty = name in str(providers)
                super().__init__(path, options, providers=["CPUExecutionProvider"], **rest)

            def get_providers(self):
                return [name]

            def get_provider_graph_assignment_info(self):
                return []

            def run(self, *arguments):
                return [change(each) if self.is_faulty else each for each in super().run(*arguments)]

        monkeypatch.setattr(onnxruntime, "InferenceSession", Faulty)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [name, "CPUExecutionProvider"])

    return install


@pytest.mark.parametrize("passes", [[], ["fp16"], ["int4"]])
@pytest.mark.parametrize(
    "change", [lambda y: y * np.float32("nan"), lambda y: -y], ids=["NaN", "another sign"]
)
@NAMES_ASSIGNED_NODES
def test_a_provider_is_compared_with_the_cpu(provider, passes, change):
    provider(change)
    with pytest.raises(gsurg.CheckError, match="output failed: the output 'y' differs"):
        gsurg.apply(two_layers(), passes, provider="xnnpack")


@NAMES_ASSIGNED_NODES
def test_a_provider_that_only_rounds_passes_with_its_own_figure(provider):
    provider(lambda y: y * np.float32(1 + 1e-6))
    assert figure(gsurg.apply(two_layers(), provider="xnnpack").report) == pytest.approx(120, abs=2)


def test_a_cut_keeps_the_loss_before_it():
    x = noise(3, 64)
    result = gsurg.apply(two_layers(), ["int4", "extract:outputs=r"], inputs={"x": x})
    truth = np.maximum(x @ noise(64, 64, seed=1), 0)
    assert figure(result.report) == pytest.approx(snr(truth, run(result.model, x=x)["r"]), abs=0.5)
    assert figure(result.report) < 40


def test_a_cut_before_the_loss_has_none():
    lossy = replaced_by(scaled(two_layers(), "b", 1.01), min_snr=35)
    assert figure(gsurg.apply(two_layers(), [lossy, "extract:outputs=r"]).report) > 120


def test_a_new_interface_keeps_the_loss_before_it():
    lossy = replaced_by(scaled(two_layers(), "b", 1.01), min_snr=35)
    report = gsurg.apply(two_layers(), [lossy, "set-shape:B=5,fit=true"]).report
    assert figure(report) == pytest.approx(40, abs=0.1)


def test_losses_add_up():
    once = scaled(two_layers(), "b", 1.01)
    passes = [replaced_by(once, min_snr=39), replaced_by(scaled(once, "a", 1.01), min_snr=39)]
    assert figure(gsurg.apply(two_layers(), passes).report) == pytest.approx(
        -20 * np.log10(1.01**2 - 1), abs=0.01
    )
    assert Tolerance.loss(40).plus(Tolerance.loss(40)).min_snr == pytest.approx(-20 * np.log10(0.02))
    assert ROUNDING.plus(ROUNDING) == ROUNDING and ROUNDING.plus(Tolerance.loss(30)) == Tolerance.loss(30)


def clipped_at(top):
    return model("g (float[B,T] x) => (float[B,T] y) { y = Clip(x, low, top) }", low=-top, top=top)


def test_given_samples_decide_a_budget():
    """A range that was calibrated on quiet audio ruins made-up noise, which is unfit to judge it."""
    lossy = replaced_by(clipped_at(0.1), min_snr=30)
    assert gsurg.apply(clipped_at(99.0), [lossy], inputs={"x": 0.02 * noise(1, 4000)}).report["verified"]
    with pytest.raises(gsurg.CheckError):
        gsurg.apply(clipped_at(99.0), [lossy], inputs={"x": noise(1, 4000)})


def test_a_silent_clip_decides_no_budget():
    with pytest.raises(gsurg.CheckError, match="noise"):
        gsurg.apply(
            clipped_at(99.0),
            [replaced_by(clipped_at(0.1), min_snr=30)],
            inputs={"x": np.zeros((1, 4000), "f4")},
        )


def test_a_budget_hides_no_batch_fault():
    text = "g (float[B,T] x) => (float[B,T] y) {{ y = {} }}"
    before = model(text.format("Identity(x)"))
    after = model(text.format("Slice(x, a, b, c, a)"), a=[-1], b=[-(2**40)], c=[0])
    with pytest.raises(gsurg.CheckError, match="B=2"):
        gsurg.apply(before, [replaced_by(after, min_snr=30)], inputs={"x": noise(1, 4000)})


@pytest.mark.parametrize(
    ("role", "gain", "holds"), [("edge", 1.25, True), ("given", 1.25, False), ("edge", 2, False)]
)
def test_a_coarse_file_may_differ_more_on_a_target_at_a_made_up_size(role, gain, holds):
    class Louder:
        name, is_literal, is_in_process = "a louder runtime", False, True

        def load(self, file):
            loaded = SHIPPED.load(file)
            return lambda feeds: {name: each * np.float32(gain) for name, each in loaded(feeds).items()}

    source = model(
        "g (float[N] x) => (float[N] y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }",
        s=0.1,
        z=np.int8(0),
    )
    with Scratch() as scratch, nullcontext() if holds else pytest.raises(BrokenPromise, match="differs"):
        check = TargetCheck(load_program(source, scratch), Louder(), 55, traces=False)
        assert check.run([Sample("x", {"x": noise(99)}, role)])
