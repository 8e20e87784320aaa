"""`stream` among other passes and commands, and its two files."""

import json

import numpy as np
import onnx
import pytest

import gsurg
from support import voices
from support.onnx_tools import model, noise, run, snr
from support.streaming import assert_streams, joined, pushed, streamed

pytestmark = pytest.mark.slow
FEEDS = {"x": noise(1, 64, 300, seed=9)}


def vocoder():
    return model(
        """g (float[1,64,T] x) => (float[1,1,S] audio) {
            a = Conv<pads=[3,3]>(x, first)  b = LeakyRelu<alpha=0.1>(a)
            c = ConvTranspose<strides=[4], pads=[2,2]>(b, up)  d = LeakyRelu<alpha=0.1>(c)
            e = Conv<pads=[6,6], dilations=[3]>(d, inner)  f = Add(e, c)  g = Conv<pads=[1,1]>(f, last)
            audio = Tanh(g) }""",
        first=voices.kernel(64, 64, 7),
        up=voices.kernel(64, 64, 8, seed=1),
        inner=voices.kernel(64, 64, 5, seed=2),
        last=voices.kernel(1, 64, 3, seed=3),
    )


@pytest.mark.parametrize("order", ["before", "after", "after a fixed piece", "in a second run"])
@pytest.mark.parametrize(("other", "least"), [("optimize", 100), ("fuse", 100), ("fp16", 50), ("int8", 22)])
def test_other_passes_work_on_either_side(other, least, order, tmp_path):
    source, inputs = vocoder(), voices.signals(1, 64, 40, count=3)
    passes = {
        "before": [other, "stream"],
        "after": ["stream", other],
        "after a fixed piece": ["stream:piece=8", other],
    }
    start = source
    if order not in passes:
        gsurg.apply(source, "stream", start := tmp_path / "first.onnx", verify=False)
    result, report = streamed(start, tmp_path, passes.get(order, other), inputs=inputs)
    assert report["outcome"] in ("verified", "unchanged", "heavy-loss")
    assert (
        snr(run(source, **FEEDS)["audio"], joined(pushed(result, FEEDS, {"x": 2}, [5, 0, 40]), "audio"))
        > least
    )
    assert (tmp_path / "streamed.onnx").stat().st_size < source.ByteSize() * {"fp16": 0.6, "int8": 0.4}.get(
        other, 1.1
    )


@pytest.fixture
def voice(tmp_path):
    """A model with durations, and so with a first graph."""
    onnx.save(voices.speaker(), tmp_path / "voice.onnx")
    gsurg.apply(tmp_path / "voice.onnx", "stream", tmp_path / "out.onnx", verify=False)
    return tmp_path / "out.onnx"


@pytest.mark.parametrize("other", ["fp16", "fp16:keep_io=false", "int8"])
def test_a_later_pass_reaches_both_graphs_and_leaves_one_of_each(other, voice):
    [old] = voice.parent.glob("out.first.*")
    sizes = old.stat().st_size, voice.stat().st_size
    gsurg.apply(voice, other, voice, inputs=voices.sentences(2))
    [new] = voice.parent.glob("out.first.*")
    assert new.stat().st_size < 0.7 * sizes[0] and voice.stat().st_size < 0.7 * sizes[1]
    assert len(list(gsurg.load(voice).generate(voices.sentences(1)[0]))) > 3


def test_a_missing_first_graph_is_named(voice):
    next(voice.parent.glob("out.first.*")).unlink()
    with pytest.raises(gsurg.InputError, match=r"the first graph out\.first\..* is missing"):
        gsurg.load(voice)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:50], "is damaged"),
        (lambda text: text.replace('"stride":1', '"stride":"1"'), "is damaged at"),
        (lambda text: text.replace('"version":1', '"version":2'), "newer gsurg"),
        (lambda text: text.replace('"file":"', '"file":"../'), "climbs out"),
    ],
)
def test_a_damaged_record_is_refused(damage, message, voice):
    step = onnx.load(voice)
    step.metadata_props[0].value = damage(step.metadata_props[0].value)
    onnx.save(step, voice)
    with pytest.raises(gsurg.InputError, match=message):
        gsurg.apply(voice, "optimize")


