"""`fit-webgpu` on the CPU. tests/targets/test_browsers.py holds its results to the real runtime."""

import numpy as np
import pytest

import gsurg
from support.onnx_tools import model, noise, ops, run, snr
from support.web_faults import FAULTS, NEAR_MISSES


@pytest.mark.parametrize("name", FAULTS)
def test_a_rewrite_gives_the_same_values_and_satisfies_the_table(name):
    fault = FAULTS[name]
    source = fault.model()
    result = gsurg.apply(source, "fit-webgpu", verify=False).model
    assert result.graph.node != source.graph.node
    for length in (None, 11, 16):
        feeds = fault.feeds(length)
        assert snr(run(source, **feeds)["y"], run(result, **feeds)["y"]) > 100
    stages = gsurg.apply(result, target="webgpu", verify=False).report["stages"]
    assert "fit-webgpu" not in [stage["name"] for stage in stages]


@pytest.mark.parametrize("name", [name for name in NEAR_MISSES if "old" not in name])
def test_what_webgpu_gets_right_is_left_alone(name):
    source = NEAR_MISSES[name].model()
    assert ops(gsurg.apply(source, "fit-webgpu", verify=False).model) == ops(source)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize("limit", [-9.0, 0.5, 9.0], ids=["all", "some", "nothing"])
def test_a_scatter_of_selected_rows(reduction, limit):
    source = model(
        f"""g (float[2,T,3] x) => (float[2,T,3] y) {{
            m = ReduceMax<keepdims=0>(x, last)  big = Greater(m, limit)  n = NonZero(big)  i = Transpose(n)
            rows = GatherND(x, i)  d = Neg(rows)  y = ScatterND<reduction="{reduction}">(x, i, d) }}""",
        last=[-1],
        limit=limit,
    )
    x, result = noise(2, 7, 3), gsurg.apply(source, "fit-webgpu").model
    written = {"none": -x, "add": 0 * x, "max": abs(x)}[reduction]
    assert "GatherND" not in ops(result)
    assert np.array_equal(run(result, x=x)["y"], np.where(x.max(-1, keepdims=True) > limit, written, x))


@pytest.mark.parametrize(
    ("outputs", "node", "reason"),
    [
        (
            ", int64[a,b,c,d] i",
            "y, i = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)",
            "indices are used",
        ),
        ("", 'y = Resize<mode="cubic", antialias=1>(x, , scales)', "only a linear one"),
    ],
)
def test_what_has_no_rewrite_is_declined_and_fails_the_target(outputs, node, reason):
    source = model(
        f"g (float[1,1,8,10] x) => (float[a,b,c,d] y{outputs}) {{ {node} }}", scales=[1, 1, 0.5, 0.5]
    )
    assert reason in str(gsurg.apply(source, "fit-webgpu").report)
    with pytest.raises(gsurg.CheckError, match="would not run on webgpu"):
        gsurg.apply(source, target="webgpu")


def test_it_runs_after_the_passes_that_would_undo_it():
    result = gsurg.apply(FAULTS["a Split into 8"].model(), ["fit-webgpu", "optimize"], target="webgpu")
    assert all(len(node.output) < 8 for node in result.model.graph.node)
