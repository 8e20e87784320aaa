"""Written models name a node's file and line, and no folder."""

import zipfile

import onnx
import pytest

import gsurg
from support.onnx_tools import model

TRACE = """File "{0}outer.py", line 3, in forward
    return self.inner(x)
  File "{0}my layer.py", line 12, in forward
    return F.relu(x)
  File "{0}site-packages/torch/nn/functional.py", line 99, in relu
"""


@pytest.mark.parametrize("folder", ["/home/secret name/", "C:\\Users\\secret\\", "../secret/"])
def test_onnx(tmp_path, folder):
    source = model("""g (float[2] x, bool c) => (float[2] y) {
        y = If(c) <then_branch = a () => (float[2] p) { p = Relu(x) },
                   else_branch = b () => (float[2] q) { q = Sin(x) }>
    }""")
    for node in (source.graph.node[0], source.graph.node[0].attribute[0].g.node[0]):
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=TRACE.format(folder))
        node.doc_string = f"{folder}layer.py(12): forward\n{folder}outer.py(3): forward\nin/out ratio"
    gsurg.apply(source, "optimize", tmp_path / "out.onnx")
    assert b"secret" not in (tmp_path / "out.onnx").read_bytes()
    [node] = onnx.load(tmp_path / "out.onnx").graph.node
    assert node.metadata_props[0].value == 'File "my layer.py", line 12'
    assert node.doc_string == "layer.py(12): forward\nouter.py(3): forward\nin/out ratio"


@pytest.mark.slow
@pytest.mark.parametrize("attempt", ["first", "second in one process"])
def test_a_torch_program_with_a_branch(attempt, tmp_path):
    torch = pytest.importorskip("torch")

    class Model(torch.nn.Linear):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (super().forward(x),))

    line = Model.forward.__code__.co_firstlineno + 1
    gsurg.export(Model(4, 4), "x=f32[2,4]", output=tmp_path / "out.pt2")
    with zipfile.ZipFile(tmp_path / "out.pt2") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"/test_traces.py" not in content
    assert b"site-packages" not in content
    traces = [
        node.meta.get("stack_trace") or "" for node in torch.export.load(tmp_path / "out.pt2").graph.nodes
    ]
    assert any(trace.startswith(f'File "test_traces.py", line {line}\n') for trace in traces)
