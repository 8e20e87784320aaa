import math

import pytest

import gsurg
from support.onnx_tools import model

NORMALIZE = {"step": "normalize", "input": "x", "axes": [1], "center": True, "ddof": 0}


@pytest.mark.parametrize(
    ("step", "promise", "message"),
    [
        ({"step": "rename", "names": {}}, "same", 'declares promise="interface"'),
        ({"step": "gain"}, "interface", "does not declare"),
        ({"step": "fit", "input": "x", "axis": 1}, "interface", "'length'"),
        (NORMALIZE | {"epsilon": math.inf, "epsilon_under_root": True}, "interface", "'epsilon'"),
    ],
)
def test_a_host_step_that_could_not_be_read_back_fails_its_pass(step, promise, message):
    def record(model, context):
        context.bridge.before.append(step)

    source = model("g (float[1,T] x) => (float[1,T] y) { y = Tanh(x) }")
    with pytest.raises(gsurg.CheckError, match=f"record failed: .*{message}"):
        gsurg.apply(source, gsurg.Pass("record", "", {"onnx": record}, promise=promise))
