"""What each kind of layer becomes, and the near misses that must not be called streaming."""

import json

import numpy as np
import onnx
import pytest

import gsurg
from support.onnx_tools import interface, model, noise, run, session
from support.streaming import assert_same, assert_streams, joined, pushed, streamed
from support.voices import kernel

pytestmark = pytest.mark.slow
END = 2**62
WEIGHTS = {
    "w": kernel(4, 4, 3),
    "v": kernel(4, 4, 5, seed=1),
    "plane": kernel(1, 1, 3, 3),
    "rnn": noise(1, 12, 4) / 2,
    "both": noise(2, 12, 4) / 2,
    "table": noise(4, 400),
    "square": kernel(4, 4),
    "window": np.hanning(8),
    "ones": np.ones(4),
    "half": 0.5,
    "nil": 0,
    "unit": 1,
    "hop": 2,
    "at0": [0],
    "at1": [1],
    "at2": [2],
    "at3": [3],
    "last": [-1],
    "end": [END],
}


def graph(body, inputs="float[B,4,T] x", outputs="float[B,C,U] y", opset=19, **more):
    used = {
        name: each
        for name, each in (WEIGHTS | more).items()
        if name in body.replace(",", " ").replace(")", " ").replace("(", " ").split()
    }
    return model(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, **used)


LENGTH = "s = Shape(x)  n = Gather(s, hop)"
STREAMS = {
    "SAME padding": 'y = Conv<auto_pad="SAME_LOWER">(x, even)',
    "pre-emphasis": """a = Slice(x, at0, at1, at2)  b = Slice(x, at1, end, at2)  c = Slice(x, at0, last, at2)
        d = Mul(c, half)  e = Sub(b, d)  y = Concat<axis=2>(a, e)""",
    "zeros joined on up to a multiple": """n = Shape<start=2>(x)  m = Neg(n)  k = Mod(m, at3)  r = Shape<end=2>(x)
        s = Concat<axis=0>(r, k)  z = ConstantOfShape(s)  j = Concat<axis=2>(x, z)  y = Conv<strides=[3]>(j, w)""",
    "the last frame joined on up to a multiple": """c = Conv<pads=[1,1]>(x, w)  n = Shape<start=2>(c)  k = Mod(n, at2)
        s = Concat<axis=0>(at1, at1, k)  l = Slice(c, last, end, at2)  z = Expand(l, s)  j = Concat<axis=2>(c, z)
        y = AveragePool<kernel_shape=[2], strides=[2]>(j)""",
    "the first frame taken off all": "a = Gather<axis=2>(x, at0)  b = Sub(x, a)  y = Conv<pads=[1,1]>(b, w)",
    "a mask of ones": """s = Shape(x)  m = ConstantOfShape<value=float[1]{1}>(s)  c = Conv<pads=[1,1]>(m, w)
        d = Conv<pads=[2,2]>(x, v)  y = Mul(c, d)""",
    "positions": f"""{LENGTH}  r = Range(nil, n, unit)  f = Cast<to=1>(r)  p = Sin(f)  c = Conv<pads=[1,1]>(x, w)
        y = Add(c, p)""",
    "a table of positions": """c = Conv<pads=[1,1]>(x, w)  n = Shape<start=2>(c)  p = Slice(table, at0, n, at1)
        y = Add(c, p)""",
    "unfold": f"""{LENGTH}  e = Sub(n, hop)  r = Range(nil, e, hop)  u = Unsqueeze(r, at1)  i = Add(u, three)
        f = Gather<axis=2>(x, i)  y = ReduceMax<keepdims=0>(f, at3)""",
    "repeat_interleave": f"""{LENGTH}  e = Mul(n, hop)  r = Range(nil, e, unit)  i = Div(r, hop)
        f = Gather<axis=2>(x, i)  y = Conv<pads=[1,1]>(f, w)""",
    "upsampling to computed sizes": """s = Shape(x)  z = Mul(s, triple)  r = Resize<mode="linear">(x, , , z)
        y = Conv<pads=[1,1]>(r, w)""",
    "a pixel shuffle": """u = Unsqueeze(x, at2)  c = Conv<pads=[0,1,0,1]>(u, wide)  d = DepthToSpace<blocksize=2>(c)
        y = Squeeze(d, at1)""",
    "frames folded into channels": """c = Conv<pads=[1,1]>(x, w)  r = Resize(c, , twice)  f = Reshape(r, pairs)
        y = ReduceSum<keepdims=0>(f, at3)""",
    "a logarithm before padding": "a = Abs(x)  c = Conv(a, positive)  l = Log(c)  y = Conv<pads=[2,2]>(l, v)",
    "a maximum over padding of minus infinity": """p = Pad(x, around, lowest)  a = Slice(p, at0, last, at2)
        b = Slice(p, at1, end, at2)  m = Max(a, b)  y = Conv<pads=[1,1]>(m, w)""",
    "a recurrent layer across bands": """c = Conv<pads=[1,1]>(x, w)  t = Transpose<perm=[1,0,2]>(c)
        r = Reshape(t, rows)  u = Unsqueeze(r, at2)  g = GRU<hidden_size=4, direction="bidirectional">(u, narrow, both)
        m = ReduceSum<keepdims=0>(g, others)  s = Shape(t)  b = Reshape(m, s)  y = Transpose<perm=[1,0,2]>(b)""",
    "an Einsum": 'c = Conv<pads=[1,1]>(x, w)  y = Einsum<equation="bct,cd->bdt">(c, square)',
}
MORE = {
    "even": kernel(4, 4, 4),
    "three": [0, 1, 2],
    "triple": [1, 1, 3],
    "wide": kernel(4, 4, 1, 3),
    "twice": [1.0, 1.0, 2.0],
    "pairs": [0, 0, -1, 2],
    "positive": abs(kernel(4, 4, 3)),
    "rows": [4, -1],
    "narrow": noise(2, 12, 1),
    "others": [1, 3],
    "around": [0, 0, 1, 0, 0, 1],
    "lowest": -np.inf,
}


