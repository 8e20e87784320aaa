"""Small files that ask for endless work are refused, under a cap on memory and time."""

import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from support.onnx_tools import model, ops, two_layers

pytestmark = pytest.mark.slow


def with_functions(count, body):
    """`body` may call `next`, which is the function after it."""
    header = '<domain: "f", opset_import: ["" : 18, "f" : 1]>'
    functions = [
        f"{header} f{i} (x) => (y) {{ {body.replace('next', f'f.f{i + 1}')} }}" for i in range(count)
    ]
    last = f"{header} f{count} (x) => (y) {{ y = Relu(x) }}"
    source = model("\n".join(["g (float[2] x) => (float[2] y) { y = f.f0(x) }", *functions, last]))
    source.opset_import.add(domain="f", version=1)
    return source


def nested(depth):
    body = "y0 = Relu(x)"
    for i in range(depth):
        otherwise = "else_branch = e () => (float[2] n) { n = Neg(x) }"
        body = f"y{i + 1} = If(c) <then_branch = t () => (float[2] y{i}) {{ {body} }}, {otherwise}>"
    return model(f"g (float[2] x, bool c) => (float[2] y{depth}) {{ {body} }}")


def sparse():
    source = model("g (float[1] x) => (float[?] y) { y = Add(x, w) }")
    values, indices = helper.make_tensor("w", 1, [1], [1.0]), helper.make_tensor("i", 7, [1], [0])
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1 << 40]))
    return source


def endless():
    return model(
        """g (float[2] x) => (float[2] y) { y = Loop(, yes, x)
            <body = b (int64 i, bool go, float[2] a) => (bool on, float[2] z) { on = Identity(go)  z = Neg(a) }> }""",
        yes=True,
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: with_functions(22, "t = next(x)  y = next(t)"), "gsurg takes 1,000,000"),
        (lambda: with_functions(30, "y = next(x)"), "more than 24 deep"),
        (lambda: with_functions(1, "y = f.f0(x)"), "calls itself"),
        (lambda: nested(28), "more than 24 deep"),
        (sparse, "sparse weight"),
        (
            lambda: model("g (float[100000,100000] x) => (float[?,?] y) { y = Relu(x) }"),
            "10,000,000,000 elements",
        ),
        (
            lambda: model("g (float[1] x) => (float[?] y) { y = Expand(x, n) }", n=[1 << 40]),
            "no made-up input",
        ),
        (endless, "GSURG_LOOP_SECONDS"),
    ],
)
def test_a_model_past_a_limit(gsurg_process, build, cause):
    onnx.save(build(), "m.onnx")
    ended = gsurg_process("apply", "m.onnx", "--pass", "optimize", environment={"GSURG_LOOP_SECONDS": "1"})
    assert ended.is_clear([2]) and cause in ended.said, ended


def test_a_model_within_the_limits(gsurg_process):
    onnx.save(nested(12), "m.onnx")
    assert gsurg_process("apply", "m.onnx", "--pass", "optimize").code == 0


def test_a_huge_constant_is_not_folded(gsurg_process):
    source = model(
        "g (float[1] x) => (float[?] y) { c = Expand(one, n)  y = Add(x, c) }", n=[1 << 40], one=[1.0]
    )
    onnx.save(source, "m.onnx")
    assert gsurg_process("apply", "m.onnx", "--pass", "fold", "--no-verify").code == 0
    assert ops("m.out.onnx") == ["Expand", "Add"]


def test_inputs_that_claim_to_be_huge(gsurg_process):
    onnx.save(two_layers(), "m.onnx")
    with zipfile.ZipFile("x.npz", "w") as archive, archive.open("x.npy", "w") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 34, 64)}
        )
    ended = gsurg_process("apply", "m.onnx", "--inputs", "x.npz")
    assert ended.is_clear([2]) and "x.npz" in ended.said


def test_a_run_folder_names_nothing_outside_itself(gsurg_process):
    onnx.save(two_layers(), "m.onnx")
    assert gsurg_process("apply", "m.onnx", "--keep-stages").code == 0
    report = Path("m.out.run/report.json")
    report.write_text(report.read_text().replace("stages/00-input.onnx", "../m.onnx"))
    ended = gsurg_process("inspect", "m.out.run")
    assert ended.is_clear([2]) and "not a file inside the folder" in ended.said


def test_nothing_is_written_to_the_home_folder(gsurg_process, tmp_path):
    onnx.save(two_layers(), "m.onnx")
    (home := tmp_path / "home").mkdir()
    environment = {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    assert gsurg_process("apply", "m.onnx", "--pass", "optimize", environment=environment).code == 0
    assert not list(home.iterdir())
