"""Whatever is wrong with a file, the answer is a message. `GSURG_TEST_SEEDS` sets how many kinds are tried."""

import io
import json
import os
import random
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile

import gsurg
from gsurg import host
from support import damage
from support.onnx_tools import VOC, model, noise

pytestmark = pytest.mark.slow

RECIPE = Path(__file__).parents[1] / "promises/stored/recipe-1/gsurg.toml"
SEEDS = range(int(os.environ.get("GSURG_TEST_SEEDS", "12")))


def small():
    """Mostly structure, so that blind damage seldom lands in a weight."""
    return model(
        """g (float[B,2,T] x) => (float[B,?] y, int64[1] n) {
            c = Conv<pads=[1,1], strides=[1]>(x, w)  t = Transpose<perm=[0,2,1]>(c)  m = MatMul(t, v)
            n = Shape<start=0, end=1>(x)  s = Concat<axis=0>(n, rest)  some = Greater(n, rest)
            z = If(some) <then_branch = a () => (float[B,T,16] p) { p = Softmax<axis=2>(m) },
                          else_branch = b () => (float[B,T,16] q) { q = Neg(m) }>
            y = Reshape(z, s) }""",
        w=noise(2, 2, 3), v=noise(2, 16), rest=[-1],
    )  # fmt: skip


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def check(process, *commands):
    """Each command ends clearly, and leaves every file that was there as it was."""
    before = snapshot()
    for command in commands:
        ended = process(*command.split())
        assert ended.is_clear(), f"{command}: {ended}"
    assert before.items() <= snapshot().items()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("how", ["blindly", "in_model"])
def test_models(gsurg_process, how, seed):
    rng = random.Random(seed)
    onnx.save(small(), "good.onnx")
    broken = (
        damage.in_model(small(), rng)
        if how == "in_model"
        else damage.blindly(small().SerializeToString(), rng)
    )
    Path("m.onnx").write_bytes(broken)
    others = [
        "apply m.onnx --pass optimize --pass fp16 --no-verify",
        "diff good.onnx m.onnx",
        "check m.onnx --target webgpu",
        "info m.onnx",
        "inspect m.onnx",
    ]
    check(gsurg_process, "apply m.onnx --pass optimize -o a.onnx", *rng.sample(others, 2))


@pytest.mark.parametrize("seed", SEEDS)
def test_data_files(gsurg_process, seed):
    rng, source = random.Random(seed), small()
    onnx.save(source, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=32)
    if seed % 2:
        Path("m.data").write_bytes(damage.blindly(Path("m.data").read_bytes(), rng))
    else:
        entry = rng.choice([each for tensor in source.graph.initializer for each in tensor.external_data])
        entry.value = str(rng.choice(damage.ODD_VALUES))
        Path("m.onnx").write_bytes(source.SerializeToString())
    check(gsurg_process, "apply m.onnx --pass optimize")


@pytest.mark.parametrize("seed", SEEDS)
def test_inputs(gsurg_process, seed):
    rng, data = random.Random(seed), io.BytesIO()
    name = ["x.npz", "x.npz", "x.npy", "x.wav"][seed % 4]
    [
        lambda: np.savez(data, x=noise(1, 2, 4)),
        lambda: np.savez_compressed(data, x=noise(1, 2, 4)),
        lambda: np.save(data, noise(1, 2, 4)),
        lambda: soundfile.write(data, noise(8, 2) / 4, 16000, format="WAV"),
    ][seed % 4]()
    onnx.save(small(), "m.onnx")
    Path(name).write_bytes(damage.blindly(data.getvalue(), rng))
    check(gsurg_process, f"apply m.onnx --pass optimize --inputs {name} --sample-rate 16000")


@pytest.fixture(scope="module")
def stripped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stripped")
    gsurg.apply(VOC, ["optimize", "strip-istft"], folder / "voc.onnx")
    return folder


@pytest.mark.parametrize("seed", SEEDS)
def test_meta_files(gsurg_process, stripped, seed):
    rng, meta = random.Random(seed), Path("voc.meta.json")
    shutil.copy(stripped / "voc.onnx", ".")
    meta.write_bytes((damage.in_json if seed % 4 else damage.blindly)((stripped / meta).read_bytes(), rng))
    check(gsurg_process, "apply voc.onnx", f"diff {VOC} voc.onnx", f"host {meta} --lang js -o host.js")
    try:
        host.load(meta)
    except host.MetaError as error:
        assert "voc.meta.json" in str(error)


@pytest.mark.parametrize("seed", SEEDS)
def test_run_folders(gsurg_process, stripped, seed):
    rng = random.Random(seed)
    shutil.copytree(stripped / "voc.run", "voc.run")
    file = rng.choice([Path("voc.run/report.json")] * 3 + sorted(Path("voc.run/stages").iterdir()))
    file.write_bytes((damage.in_json if seed % 4 else damage.blindly)(file.read_bytes(), rng))
    check(gsurg_process, "inspect voc.run")


@pytest.mark.parametrize("seed", SEEDS)
def test_recipes(gsurg_process, seed):
    rng, text = random.Random(seed), RECIPE.read_text()
    setting = rng.choice(list(re.finditer(r'= ("[^"]*"|[\w.]+)', text)))
    retyped = f"{text[: setting.start(1)]}{json.dumps(rng.choice(damage.ODD_VALUES))}{text[setting.end(1) :]}"
    Path("gsurg.toml").write_bytes(retyped.encode() if seed % 2 else damage.blindly(text.encode(), rng))
    shutil.copy(VOC, ".")
    check(gsurg_process, "run --list")