def plan_of(folder):
    return json.loads((folder / "streamed.meta.json").read_text())["host"]["stream"]


@pytest.mark.parametrize("body", STREAMS.values(), ids=STREAMS)
def test_it_streams_live(body, tmp_path):
    source = graph(body, **MORE)
    result, report = streamed(source, tmp_path)
    assert report["verified"] and plan_of(tmp_path)["first"] is None
    for length in (3, 4, 31):
        assert_streams(source, result, {"x": noise(2, 4, length)}, {"x": 2})


BLOCKED = {
    "a mean over time": ("m = ReduceMean(c, at2)  h = Sub(c, m)", "statistic over time"),
    "an instance norm": ("h = InstanceNormalization(c, ones, ones)", "statistic over time"),
    "a layer norm over time": ("h = MeanVarianceNormalization<axes=[2]>(c)", "statistic over time"),
    "a softmax over time": ("h = Softmax<axis=2>(c)", "statistic over time"),
    "attention": (
        "t = Transpose<perm=[0,2,1]>(c)  a = MatMul(t, c)  h = MatMul(c, a)",
        "every frame to every other",
    ),
    "a backward layer": (
        """t = Transpose<perm=[2,0,1]>(c)  g = GRU<hidden_size=4, direction="reverse">(t, rnn, rnn)
        q = Squeeze(g, at1)  h = Transpose<perm=[1,2,0]>(q)""",
        "backward in time",
    ),
    "a backward sum": ("h = CumSum<reverse=1>(c, hop)", "backward in time"),
    "a flip": ("h = Slice(c, last, front, at2, last)", "reverses time"),
    "circular padding": ('h = Pad<mode="wrap">(c, amounts)', "start with its end"),
    "aligned corners": (
        'h = Resize<mode="linear", coordinate_transformation_mode="align_corners">(c, , twice)',
        "depends on the clip's length",
    ),
    "SAME padding with a stride": (
        'h = Conv<auto_pad="SAME_UPPER", strides=[2]>(c, v)',
        "depends on the clip's length",
    ),
    "a division by the length": ("n = Shape<start=2>(c)  f = Cast<to=1>(n)  h = Div(c, f)", "clip's length"),
    "the last frame added to all": ("e = Slice(c, last, end, at2)  h = Add(c, e)", "first or last frames"),
    "a cap on the length": ("h = Slice(c, at0, cap, at2)", "stops growing"),
}
FOR_BLOCKED = {"front": [-END], "amounts": [0, 0, 1, 0, 0, 1], "twice": [1.0, 1.0, 2.0], "cap": [100_000]}