def test_a_result_in_memory_can_be_saved_as_one_file(tmp_path):
    onnx.save(gsurg.apply(voices.speaker(), "stream").model, tmp_path / "one.onnx")
    feeds = voices.sentences(1)[0]
    assert_streams(voices.speaker(), gsurg.load(tmp_path / "one.onnx"), feeds, {"x": 2}, sizes=[(9,)])


@pytest.mark.parametrize(
    ("spelling", "message"), [("rename:x=mel", "Run it earlier"), ("stream", "streams already")]
)
def test_what_cannot_follow_says_so(spelling, message, voice):
    with pytest.raises(gsurg.InputError, match=message):
        gsurg.apply(voice, spelling, verify=False)


def test_a_fault_in_the_step_graph_is_traced_to_its_node():
    def damage(model, context):
        node = next(node for node in model.graph if node.op_type == "LeakyRelu")
        node.attributes["alpha"] = type(node.attributes["alpha"])("alpha", node.attributes["alpha"].type, 0.2)

    with pytest.raises(gsurg.CheckError, match="First diverging value: 'b'"):
        gsurg.apply(vocoder(), ["stream", damage])


def test_the_commands_take_a_streaming_model(voice, cli):
    assert cli("diff", "voice.onnx", "out.onnx").code == 0
    assert cli("check", "out.onnx", "--target", "cpu").code == 0
    offline, pieces = cli("bench", "voice.onnx", "out.onnx", "--runs", 1, "--json").json["models"]
    assert offline["first_output_ms"] == offline["latency_ms"]["median"]
    assert pieces["first_output_ms"] < pieces["latency_ms"]["median"]
    assert {"Ceil", "Tanh"} <= {each["op"] for each in pieces["operators"]}


def test_a_recipe_restores_both_files_from_its_cache(voice, cli):
    recipe = '[jobs.a]\nmodel = "voice.onnx"\npasses = ["stream", "optimize"]\noutput = "dist/a.onnx"\n'
    (voice.parent / "gsurg.toml").write_text(recipe)
    for _ in range(2):
        done = cli("run", "--json")
        assert done.code == 0, done.out
        assert gsurg.load("dist/a.onnx")(voices.sentences(1)[0])["audio"].size
        next((voice.parent / "dist").glob("a.first.*")).unlink()


def test_info_gives_the_receptive_field_in_frames_and_milliseconds(cli, tmp_path):
    layers = "a = Conv<strides=[5]>(x, wide)  b = Tanh(a)  y = Conv<strides=[2], pads=[2,0]>(b, narrow)"
    source = model(
        f"g (float[1,1,T] x) => (float[1,1,U] y) {{ {layers} }}", wide=noise(1, 1, 10), narrow=noise(1, 1, 3)
    )
    onnx.save(source, tmp_path / "m.onnx")
    # Which samples move the frame that belongs to samples 80 to 89?
    moved = np.flatnonzero(
        [run(source, x=click[None, None])["y"][0, 0, 8] for click in np.eye(200, dtype="f")]
    )
    [found] = cli("info", "m.onnx", "--sample-rate", 1000, "--json").json["timing"]["inputs"]
    assert (found["receptive_field"], found["look_ahead"], found["stride"]) == (
        len(moved),
        moved[-1] + 1 - 90,
        10,
    )
    assert (found["receptive_field_ms"], found["stride_ms"]) == (20, 10)
    cli("apply", "m.onnx", "--pass", "stream:piece=40", "--no-verify")
    assert (
        "receptive field 20 frames (20 ms), look-ahead 0 frames"
        in cli("info", "m.out.onnx", "--sample-rate", 1000).out
    )
    assert (
        json.loads((tmp_path / "m.out.meta.json").read_text())["host"]["stream"]["inputs"][0]["stride"] == 40
    )
