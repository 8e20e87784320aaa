"""Usage, output and the run folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from support.onnx_tools import VOC, model, two_layers

HOSTILE = "[red]x[/]\x1b[31m \u97f3"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--pass", "strip-isftt"], "Did you mean 'strip-istft'"),
        (["--pass", "strip-istft:att=spectrum"], "Did you mean 'at'?"),
        (["--pass", "strip-istft:at=spektrum"], "Did you mean 'spectrum'?"),
        (["--pass", "missing.py:run"], "missing.py does not exist"),
        (["--dim", "frame=9"], "Did you mean 'frames'?"),
        (["--dim", "frames=a"], "expected NAME=SIZE"),
        (["--dim", "frames=9..2"], "range is empty"),
        (["--inputs", "nowhere.npz"], "nowhere.npz does not exist"),
        (["-o", "out.bin"], "suffix picks the format"),
        (["-o", "."], "is a folder"),
    ],
)
def test_bad_usage_exits_2(arguments, cause, cli):
    outcome = cli("apply", VOC, "-o", "out.onnx", *arguments)
    assert outcome.code == 2 and cause in outcome.err and not os.listdir()


@pytest.mark.parametrize(
    "arguments",
    [
        ["apply", VOC, "--pass", "strip-istft", "-o", "out.onnx"],
        ["apply", "missing.onnx"],
        ["info", VOC],
        ["passes"],
        ["passes", "strip-istft"],
    ],
)
def test_json_is_one_object_and_nothing_else(arguments, cli):
    assert isinstance(cli(*arguments, "--json").json, dict)


def test_info(cli):
    facts = cli("info", VOC, "--json").json
    assert facts["nodes"] == sum(node.op_type != "Constant" for node in onnx.load(VOC).graph.node)
    assert facts["operators"]["DFT"] == 1 and facts["bytes"] == VOC.stat().st_size < 500_000
    assert "float32[batch, 80, frames]" in cli("info", VOC).out


@pytest.mark.slow
def test_names_stay_plain_text_even_on_a_cp1252_console(tmp_path):
    source = two_layers()
    source.graph.input[0].name = source.graph.node[0].input[0] = source.graph.node[2].name = HOSTILE
    onnx.save(source, tmp_path / "in.onnx")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252:strict"}
    for arguments, code in ((["info"], 0), (["apply", "--pass", "strip-istft"], 1)):
        done = subprocess.run(
            [sys.executable, "-m", "gsurg", *arguments, tmp_path / "in.onnx"],
            capture_output=True,
            env=environment,
            check=False,
        )
        assert done.returncode == code and b"\x1b" not in done.stdout + done.stderr
        assert rb"[red]x[/]\x1b[31m \u97f3" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], "onnx numpy pydantic charset_normalizer tree_sitter"),
        (["passes"], "onnx"),
        (
            ["apply", str(VOC), "--pass", "strip-istft", "-o", "out.onnx"],
            "torch pydantic charset_normalizer tree_sitter",
        ),
    ],
)
@pytest.mark.slow
def test_commands_import_only_what_they_need(arguments, unwanted, tmp_path):
    code = f"import sys; from gsurg.cli import main; main({arguments}, standalone_mode=False)"
    code += f"; sys.exit(any(name in sys.modules for name in {unwanted.split()}))"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 0


def test_the_run_folder_holds_each_stages_nodes_changes_and_numerics(cli):
    onnx.save(
        model("g (float[N] x) => (float[N] y) { a = Neg(x)  b = Neg(a)  c = Relu(b)  y = Exp(c) }"), "in.onnx"
    )
    Path("mine.py").write_text(
        "def cancel(model, context):\n"
        "    first, second, relu, _ = model.graph\n"
        "    relu.replace_input_with(0, first.inputs[0])\n"
        "    model.graph.remove([first, second], safe=True)\n"
        "    context.changed('double-negation', ['b'])\n"
        "    context.decline('y', 'it is an output')\n"
    )
    outcome = cli("apply", "in.onnx", "--pass", "mine.py:cancel", "--run-dir", "run", "--keep-stages")
    assert outcome.code == 0 and "declined y: it is an output" in outcome.out

    report = json.loads(Path("run/report.json").read_text())
    assert [(stage["name"], stage["nodes"]) for stage in report["stages"]] == [
        ("input", 4),
        ("mine.py:cancel", 2),
        ("output", 2),
    ]
    detail = json.loads(Path("run", report["stages"][1]["detail"]).read_text())
    assert [node["op"] for node in detail["nodes"]] == ["Relu", "Exp"]
    assert detail["changes"] == [
        {
            "removed": ["a", "b", "c"],
            "added": ["c"],
            "inputs": [],
            "outputs": ["c"],
            "rules": ["double-negation"],
        }
    ]
    assert len(detail["numerics"]["previous"]) == len(report["samples"])
    assert len(onnx.load(Path("run", report["stages"][1]["model"])).graph.node) == 2

    assert cli("apply", "in.onnx", "--run-dir", "run").code == 0
    assert sorted(os.listdir("run/stages")) == ["00-input.json", "01-output.json"]
