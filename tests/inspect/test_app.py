"""Drives the inspector by keys and mouse, and reads its screen."""

import asyncio
import shlex
import shutil

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import soundfile

import gsurg
from support.inspecting import LARGE, SMALL, inspecting, synchronous
from support.onnx_tools import VOC, model, noise, run, two_layers
from support.tampering import HOSTILE, all_half, renamed, saved, scaled

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    gsurg.apply(VOC, ["optimize", "strip-istft", "fp16"], folder / "voc.onnx", keep_stages=True)
    return folder / "voc.run"


@pytest.mark.parametrize("size", [SMALL, LARGE])
@synchronous
async def test_one_key_leads_to_the_divergence_and_others_walk_from_it(tmp_path, size):
    source = two_layers()
    async with inspecting(*saved(tmp_path, a=source, b=scaled(source, "a")), size=size) as user:
        assert "outputs differ: 34.0 dB" in await user.look()
        screen = await user.press("d")
        assert user.value == "h" and "34.0 dB ▲" in screen and "34.0 dB ·" in screen
        screen = await user.press("enter")
        assert "introduces the error" in screen
        assert "inherits the error" in await user.press("u") and user.value == "r"
        await user.press("2")
        assert user.value == "y"
        await user.press("b", "p")
        assert user.value == "h"


@synchronous
async def test_a_run_shows_each_pass_with_its_rule_and_what_it_declined(run_folder):
    async with inspecting(run_folder) as user:
        screen = await user.look()
        assert all(
            text in screen for text in ("optimize", "93 nodes", "404.9 kB", "prev 138", "1 to 2  2 alike")
        )
        assert user.app.view[:2] == (2, 3)
        screen = await user.press("[", "[", "n")
        assert user.app.view[:2] == (0, 1)
        assert "Transpose MatMul → MatMul" in screen and "changed by optimize: fold" in screen
        await user.press("]", "]", "/", *"op:layernormalization", "enter")
        assert (
            user.app.view[:2] == (2, 3) and "fp16 declined it: it is part of a variance" in await user.look()
        )
        assert "moved the iSTFT" in await user.press("r")
        await user.press("escape", "{")
        assert user.app.view[:2] == (1, 3)


@synchronous
async def test_a_failed_run_opens_at_its_fault_with_no_model_at_hand(tmp_path):
    def spoil(model):
        weight = model.graph.initializers["b"]
        weight.const_value = ir.tensor(weight.const_value.numpy() * 2)

    with pytest.raises(gsurg.CheckError):
        gsurg.apply(two_layers(), ["optimize", spoil], tmp_path / "out.onnx")
    shutil.move(tmp_path / "out.run", tmp_path / "artefact")
    async with inspecting(tmp_path / "artefact") as user:
        screen = await user.press("d")
        assert user.value == "y" and "failed" in screen and "spoil" in screen and "introduces" in screen


@synchronous
async def test_filters_and_folds(run_folder):
    async with inspecting(
        run_folder / "stages/00-input.onnx", run_folder / "stages/01-optimize.onnx"
    ) as user:
        nodes = user.app.nodes

        def items():
            return [entry.item for entry, _ in nodes.lines if entry.item]

        assert "only changed" in await user.press("c")
        assert items() and all(item.kind != "same" for item in items())
        assert "nothing matches" in await user.press("v")
        await user.press("escape", "/", *"op:conv", "enter")
        assert [item.row.op for item in items()] == ["Conv"] * 3
        await user.press("escape", "Z")
        assert len(nodes.lines) == len(nodes.outline.entries)
        await user.press("z", "G")
        assert nodes.selected is nodes.outline.root.children[-1]
        assert "first or next divergence" in await user.press("?")


@synchronous
async def test_the_mouse(run_folder):
    async with inspecting(run_folder) as user:
        await user.press("{", "{")
        await user.pilot.click("StageBar", offset=(40, 0))
        await user.look()
        assert user.app.view[:2] == (0, 1)
        await user.pilot.click("NodeList", offset=(30, 3))
        assert user.app.nodes.cursor == 1
        await user.pilot.click("DepthPlot", offset=(148, 3))
        assert user.value == "audio"
        line = next(y for y, text in enumerate((await user.look()).splitlines()) if "1 ← " in text)
        await user.pilot.click(offset=(96, line))
        assert user.value != "audio"


@synchronous
async def test_sound_is_saved_as_it_was_computed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", **(feeds := {onnx.load(VOC).graph.input[0].name: noise(1, 80, 40)}))
    gsurg.apply(VOC, ["strip-istft"], "out.onnx")
    async with inspecting(VOC, tmp_path / "out.onnx", inputs=[tmp_path / "x.npz"], sample_rate=22050) as user:
        assert "Audio" in await user.look()
        await user.press("s", "s")
    for name in ("audio-A.wav", "audio-B.wav", "audio-2-B.wav"):
        wave, rate = soundfile.read(name)
        assert rate == 22050
        np.testing.assert_allclose(wave, run(VOC, **feeds)["audio"][0], atol=1e-5)


