"""Streaming models in `gsurg.load` and in the files that `gsurg host` writes, with their host steps in pieces."""

import json
import runpy
import subprocess

import numpy as np
import onnx
import pytest

import gsurg
from gsurg import host
from gsurg.host import standalone
from support import voices
from support.host_steps import CONDITION, FIR, STFT, istft, needs_node
from support.onnx_tools import model, noise, run, session
from support.streaming import assert_same, cut, joined, pushed, streamed

pytestmark = pytest.mark.slow
# Node.js asks the test to run each graph, so this needs no runtime of its own.
DRIVER = """
import { createInterface } from "node:readline";
const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const kinds = { float32: Float32Array, float64: Float64Array, int64: BigInt64Array };
const map = (tensors, change) => Object.fromEntries(Object.entries(tensors).map(([name, t]) => [name, change(t)]));
const data = (t) => kinds[t.type].from(t.data, t.type === "int64" ? BigInt : Number);
const typed = (tensors) => map(tensors, (t) => ({ ...t, data: data(t) }));
const plain = (tensors) => map(tensors, ({ type, dims, data }) => ({ type, dims, data: Array.from(data, Number) }));
const read = async () => JSON.parse((await lines.next()).value);
const run = async (part, feeds) => (console.log(JSON.stringify([part, plain(feeds)])), typed(await read()));
const { file, whole, pieces } = await read(), host = await import(file), clip = host.start(run), generated = [];
const pushed = await Promise.all([...pieces.map((piece) => clip.push(typed(piece))), clip.flush()]);
for await (const piece of host.generate(typed(whole), run)) generated.push(piece);
console.log(JSON.stringify(["done", [pushed.map(plain), generated.map(plain)]]));
"""


def to_json(arrays):
    return {n: {"type": x.dtype.name, "dims": x.shape, "data": x.ravel().tolist()} for n, x in arrays.items()}


def from_json(tensors):
    return {name: np.array(t["data"], t["type"]).reshape(t["dims"]) for name, t in tensors.items()}


