"""Blame and surgery in the inspector, by keys. Each result is run in onnxruntime."""

import shutil
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import gsurg
from support import hub
from support.inspecting import SMALL, inspecting, synchronous
from support.modules import encoder_and_decoder
from support.onnx_tools import interface, model, noise, ops, run, snr

pytestmark = pytest.mark.slow
X = {"x": noise(8, 64)}


def loss(path):
    return snr(run("m.onnx", **X)["y"], run(path, **X)["y"])


@pytest.fixture
def halved(cli):
    onnx.save(encoder_and_decoder(), "m.onnx")
    np.savez("x.npz", **X)
    passes = "--pass", "fp16", "--pass", "optimize"
    assert cli("apply", "m.onnx", *passes, "--inputs", "x.npz", "--keep-stages", "-o", "out.onnx").code == 0
    return "out.run"


@synchronous
async def test_blame_then_keep_then_save_gives_a_better_recipe(cli, halved):
    async with inspecting(halved, size=SMALL) as user:
        screen = await user.press("e")
        assert user.app.view[:2] == (0, 1) and user.app.nodes.selected.path == "enc"
        assert "on x.npz" in screen and "bytes" in screen
        assert "Keep enc out of fp16" in await user.press("a")
        assert "Checked" in await user.press("enter")
        assert "not saved" in await user.press("q")
        await user.press("R", "W")
    written = Path("out.edited.onnx").read_bytes()
    assert tomllib.loads(Path("out.edited.toml").read_text())["jobs"]["out"]["passes"] == [
        "fp16:keep=enc",
        "optimize",
    ]
    assert loss("out.edited.onnx") > loss("out.onnx") + 10
    Path("out.edited.onnx").unlink()
    assert cli("run", "out.edited.toml", "--no-cache").code == 0
    assert Path("out.edited.onnx").read_bytes() == written


@synchronous
async def test_a_run_folder_is_enough_by_itself(halved, tmp_path):
    shutil.move(halved, "moved")
    original = Path("m.onnx").read_bytes()
    for name in ("m.onnx", "x.npz"):
        Path(name).unlink()
    async with inspecting("moved") as user:
        assert "on x.npz" in await user.look()
        await user.press("e", "a", "escape")
        await user.press("a", "enter")
        await user.press("W")
    Path("m.onnx").write_bytes(original)
    assert loss("out.edited.onnx") > loss("out.onnx") + 10


@synchronous
async def test_each_kind_of_edit_is_a_pass_and_can_be_undone(cli):
    text = """g (float[B,4] x, float gain) => (float[B,4] y) {
        m = Mul(x, gain)  [guard] c = Clip(m, low)  t = Tanh(c)  y = Neg(t) }"""
    onnx.save(model(text, low=-1e6), "m.onnx")
    async with inspecting("m.onnx") as user:
        await user.press("/", *"op:clip", "enter", "a", *"bypass", "enter")
        await user.press("escape", "a", *"pin gain", "enter", "2", "enter")
        await user.press("a", *"fix", "enter", "3", "enter")
        await user.press("a", *"rename:x=signal", "enter")
        await user.press("/", *"op:tanh", "enter", "a", *"end after", "enter")
        await user.press("a", *"rename:t=wrong", "enter")
        assert "Undone" in await user.press("U")
        assert "Nothing was changed" in await user.press("a", *"rename:nobody=z", "enter")
        await user.press("escape", "W")
        await user.press("R")
    assert ops("m.edited.onnx") == ["Identity", "Mul", "Tanh"]  # the Identity gives the pinned gain
    assert interface("m.edited.onnx") == ({"signal": [3, 4]}, {"t": [3, 4]})
    np.testing.assert_allclose(
        run("m.edited.onnx", signal=noise(3, 4))["t"], np.tanh(2 * noise(3, 4)), atol=1e-6
    )
    passes = tomllib.loads(Path("m.edited.toml").read_text())["jobs"]["m"]["passes"]
    assert onnx.load("m.edited.onnx").graph == gsurg.apply(onnx.load("m.onnx"), passes).model.graph


@synchronous
async def test_saving_replaces_no_file_that_was_there(halved):
    Path("out.edited.toml").write_text("mine")
    async with inspecting(halved) as user:
        assert "out.edited-2.toml" in await user.press("R")
    assert Path("out.edited.toml").read_text() == "mine"


@synchronous
async def test_saving_replaces_no_file_that_came_during_the_edits(halved):
    async with inspecting(halved) as user:
        assert "Checked" in await user.press("a", *"rename:x=signal", "enter")
        Path("out.edited.onnx").write_text("mine")
        await user.press("W")
        await user.press("R")
    assert Path("out.edited.onnx").read_text() == "mine"
    assert "signal" in interface("out.edited-2.onnx")[0] and Path("out.edited-2.toml").exists()


@pytest.mark.hub
@pytest.mark.long
@synchronous
async def test_pipers_encoder_takes_the_blame_for_fp16_and_is_kept(cli):
    feeds = hub.piper_inputs("ðə tɹˈeɪn lˈiːvz æt nˈaɪn.", (0, 1, 0))  # noqa: RUF001
    np.savez("x.npz", **feeds)
    shutil.copy(hub.fetch("piper"), "m.onnx")
    assert (
        cli("apply", "m.onnx", "--pass", "fp16", "--inputs", "x.npz", "--keep-stages", "-o", "out.onnx").code
        == 0
    )
    async with inspecting("out.run", size=SMALL) as user:
        await user.press("e")
        assert user.app.nodes.selected.path == "enc_p"
        await user.press("a", "enter")
        await user.press("R")
    assert cli("run", "out.edited.toml").code == 0
    original, before, after = (run(f"{name}.onnx", **feeds)["output"] for name in ("m", "out", "out.edited"))
    assert snr(original, after) > snr(original, before) + 6