@pytest.mark.parametrize("name", ["h", 'a,b="c"', "it's [0]"])
def test_the_copied_command_cuts_at_the_value(cli, tmp_path, name):
    async def copy():
        async with inspecting(
            *saved(tmp_path, m=renamed(two_layers(), lambda n: name if n == "h" else n))
        ) as user:
            await user.press("j", "y")
            return user.app.clipboard

    assert cli(*shlex.split(asyncio.run(copy()))[1:]).code == 0
    assert [each.name for each in onnx.load(tmp_path / "part.onnx").graph.output] == [name]


@synchronous
async def test_names_stay_text(tmp_path):
    names = dict(zip("hry", HOSTILE, strict=False))
    source = renamed(two_layers(), lambda each: names.get(each, each))
    for node, name in zip(source.graph.node, HOSTILE, strict=False):
        node.name = f"/{name}/node"
    saved(tmp_path, a=source, **{"[b]old": scaled(source, "a")})
    async with inspecting(tmp_path / "a.onnx", tmp_path / "[b]old.onnx", size=(220, 50)) as user:
        screens = [await user.press(*keys) for keys in ("Z", "d", "y", "r", ["escape", "/", *"[red]"])]
        assert all(name in screens[0] for name in ("[red]x[/]", "<script>", "\\x1b[31mred", "[b]old.onnx"))
        assert "Copied" in screens[2] and "only /[red]" in screens[4]
        assert not any("\x1b" in screen for screen in screens)


@synchronous
async def test_subgraphs_show_their_own_changes(tmp_path):
    text = """g (float[B,16] x) => (float[B,16] y) {{
        size = Size(x)  some = Greater(size, zero)
        y = If(some) <then_branch = t () => (float[B,16] u) {{ m = Exp(x)  u = {}(m) }},
                      else_branch = e () => (float[B,16] v) {{ v = Neg(x) }}> }}"""
    a, b = (model(text.format(op), zero=0) for op in ("Tanh", "Sigmoid"))
    async with inspecting(*saved(tmp_path, a=a, b=b)) as user:
        screen = await user.press("n", "n")
        assert "Tanh → Sigmoid" in screen and "Exp" in screen and user.value == "u"


@pytest.mark.long
@synchronous
async def test_one_key_leads_to_an_overflowing_normalisation_without_colour(tmp_path, monkeypatch):
    import torch
    from transformers import LlamaConfig, LlamaModel

    class Hidden(LlamaModel):
        def forward(self, embeds):
            return super().forward(inputs_embeds=embeds, use_cache=False).last_hidden_state

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 8}
    llama = Hidden(LlamaConfig(num_hidden_layers=3, attn_implementation="eager", **sizes)).eval()
    llama.layers[1].mlp.down_proj.weight.data *= 2e5  # as in trained models, one layer makes huge activations
    source = torch.onnx.export(llama, (torch.randn(1, 5, 32),), optimize=False, verbose=False).model_proto
    paths = saved(tmp_path, a=source, b=all_half(source))

    monkeypatch.setenv("NO_COLOR", "1")
    for stages, sign in ((paths, "inf"), (paths[:1], "over")):
        async with inspecting(*stages, size=SMALL) as user:
            screen = await user.press("o")
            assert sign in screen, screen
            row = user.app.nodes.selected.item.row
            assert row.op == "Pow" and row.scope.endswith("norm")
            assert row.scope == "layers.2.input_layernorm" or len(stages) == 1


@synchronous
async def test_a_model_that_cannot_run_still_shows_its_nodes(tmp_path):
    source = model("g (float[2] x) => (float[2] y) { y = custom.Mystery(x) }")
    source.opset_import.add(domain="custom", version=1)
    async with inspecting(*saved(tmp_path, m=source)) as user:
        screen = await user.look()
        assert "custom::Mystery" in screen and "cannot run" in screen
        assert "not been computed" in await user.press("o")


def test_without_a_terminal_it_prints_a_summary(cli, run_folder):
    outcome = cli("inspect", run_folder)
    assert outcome.code == 0
    assert all(text in outcome.out for text in ("strip-istft", "138.4 dB", "part of a variance", "Changes"))
    assert "Nearest to overflowing" in cli("inspect", VOC).out


@synchronous
async def test_the_cursor_stays_in_view_as_the_tree_grows_and_shrinks():
    async with inspecting(VOC, size=SMALL) as user:
        assert "Div  audio" in await user.press("Z", "G")
        assert "output  audio" in await user.press("z")


def test_a_mask_beside_an_error_is_no_overflow(cli, tmp_path):
    text = "g (float[4] x) => (float[4] y) { h = Mul(x, w)  m = Add(h, mask)  y = Softmax(m) }"
    source = model(text, w=noise(4), mask=[0, 0, 0, -np.inf])
    found = cli("inspect", *saved(tmp_path, a=source, b=scaled(source, "w")), "--json").json
    assert [each["value"] for each in found["nearest_to_overflow"]].count("m") == 1