@pytest.mark.parametrize(("body", "reason"), BLOCKED.values(), ids=BLOCKED)
def test_what_cannot_stream_is_named_if_nothing_follows(body, reason):
    source = graph(f"c = Conv<pads=[1,1]>(x, w)  {body}  y = Tanh(h)", **FOR_BLOCKED)
    with pytest.raises(gsurg.CheckError, match=reason):
        gsurg.apply(source, "stream")


@pytest.mark.parametrize("body", [body for body, _ in BLOCKED.values()], ids=BLOCKED)
def test_what_cannot_stream_runs_in_a_first_graph(body, tmp_path):
    source = graph(f"c = Conv<pads=[1,1]>(x, w)  {body}  y = Conv<pads=[2,2]>(h, v)", **FOR_BLOCKED)
    result, _ = streamed(source, tmp_path, verify=False)
    feeds = {"x": noise(2, 4, 60)}
    assert_streams(source, result, feeds, {"x": 2}, sizes=[(7,)])
    assert len(list(result.generate(feeds))) > 2
    [first] = tmp_path.glob("streamed.first.*.onnx")
    assert first.name == plan_of(tmp_path)["first"]["file"]
    for file in (first, tmp_path / "streamed.onnx"):
        onnx.checker.check_model(file, full_check=True)


def test_the_refusal_names_each_node_and_its_module(cli, tmp_path):
    source = graph("a = InstanceNormalization(x, ones, ones)  c = Conv(a, w)  y = Softmax<axis=2>(c)")
    for node, name in zip(source.graph.node, ("/norm/IN", "/conv/Conv", "/head/Softmax"), strict=True):
        node.name = name
    onnx.save(source, tmp_path / "m.onnx")
    done = cli("apply", "m.onnx", "--pass", "stream")
    assert done.code == 1 and not (tmp_path / "m.out.onnx").exists()
    assert "'/norm/IN' (module norm)" in done.err and "'/head/Softmax' (module head)" in done.err


def test_a_causal_model_gives_each_frame_at_once(tmp_path):
    source = graph(
        'p = Pad<mode="reflect">(x, front)  c = Conv(p, v)  y = Conv<pads=[2,0]>(c, w)',
        front=[0, 0, 4, 0, 0, 0],
    )
    pieces = pushed(streamed(source, tmp_path)[0], {"x": noise(1, 4, 8)}, {"x": 2}, [1])
    assert [piece["y"].shape[2] for piece in pieces] == [0, 0, 0, 0, 5, 1, 1, 1, 0]


def test_the_state_keeps_its_size_and_no_frame_is_computed_twice(tmp_path):
    streamed(graph("c = Conv<pads=[2,2]>(x, v)  y = ConvTranspose<strides=[2]>(c, v)"), tmp_path)
    plan, step = plan_of(tmp_path), onnx.load(tmp_path / "streamed.onnx")
    layers = [node for node in step.graph.node if "Conv" in node.op_type]
    step.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in (layers[0].output[0], layers[1].input[0])
    )
    state, run_step = (
        {port["input"]: np.zeros(port["shape"], port["type"]) for port in plan["state"]},
        session(step),
    )
    for count in (1, 9, 2):
        outputs = run_step(state | {"x": noise(1, 4, count), plan["lengths"]["input"]: np.array([-1])})
        state = {port["input"]: outputs[port["output"]] for port in plan["state"]}
        assert [list(each.shape) for each in state.values()] == [port["shape"] for port in plan["state"]]
        assert outputs[layers[0].output[0]].shape[2] == outputs[layers[1].input[0]].shape[2] == count


