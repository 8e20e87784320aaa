"""A `.pt2` file loads without running any code of its own."""

import io
import json
import zipfile
from pathlib import Path

import pytest
import torch

from support.torch_tools import Lambda, noise, program_of, runner, snr

pytestmark = pytest.mark.slow

TOUCH = "__import__('pathlib').Path('ran').touch()"
MODULE = Lambda(lambda m, x: m.linear(x)[:, 1:] * m.scale, linear=torch.nn.Linear(3, 4), scale=noise(3))


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def pickled(value):
    torch.save(value, buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture(scope="module")
def entries():
    torch.export.save(program_of(MODULE, noise(5, 3), axis=0), buffer := io.BytesIO())
    with zipfile.ZipFile(buffer) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write(entries, path="m.pt2"):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(f"m/{name}", data)
    return path


def in_program(old, new):
    def change(entries):
        assert old.encode() in entries["models/model.json"]
        return {"models/model.json": entries["models/model.json"].replace(old.encode(), new.encode())}

    return change


def pickled_weight(entries):
    config = json.loads(entries[name := "data/weights/model_weights_config.json"])
    weight = config["config"]["linear.weight"]
    weight["use_pickle"] = True
    return {name: json.dumps(config), f"data/weights/{weight['path_name']}": pickled(Touch())}


CARRIERS = {
    "example inputs": lambda _: {"data/sample_inputs/model.pt": pickled(((Touch(),), {}))},
    "key of an example": lambda _: {"data/sample_inputs/model.pt": pickled((({f'"+{TOUCH}+"': 1},), {}))},
    "weight": pickled_weight,
    "compiled code": lambda _: {"data/aotinductor/model/model.so": b""},
    "shape": in_program('"expr_str": "Symbol(', f'"expr_str": "{TOUCH} or Symbol('),
    "string in a shape": in_program('"expr_str": "Symbol(', f'"expr_str": "Abs(\\"{TOUCH}\\") + Symbol('),
    "guard": in_program('"guards_code": [', f'"guards_code": ["{TOUCH}"], "unused": ['),
    "call": in_program("torch.ops.aten.mul.Tensor", "torch.os.system"),
    "operator on files": in_program("torch.ops.aten.mul.Tensor", "torch.ops.aten.from_file.default"),
    "value name": in_program('"inputs_0"', f'"x={TOUCH}"'),
    "weight name": in_program('"linear.weight"', f'"a\\" + str({TOUCH}) + \\""'),
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_code_is_refused_and_not_run(carrier, entries, cli):
    outcome = cli("apply", write(entries | CARRIERS[carrier](entries)))
    assert outcome.code == 2
    assert "--trust-pt2" in outcome.err
    assert not Path("ran").exists()


def test_the_flag_lets_torch_load_it(entries, cli):
    assert cli("info", write(entries | CARRIERS["example inputs"](entries)), "--trust-pt2").code == 0
    assert Path("ran").exists()


def test_an_ordinary_file_needs_no_flag(entries, cli):
    assert cli("apply", write(entries)).code == 0
    assert snr(MODULE(x := noise(7, 3)), runner(Path("m.out.pt2"))(x)[0]) > 130


def test_a_library_class_in_the_outputs_imports_nothing(entries, cli):
    foreign = json.dumps({"type": "some.library.Output", "context": '["y"]', "children_spec": [LEAF]})
    document = json.loads(entries["models/model.json"])
    document["graph_module"]["module_call_graph"][0]["signature"]["out_spec"] = f"[1, {foreign}]"
    facts = cli("info", write(entries | {"models/model.json": json.dumps(document)}), "--json").json
    assert [port["name"] for port in facts["outputs"]] == ["y"]


LEAF = {"type": None, "context": None, "children_spec": []}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"not a zip", "is not a .pt2"), (pickled({"w": torch.ones(1)}), "no exported program")],
    ids=["text", "checkpoint"],
)
def test_other_files_are_named_for_what_they_are(content, cause, cli):
    Path("m.pt2").write_bytes(content)
    outcome = cli("apply", "m.pt2")
    assert outcome.code == 2
    assert cause in outcome.err
