"""`rename`."""

import numpy as np
import pytest

import gsurg
from gsurg import host
from gsurg.testing import check_pass
from support.onnx_tools import VOC, interface, model, noise, run, snr


def test_rename_swaps_and_takes_an_inner_values_name():
    source = model(
        "g (float[2] a, float[2] b) => (float[2] y) { t = Sub(a, b)  y = Mul(t, w) }", w=[1.0, 2.0]
    )
    result = gsurg.apply(source, ["rename:a=b,b=a,y=w"]).model
    assert interface(result) == ({"b": [2], "a": [2]}, {"w": [2]})
    assert run(result, b=np.float32([5, 5]), a=np.float32([1, 1]))["w"].tolist() == [4, 8]


@pytest.mark.slow
def test_the_host_follows_a_rename(cli):
    check_pass("rename:mel=features", VOC)
    assert (
        cli(
            "apply",
            VOC,
            "--pass",
            "strip-istft",
            "--pass",
            "rename:mel=features,spec=logits",
            "-o",
            "out.onnx",
        ).code
        == 0
    )
    steps, mel = host.load("out.meta.json"), noise(1, 80, 9)
    assert (
        snr(run(VOC, mel=mel)["audio"], steps.after(run("out.onnx", **steps.before({"mel": mel})))["audio"])
        > 100
    )