def test_a_fixed_piece_makes_every_shape_static(tmp_path):
    body = """c = Conv<pads=[2,2], strides=[2]>(x, v)  t = Transpose<perm=[2,0,1]>(c)
        g = GRU<hidden_size=4>(t, rnn, rnn)  q = Squeeze(g, at1)  y = Transpose<perm=[1,2,0]>(q)"""
    source = graph(body, "float[1,4,T] x")
    result, _ = streamed(source, tmp_path, "stream:piece=6")
    assert_streams(source, result, {"x": noise(1, 4, 23)}, {"x": 2})
    inferred = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "streamed.onnx"), data_prop=True)
    assert [interface(inferred)[0]["x"], interface(inferred)[1]["y"]] == [[1, 4, 6], [1, 4, 3]]
    shapes = [value.type.tensor_type.shape for value in (*inferred.graph.value_info, *inferred.graph.output)]
    assert all(dim.HasField("dim_value") for shape in shapes for dim in shape.dim)
    with pytest.raises(gsurg.InputError, match=r"stride, which is 2 frames of 'x'.* such as 4"):
        gsurg.apply(source, "stream:piece=3")


def test_inputs_at_two_rates_may_come_at_their_own_pace(tmp_path):
    body = """u = Resize(x, , thrice)  c = Conv<pads=[2,2]>(u, v)  a = Add(c, fine)  s = Mul(a, speaker)
        y = Conv<pads=[1,1]>(s, w)"""
    source = graph(body, "float[B,4,T] x, float[B,4,S] fine, float[B,4,1] speaker", thrice=[1.0, 1.0, 3.0])
    feeds = {"x": noise(2, 4, 11), "fine": noise(2, 4, 33, seed=1), "speaker": noise(2, 4, 1, seed=2)}
    result, _ = streamed(source, tmp_path, inputs=feeds)
    assert_streams(source, result, feeds, {"x": 2, "fine": 2})
    with pytest.raises(gsurg.InputError, match="do not fit one another"):
        result(feeds | {"fine": noise(2, 4, 30)})


def test_a_reference_clip_is_encoded_once_and_the_rest_stays_live(tmp_path):
    body = """e = Conv(reference, v)  r = Relu(e)  m = ReduceMean(r, at2)  c = Conv<pads=[2,0]>(x, w)  y = Add(c, m)"""
    source = graph(body, "float[1,4,T] x, float[1,4,R] reference")
    result, _ = streamed(source, tmp_path)
    feeds = {"x": noise(1, 4, 9), "reference": noise(1, 4, 30, seed=1)}
    assert list(plan_of(tmp_path)["first"]["inputs"]) == ["reference"]
    assert [piece["y"].shape[2] for piece in pushed(result, feeds, {"x": 2}, [3])] == [3, 3, 3, 0]
    assert_streams(source, result, feeds, {"x": 2})


@pytest.mark.parametrize(("spared", "is_live"), [(0, True), (1, False)])
def test_a_recurrent_layer_stops_where_its_computed_lengths_say(spared, is_live, tmp_path):
    body = """n = Shape<start=2>(x)  m = Sub(n, spared)  l = Cast<to=6>(m)  t = Transpose<perm=[2,0,1]>(x)
        g = GRU<hidden_size=4>(t, rnn, rnn, , l)  q = Squeeze(g, at1)  y = Transpose<perm=[1,2,0]>(q)"""
    source = graph(body, "float[1,4,T] x", spared=[spared])
    assert_streams(source, streamed(source, tmp_path)[0], {"x": noise(1, 4, 20)}, {"x": 2})
    assert (plan_of(tmp_path)["first"] is None) == is_live


def test_a_mask_from_lengths_holds_for_padded_rows(tmp_path):
    body = f"""{LENGTH}  r = Range(nil, n, unit)  l = Unsqueeze(lengths, both_axes)  b = Less(r, l)  m = Cast<to=1>(b)
        a = Mul(x, m)  c = Conv<pads=[2,2]>(a, v)  y = Mul(c, m)"""
    source = graph(body, "float[B,4,T] x, int64[B] lengths", both_axes=[1, 2])
    feeds = {"x": noise(2, 4, 20), "lengths": np.array([20, 13])}
    assert_streams(source, streamed(source, tmp_path)[0], feeds, {"x": 2})


