"""Options that extract, rename, set-shape, set-opset and optimize refuse."""

from pathlib import Path

import pytest

import gsurg
from support.onnx_tools import VOC, two_layers


@pytest.mark.parametrize(
    ("spec", "code", "cause"),
    [
        ("extract", 2, "needs outputs="),
        ("extract:outputs=audi", 1, "Did you mean 'audio'"),
        ("extract:scope=backbon", 1, "Did you mean 'backbone'"),
        ("extract:scope=mix_time", 2, "fits 2 modules"),
        ("rename:audi=x", 2, "Did you mean 'audio'"),
        ("rename:audio=mel", 2, "two inputs or outputs"),
        ("set-shape:frame=9", 2, "Did you mean 'frames'"),
        ("set-shape:frames=-1", 2, "neither a size nor a name"),
        ("set-shape:mel=[1,80]", 2, "as many dimensions"),
        ("set-shape:mel=[1,81,9]", 2, "fixed at 80"),
        ("set-shape:mel=[1,M,9]", 1, "M cannot be dynamic: the Conv node"),
        ("set-shape:audio[1]=9", 2, "follows from the inputs"),
        ("set-opset", 2, "needs a number"),
        ("set-opset:version=99", 2, "both must be"),
    ],
)
def test_what_cannot_be_done_says_why(spec, code, cause, cli):
    outcome = cli("apply", VOC, "--pass", spec, "-o", "out.onnx")
    assert outcome.code == code and cause in outcome.err and not Path("out.onnx").exists()


def test_an_option_cannot_be_nan():
    with pytest.raises(gsurg.InputError, match="max_growth_mb: 'nan' is not a number"):
        gsurg.apply(two_layers(), "optimize:max_growth_mb=nan")