def in_javascript(path, feeds, axis):
    """Return the pieces from `start`, and those from `generate`."""
    needs_node()
    document = json.loads(path.with_suffix(".meta.json").read_text())
    (file := path.with_suffix(".mjs")).write_text(standalone.source(document, "js"))
    first = document["host"]["stream"]["first"]
    graphs = {"step": session(path), "first": first and session(path.with_name(first["file"]))}
    pieces = [to_json(feeds | {"x": each}) for each in cut(feeds["x"], axis, [1, 0, 9, 30])]
    command = ["node", "--input-type=module", "--eval", DRIVER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as node:
        reply = {"file": file.as_uri(), "whole": to_json(feeds), "pieces": pieces}
        while True:
            print(json.dumps(reply), file=node.stdin, flush=True)
            part, content = json.loads(node.stdout.readline())
            if part == "done":
                return [list(map(from_json, each)) for each in content]
            reply = to_json(graphs[part](from_json(content)))


def every_way(path, feeds, axis):
    """Yield the pieces that each host gives."""
    document = json.loads(path.with_suffix(".meta.json").read_text())
    (file := path.with_suffix(".py")).write_text(standalone.source(document, "python"))
    assert "import gsurg" not in file.read_text() and "from gsurg" not in file.read_text()
    for each in (gsurg.load(path), type("Host", (), runpy.run_path(file))):
        yield pushed(each, feeds, {"x": axis}, [1, 0, 9, 30])
        yield list(each.generate(feeds))
    yield from in_javascript(path, feeds, axis)


def test_every_host_runs_a_first_graph_and_then_the_pieces(tmp_path):
    streamed(voices.speaker(), tmp_path, verify=False)
    feeds = voices.signals(1, 64, 12, count=1)[0]
    for pieces in every_way(tmp_path / "streamed.onnx", feeds, 2):
        assert_same(run(voices.speaker(), **feeds)["audio"], joined(pieces, "audio"))


PLAIN = CONDITION | {"remove_dc": False, "output": "x"}
AROUND = {
    "centred": ([STFT], [istft(16, 7, trim=[8, 8])]),
    "zero-padded, less its last frame": ([STFT | {"pad_mode": "constant", "drop_frames": 1}], [istft(16, 4)]),
    "with gaps between frames": ([STFT | {"pad": [0, 0], "hop_length": 23}], [istft(16, 16)]),
    **{
        f"pre-emphasis from {start}": ([PLAIN | {"before_start": start}, STFT], [istft(16, 4)])
        for start in ("constant", "edge", "reflect", "drop")
    },
    **{
        f"filtered, padded by {mode}": (
            [STFT],
            [istft(16, 4), FIR | {"input": "audio", "up": 2, "pad_mode": mode}],
        )
        for mode in ("constant", "reflect")
    },
    "renamed": (
        [{"step": "rename", "names": {"x": "in"}}, STFT | {"input": "in"}],
        [istft(16, 4, output="wave"), {"step": "rename", "names": {"wave": "audio"}}],
    ),
    "after a step that needs the whole clip": ([PLAIN | {"remove_dc": True}, STFT], [istft(16, 4)]),
}


@pytest.mark.parametrize("name", AROUND)
def test_host_steps_in_pieces_equal_those_on_the_whole(name, tmp_path):
    layers = "l = Log(f)  c = Conv<pads=[1,1]>(l, w)  spec = Transpose<perm=[0,2,1]>(c)"
    source = model(
        f"g (float[B,11,T] f) => (float[B,T,18] spec) {{ {layers} }}", w=voices.kernel(18, 11, 3) / 9
    )
    streamed(source, tmp_path, verify=False)
    (before, after), meta = AROUND[name], tmp_path / "streamed.meta.json"
    document = json.loads(meta.read_text())
    document["host"] |= {"before": before, "after": after}
    meta.write_text(json.dumps(document))
    steps, feeds = host.Steps(before, after), {"x": noise(2, 333)}
    expected = steps.after(session(source)(steps.before(feeds)))["audio"]
    for pieces in every_way(tmp_path / "streamed.onnx", feeds, 1):
        assert_same(expected, joined(pieces, "audio"))
    early = joined(pushed(gsurg.load(tmp_path / "streamed.onnx"), feeds, {"x": 1}, [9])[:-1], "audio")
    assert early.size == 0 if "whole clip" in name else early.size > expected.size / 2


@pytest.fixture(scope="module")
def conditioned(tmp_path_factory):
    layers = "c = Conv(x, w)  y = Mul(c, gain)"
    source = model(f"g (float[B,2,T] x, float gain) => (float[B,2,U] y) {{ {layers} }}", w=noise(2, 2, 5))
    return streamed(source, tmp_path_factory.mktemp("live"), verify=False)[0]


X = noise(3, 2, 9)


@pytest.mark.parametrize(
    ("pushes", "message"),
    [
        ([{"x": X}], "gain"),
        ([{"x": X, "gain": 1, "speed": 1}], "no input 'speed'"),
        ([{"x": X, "gain": 1}, {"x": X, "gain": 2}], "'gain' has no time axis and holds for the whole clip"),
        ([{"x": X[:, :1], "gain": 1}], "does not run on these inputs"),
        ([{"x": X[0, 0], "gain": 1}], "'x' has 1 axes"),
        ([{"x": X[..., :4], "gain": 1}], "'x' is 4 long, and the model needs at least 5"),
        ([X], "give a dict"),
    ],
)
def test_bad_input_gets_its_cause(pushes, message, conditioned):
    clip = conditioned.start()
    with pytest.raises(gsurg.InputError, match=message):
        [*map(clip.push, pushes), clip.flush()]


def test_a_clip_may_be_empty_and_ends_once(conditioned):
    clip = conditioned.start()
    assert clip.push({"x": X[..., :0], "gain": 1})["y"].shape == clip.flush()["y"].shape == (3, 2, 0)
    assert conditioned.start().flush()["y"].shape == (1, 2, 0)
    with pytest.raises(gsurg.InputError, match="has been flushed"):
        clip.push({"x": X})


def test_a_reused_buffer_and_two_clips_at_once_do_no_harm(conditioned):
    clips, buffer, pieces = [conditioned.start(), conditioned.start()], np.empty((3, 2, 1)), [[], []]
    for at in range(X.shape[2]):
        for clip, own, sign in zip(clips, pieces, (1, -1), strict=True):
            buffer[:] = sign * X[..., at : at + 1]
            own.append(clip.push({"x": buffer, "gain": sign}))
    for clip, own in zip(clips, pieces, strict=True):
        assert_same(conditioned({"x": X, "gain": 1})["y"], joined([*own, clip.flush()], "y"))


def test_an_input_without_time_is_copied_when_it_comes(conditioned):
    clip, gain = conditioned.start(), np.array(2, np.float32)
    first = clip.push({"x": X[..., :6], "gain": gain})
    gain[...] = 0
    pieces = [first, clip.push({"x": X[..., 6:]}), clip.flush()]
    assert_same(conditioned({"x": X, "gain": 2})["y"], joined(pieces, "y"))


def test_an_offline_model_says_how_to_stream_it(tmp_path):
    onnx.save(voices.speaker(), tmp_path / "m.onnx")
    with pytest.raises(gsurg.InputError, match="apply the pass stream first"):
        gsurg.load(tmp_path / "m.onnx").start()