@pytest.mark.parametrize("spelling", ["stream", "stream:piece=4"])
def test_a_given_state_goes_in_and_the_last_state_comes_with_the_flush(spelling, tmp_path):
    body = """c = Conv<pads=[1,1]>(x, w)  t = Transpose<perm=[2,0,1]>(c)
        y, hn, cn = LSTM<hidden_size=4>(t, gates, gates, , , h0, c0)"""
    ports = (
        "float[B,4,T] x, float[1,B,4] h0, float[1,B,4] c0",
        "float[T,1,B,4] y, float[1,B,4] hn, float[1,B,4] cn",
    )
    source = graph(body, *ports, gates=noise(1, 16, 4) / 2)
    result, _ = streamed(source, tmp_path, spelling)
    for length in (1, 8, 11):
        feeds = {"x": noise(2, 4, length), "h0": noise(1, 2, 4, seed=1), "c0": noise(1, 2, 4, seed=2)}
        expected, pieces = run(source, **feeds), pushed(result, feeds, {"x": 2}, [2])
        assert_same(expected["y"], joined(pieces, "y", 0))
        assert [sorted(piece) for piece in pieces] == [["y"]] * (len(pieces) - 1) + [["cn", "hn", "y"]]
        for name in ("hn", "cn"):
            assert_same(expected[name], pieces[-1][name])


def test_noise_is_fresh_in_each_piece_unless_it_holds_for_the_clip(tmp_path):
    body = """c = Conv<pads=[1,1]>(x, w)  y = RandomNormalLike(c)  once = RandomNormal<shape=[4,1]>()
        z = Add(c, once)"""
    result, report = streamed(graph(body, outputs="float[B,4,T] y, float[B,4,T] z"), tmp_path)
    pieces = pushed(result, {"x": np.zeros((1, 4, 400), np.float32)}, {"x": 2}, [4])
    assert report["verified"]
    assert 0.9 < joined(pieces, "y").std() < 1.1 and len(np.unique(joined(pieces, "y"))) > 1590
    assert len(np.unique(joined(pieces, "z"))) == 4


def test_time_is_found_in_front_of_the_batch(tmp_path):
    source = graph("y = GRU<hidden_size=4>(x, rnn, rnn)", "float[s0,s1,4] x", "float[s0,1,s1,4] y")
    assert_streams(source, streamed(source, tmp_path)[0], {"x": noise(9, 2, 4)}, {"x": 0}, 0)


@pytest.mark.parametrize(("axis", "place"), [("H", 2), ("x[3]", 3), ("x[-2]", 2)])
def test_the_time_axis_can_be_named(axis, place, tmp_path):
    source = graph("y = Conv<pads=[1,1,1,1]>(x, plane)", "float[1,1,H,W] x", "float[1,1,H,W] y")
    result, _ = streamed(source, tmp_path, f"stream:axis={axis}")
    feeds = {"x": noise(1, 1, 9, 6)}
    assert_same(run(source, **feeds)["y"], joined(list(result.generate(feeds)), "y", place))
    assert plan_of(tmp_path)["time_axes"] == {"x": place}


def test_a_fixed_length_is_refused_with_the_pass_that_frees_it():
    source = graph("y = Conv<pads=[1,1]>(x, w)", "float[1,4,50] x", "float[1,4,50] y")
    with pytest.raises(gsurg.CheckError, match=r"--pass 'set-shape:x\[2\]=T'"):
        gsurg.apply(source, "stream")
    assert gsurg.apply(source, ["set-shape:x[2]=T", "stream"]).report["verified"]
    with pytest.raises(gsurg.InputError, match="axis=time is no axis"):
        gsurg.apply(source, "stream:axis=time")


def test_a_long_stream_keeps_its_place(tmp_path):
    source = graph("y = Conv<pads=[2,2]>(x, v)")
    streamed(source, tmp_path)
    plan, x, far = plan_of(tmp_path), noise(1, 4, 9), 3 * 10**9
    feeds = {port["input"]: np.zeros(port["shape"], port["type"]) for port in plan["state"]}
    feeds |= {"state_0": np.array([far]), "x": x, plan["lengths"]["input"]: np.array([far + 7])}
    assert_same(run(source, x=x[..., :7])["y"], run(tmp_path / "streamed.onnx", **feeds)["y"][..., 2:])
