"""`gsurg.host.load`: it needs only NumPy, and refuses a number that is NaN or infinite."""

import json
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from gsurg import host

STORED = Path(__file__).parents[1] / "promises/stored/meta-1"
NON_FINITE = ["NaN", "Infinity", "-Infinity", "1e999", "-1E+999", pytest.param("9" * 400, id="400 digits")]


def stored(kind):
    return json.loads((STORED / f"{kind}.meta.json").read_text())


def places(value, path=()):
    """Yield the path to each number, but of a long list only to its last."""
    if isinstance(value, dict | list):
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        for key, each in items[-1:] if isinstance(value, list) and len(value) > 4 else items:
            yield from places(each, (*path, key))
    elif type(value) in (int, float):
        yield path


def written(folder, document, place, number):
    """Write the document with `number`, spelled exactly so, at the place."""
    document = json.loads(json.dumps(document))
    reduce(getitem, place[:-1], document)[place[-1]] = "<number>"
    path = folder / "m.meta.json"
    path.write_text(json.dumps(document).replace('"<number>"', number))
    return path


def with_formula():
    document = stored("istft")
    document["host"]["after"][1]["activations"] = {
        "real": ["mul", ["add", "a", 1], {"per_bin": [1, 2]}],
        "imag": "b",
    }
    return document


@pytest.mark.parametrize("number", NON_FINITE)
def test_a_non_finite_number_is_refused_with_its_place(tmp_path, number):
    seen = set()
    for document in (with_formula(), stored("stft"), stored("normalize")):
        for place in places(document):
            seen.add(dotted := ".".join(map(str, place)))
            with pytest.raises(host.MetaError) as refusal:
                host.load(written(tmp_path, document, place, number))
            assert f"m.meta.json is damaged: the number at '{dotted}' is not finite" in str(refusal.value)
    formula = "host.after.1.activations.real"
    assert seen >= {
        "version",
        "model.bytes",
        "host.before.0.epsilon",
        f"{formula}.1.2",
        f"{formula}.2.per_bin.1",
    }


@pytest.mark.parametrize("number", ["1.7976931348623157e308", "-1e308", "1e-999", "-0.0", "9" * 30])
def test_an_extreme_finite_number_is_read(tmp_path, number):
    assert host.load(written(tmp_path, stored("istft"), ("host", "after", 1, "gain"), number)).stream()


@pytest.mark.parametrize("name", ["NaN", "Infinity", "1e999"])
def test_a_name_that_looks_like_such_a_number_is_read(tmp_path, name):
    path = written(tmp_path, stored("istft"), ("host", "after", 1, "input"), json.dumps(name))
    assert host.load(path).stream(name)


@pytest.mark.parametrize("language", ["python", "js"])
@pytest.mark.parametrize("number", NON_FINITE)
def test_gsurg_host_writes_nothing_for_one(cli, tmp_path, number, language):
    path = written(tmp_path, with_formula(), ("host", "after", 1, "activations", "real", 1, 2), number)
    outcome = cli("host", path, "--lang", language)
    assert outcome.code == 2 and "'host.after.1.activations.real.1.2' is not finite" in " ".join(
        outcome.err.split()
    )
    assert list(tmp_path.iterdir()) == [path]


def test_the_host_imports_nothing_but_numpy():
    code = "import sys; from gsurg import host; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"onnx", "onnx_ir", "onnxruntime", "rich", "click", "torch", "filelock"}
