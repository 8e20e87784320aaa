"""Rewrites that are wrong on an ordinary input are caught with no inputs given, by `apply` and by `diff`."""

import os
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

import gsurg
from gsurg.surgery.runtimes.onnxruntime import OnnxSession
from support.onnx_tools import model, noise, run, snr
from support.tampering import replaced_by, saved, scrambled

WRONG = Path(__file__).parents[2] / "wrong"
NAMES = sorted(path.name for path in WRONG.iterdir())


def pair(name):
    return [
        onnx.parser.parse_model((WRONG / name / f"{side}.onnxtxt").read_text())
        for side in ("before", "after")
    ]


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"state-drift", "empty-cache"}))
def test_the_witness_shows_the_fault(name):
    feeds = dict(np.load(WRONG / name / "witness.npz"))
    [expected], [found] = (run(each, **feeds).values() for each in pair(name))
    assert expected.shape != found.shape or not np.allclose(expected, found, rtol=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_apply_catches_it(name):
    before, after = pair(name)
    with pytest.raises(gsurg.CheckError, match=r"failed: (the output .* differs|the result does not run)"):
        gsurg.apply(before, [replaced_by(after)])


@pytest.mark.parametrize("renames", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_diff_catches_it(name, renames, cli, tmp_path):
    before, after = pair(name)
    outcome = cli("diff", *saved(tmp_path, a=before, b=scrambled(after) if renames else after), "--json")
    assert outcome.code == 1 and outcome.json["agree"] is False
    assert cli("diff", tmp_path / "a.onnx", tmp_path / "a.onnx").code == 0


def deep(clip):
    """A norm keeps every input at one level, so only values fed in behind it reach the clip."""
    return model(
        f"""g (float[1,T,8] x) => (float[1,T,8] y) {{
            n = LayerNormalization(x, gain)  h = MatMul(n, w)  e = Exp(h)  c = {clip}  y = MatMul(c, w) }}""",
        gain=np.ones(8),
        w=0.2 * noise(8, 8),
        top=100.0,
    )


def positions(table):
    return model(
        """g (float[1,T,4] x) => (float[1,T,4] y) {
            s = Shape(x)  n = Gather(s, one)  i = Range(zero, n, one)  p = Gather(table, i)  y = Add(x, p) }""",
        table=table,
        zero=0,
        one=1,
    )


def strided_twice(pads):
    text = f"""g (float[1,1,T] x) => (float[1,1,U] y) {{
        a = Conv<strides=[5]>(x, w)  b = Conv<strides=[4]>(a, w)  y = Conv<strides=[2], {pads}>(b, w) }}"""
    return model(text, w=noise(1, 1, 3))


def by_value(otherwise):
    return model(
        f"""g (float[1,T,8] x) => (float[1,T,8] y) {{
            t = Tanh(x)  h = MatMul(t, w)  m = ReduceMin<keepdims=0>(h)  c = Less(m, rare)
            y = If(c) <then_branch = a () => (float[1,T,8] p) {{ p = Abs(x) }},
                       else_branch = b () => (float[1,T,8] q) {{ q = {otherwise}(x) }}> }}""",
        w=np.eye(8),
        rare=0.9999,
    )


def two_scales(second):
    return model("g (float[1,2,T] x) => (float[1,2,T] y) { y = Mul(x, k) }", k=[[3000.0], [second]])


def counter(decay):
    return model(
        "g (float[1,8] x, float[1,8] h0) => (float[1,1] p, float[1,8] hn) "
        "{ d = Mul(h0, k)  hn = Add(d, x)  p = ReduceMax(hn) }",
        k=decay,
    )


def first_row_only(is_wrong):
    mean = "ReduceMean(x)" if is_wrong else "ReduceMean(x, last)"
    return model(f"g (float[B,T] x) => (float[B,T] y) {{ m = {mean}  y = Sub(x, m) }}", last=[-1])


def window(width):
    return model(
        """g (float[1,T,1] x) => (float[1,T,1] y) {
            s = Shape(x)  n = Gather(s, one)  i = Range(zero, n, one)  column = Unsqueeze(i, last)
            distance = Sub(column, i)  near = Less(distance, width)  m = Cast<to=1>(near)  y = MatMul(m, x) }""",
        zero=0,
        one=1,
        last=[-1],
        width=width,
    )


def capped(cap):
    text = """g (float[1,1,T] x) => (float[1,1,U] y) {
        c = Slice(x, zero, cap, last)  y = MaxPool<kernel_shape=[160], strides=[160]>(c) }"""
    return model(text, zero=[0], cap=[cap], last=[-1])


def resampled(rounding):
    return model(
        f"""g (float[1,T] x) => (float[1,U] y) {{
            s = Shape<start=1>(x)  f = Cast<to=1>(s)  up = Mul(f, p)  q = Div(up, r)  {rounding}
            n = Cast<to=7>(whole)  y = Slice(x, zero, n, last) }}""",
        p=160.0,
        r=441.0,
        one=1.0,
        zero=[0],
        last=[-1],
    )


def masked(penalty):
    return model(
        """g (float[1,T,4] x, float[1,T] mask) => (float[1,T,T] y) {
            keys = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, keys)
            hidden = Sub(one, mask)  bias = Mul(hidden, penalty)  s = Add(scores, bias)  y = Softmax(s) }""",
        one=1.0,
        penalty=penalty,
    )


def speakers(table):
    text = "g (float[1,T,4] x, int64[1] sid) => (float[1,T,4] y) { v = Gather(table, sid)  y = Add(x, v) }"
    return model(text, table=table)


def offset(wrap):
    text = f"""g (float[1,4] x, int64[1] start) => (float[1,4] y) {{
        at = {wrap}  f = Cast<to=1>(at)  p = Sin(f)  y = Add(x, p) }}"""
    return model(text, period=4096)


def hangover(frames):
    return model(
        """g (float[1,160] x, int64[1,1] silent) => (bool[1,1] speech) {
            e = ReduceL2(x)  loud = Greater(e, gate)  more = Add(silent, one)  count = Where(loud, zero, more)
            speech = Less(count, frames) }""",
        gate=0.1,
        zero=0,
        one=1,
        frames=frames,
    )


TABLE = noise(512, 4)
OTHERS = {
    "a sliding window": (window(600), window(10**9), r"T=6\d\d"),
    "a bound before a stride": (capped(48000), capped(2**62), "T=54"),
    "a length that is rounded in floats": (
        resampled("whole = Ceil(q)"),
        resampled("down = Floor(q)  whole = Add(down, one)"),
        "shape",
    ),
    "a mask that leaks under loud input": (masked(-1e4), masked(-30.0), "padded .*, at level 8"),
    "a row in the middle of a table": (
        speakers(TABLE),
        speakers(TABLE * (np.arange(512) != 211)[:, None]),
        "sid at 211",
    ),
    "an offset that wraps": (offset("Identity(start)"), offset("Mod(start, period)"), "start at 409"),
    "a counter of quiet frames": (hangover(30), hangover(25), r"silent at 2\d, at level 0.001"),
    "a clip behind a norm": (deep("Min(e, top)"), deep("Identity(e)"), "in the results of 1 inner layer"),
    "late rows of a position table": (
        positions(TABLE),
        positions(TABLE * (np.arange(512) < 500)[:, None]),
        "T=512",
    ),
    "a stride behind other strides": (
        strided_twice('auto_pad="SAME_UPPER"'),
        strided_twice("pads=[1,1]"),
        "T=",
    ),
    "a branch that no input takes": (by_value("Neg"), by_value("Relu"), "else branch|level|offset"),
    "a quiet channel beside a loud one": (two_scales(0.01), two_scales(0.011), "channel 1 of axis 1"),
    "a state that drifts": (counter(0.99999), counter(1.0), "steps with its state fed back"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_faults_of_the_same_kinds(name, cli, tmp_path):
    before, after, cause = OTHERS[name]
    with pytest.raises(gsurg.CheckError, match=cause):
        gsurg.apply(before, [replaced_by(after)])
    assert cli("diff", *saved(tmp_path, a=before, b=after)).code == 1


@pytest.mark.parametrize(
    "clip", [noise(1, 4000), np.zeros((1, 4000), np.float32), np.full((1, 4000), np.nan, np.float32)]
)
def test_one_given_clip_hides_no_fault(clip):
    with pytest.raises(gsurg.CheckError, match=r"B=[23]"):
        gsurg.apply(first_row_only(False), [replaced_by(first_row_only(True))], inputs={"x": clip})


def test_a_model_that_runs_on_real_inputs_alone_gets_them_resized():
    """The lookup fails unless the first sample of each row is 7, which no made-up input has."""

    def build(first):
        return model(
            f"""g (float[B,T] x) => (float[B,T] y) {{
                head = Slice(x, zero, one, one)  d = Sub(head, seven)  a = Abs(d)  c = Ceil(a)  m = ReduceMin(c)
                i = Cast<to=7>(m)  k = Gather(table, i)  r = {first}  y = Mul(r, k) }}""",
            zero=[0],
            one=[1],
            seven=7.0,
            table=[2.0],
        )

    before, after = build("Identity(x)"), build("Slice(x, zero, one, zero)")
    clip = np.float32([[7, 1, 2, 3]])
    assert snr(*(run(each, x=clip)["y"] for each in (before, after))) == np.inf
    with pytest.raises(gsurg.CheckError, match="resized, B=2"):
        gsurg.apply(before, [replaced_by(after)], inputs={"x": clip})


def test_a_fault_on_a_further_sample_can_be_reproduced(cli):
    before, after = pair("long-frames")
    saved(Path(), before=before, after=after)
    Path("wrong.py").write_text(
        "import onnx\ndef wrong(model: onnx.ModelProto):\n    return onnx.load('after.onnx')\n"
    )
    error = cli("apply", "before.onnx", "--pass", "wrong.py:wrong", "--json").json["error"]
    assert np.load("before.out.run/failure.npz")["x"].shape == (1, 8, 101)
    assert cli(*shlex.split(error["reproduce"])[1:]).code == 1


def test_a_result_that_crashes_on_empty_input_is_caught(monkeypatch):
    """Here Abs stands for a kernel that takes the process down on an empty tensor."""
    real = OnnxSession.__call__

    def call(session, feeds):
        if "Abs" in session._file.operators and not feeds["x"].size:
            os.abort()
        return real(session, feeds)

    monkeypatch.setattr(OnnxSession, "__call__", call)
    safe, unsafe = (
        model(f"g (float[1,2,T] x) => (float[1,2,T] y) {{ n = Neg(x)  y = {op} }}")
        for op in ("Max(x, n)", "Abs(n)")
    )
    with pytest.raises(gsurg.CheckError, match="T=0: it crashes"):
        gsurg.apply(safe, [replaced_by(unsafe)])
    assert gsurg.apply(unsafe, [replaced_by(safe)]).report["verified"]


@pytest.mark.parametrize("size", [1, 1000])
def test_another_default_of_an_input_is_a_change(size):
    def clipping(top):
        text = f"g (float[N,{size}] x, float[{size}] top) => (float[N,{size}] y) {{ y = Min(x, top) }}"
        return model(text, top=np.full(size, top))

    with pytest.raises(gsurg.CheckError, match="differs"):
        gsurg.apply(clipping(100.0), [replaced_by(clipping(20.0))])


def test_swapped_inputs_of_a_loop_body_are_a_change():
    def looping(order):
        body = f"""b (int64 i, bool k, {order}) => (bool k2, float[N] p2, float[N] q2) {{
            k2 = Identity(k)  p2 = Neg(p)  q2 = Neg(q) }}"""
        text = f'g (float[N] x) => (float[N] y) {{ c = Min(x, top)  y, z = Loop(one, "", x, c) <body = {body}> }}'
        return model(text, top=20.0, one=1)

    with pytest.raises(gsurg.CheckError, match="differs"):
        gsurg.apply(looping("float[N] p, float[N] q"), [replaced_by(looping("float[N] q, float[N] p"))])
