"""`strip-istft` on torch programs, against eager torch."""

import json

import pytest

import gsurg
from gsurg import host
from support import torch_heads
from support.complex_heads import WIDTH, Enhancer, FoldHead, IstftNet
from support.torch_heads import OneConvolution
from support.torch_tools import (
    Lambda,
    matches,
    noise,
    program_of,
    runner,
)

pytestmark = pytest.mark.slow


STRIPPED = {
    "torch.istft": (IstftNet, "projection", {"n_fft": 20, "padding": "center", "spec_bins": 22}),
    "at the spectrum": (IstftNet, "spectrum", {"hop_length": 5}),
    "fold": (lambda: FoldHead(checked=False), "projection", {"padding": "same", "frames_per_latent": 1}),
    "three projections": (
        lambda: torch_heads.ThreeProjections(OneConvolution(32, 8)),
        "projection",
        {"spec_bins": 51},
    ),
    "then tanh": (
        lambda: Lambda(lambda m, x: m.head(x).tanh()[:, None], head=IstftNet()),
        "projection",
        {"spec_bins": 22},
    ),
}


@pytest.mark.parametrize("name", STRIPPED)
def test_stripping_a_torch_program(name, tmp_path):
    build, at, facts = STRIPPED[name]
    module, output = build(), tmp_path / "voc.pt2"
    gsurg.apply(program_of(module, noise(2, WIDTH, 12), axis=-1), f"strip-istft:at={at}", output)
    meta = tmp_path / "voc.pt2.meta.json"
    assert facts.items() <= json.loads(meta.read_text()).items()
    run, steps = runner(output), host.load(meta)
    assert matches(module, lambda x: list(steps.after({"spec": run(x)[0]}).values()), (2, WIDTH), (7, 33))


def test_host_steps_follow_a_stripped_enhancer_into_a_pte(tmp_path):
    raw = gsurg.export(module := Enhancer(), "audio=f32[1,T=100..3000]").model
    result = gsurg.apply(raw, "strip-istft", output := tmp_path / "net.pte")
    run = runner(output)

    def whole(x):
        return list(result.steps.after(dict(zip(("spec", "spec_length"), run(x), strict=True))).values())

    assert matches(module, whole, (1,), (100, 777))
