"""A mutation study: each built-in pass's result is damaged in many ways, and the check must notice with no inputs.

onnxruntime alone decides whether a damage is a fault, on a spread of ordinary inputs that gsurg never sees.
`GSURG_TEST_SEEDS` sets how often each kind of damage is tried on each pass.
"""

import itertools
import json
import os
from dataclasses import dataclass
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import gsurg
from gsurg.catalog import builtin
from gsurg.host.live import Live
from gsurg.host.steps import run_step
from gsurg.surgery.run.protocol import Call
from support import onnx_tools
from support.mutations import DAMAGES, damaged
from support.onnx_tools import VOC, as_proto, model, noise, snr
from support.streaming import joined

pytestmark = pytest.mark.slow
SEEDS = int(os.environ.get("GSURG_TEST_SEEDS", 1))


def encoder():
    return model(
        """g (float[B,8,T] x) => (float[B,U,32] y) {
            scaled = Mul(w1, two)  p = Conv<auto_pad="SAME_UPPER", strides=[2]>(x, scaled)
            shifted = Add(p, b1)  r = Relu(shifted)  t = Transpose<perm=[0,2,1]>(r)  same = Identity(t)
            m = ReduceMean(same, last)  d = Sub(same, m)  q = Pow(d, two)  v = ReduceMean(q, last)
            e = Add(v, eps)  s = Sqrt(e)  n = Div(d, s)  g1 = Mul(n, gain)  normed = Add(g1, b2)
            h = MatMul(normed, w2)  a = Tanh(h)  o = MatMul(a, w3)  y = Add(o, t) }""",
        w1=0.2 * noise(32, 8, 4),
        b1=np.zeros((32, 1), np.float32),
        gain=1 + 0.1 * noise(32, seed=2),
        b2=0.1 * noise(32, seed=3),
        w2=0.1 * noise(32, 64, seed=4),
        w3=0.1 * noise(64, 32, seed=5),
        two=2.0,
        eps=1e-7,
        last=[-1],
    )


def front_end():
    return model(
        """g (float[B,T] x) => (float[B,3,U] y) {
            m = ReduceMean(x, one)  d = Sub(x, m)  dd = Mul(d, d)  v = ReduceMean(dd, one)  e = Add(v, eps)
            s = Sqrt(e)  n = Div(d, s)  u = Unsqueeze(n, two)  z = STFT(u, hop, window)  zz = Mul(z, z)
            power = ReduceSum<keepdims=0>(zz, three)  mel = MatMul(power, bank)  c = Max(mel, floor)  l = Log(c)
            t = Transpose<perm=[0,2,1]>(l)  y = Conv<pads=[1,1]>(t, w) }""",
        window=np.hanning(33)[:-1],
        bank=np.abs(noise(17, 6)),
        w=noise(3, 6, 3),
        hop=8,
        eps=1e-7,
        floor=1e-5,
        one=[1],
        two=[2],
        three=[3],
    )


def spectrogram():
    return as_proto(gsurg.apply(front_end(), "extract:inputs=n,outputs=y", verify=False).model)


def moments():
    return model(
        """g (float[B,8,T] x) => (float[B,4,T] y) {
            h = Conv<pads=[1,1]>(x, w1)  a = Tanh(h)  both = Conv<pads=[1,1]>(a, w2, b)
            mean, spread = Split<axis=1, num_outputs=2>(both)  deviation = Exp(spread)
            r = RandomNormalLike(mean)  n = Mul(deviation, r)  y = Add(mean, n) }""",
        w1=0.2 * noise(8, 8, 3),
        w2=0.1 * noise(8, 8, 3, seed=1),
        b=noise(8, seed=2),
    )


def tagger():
    text = "g (float[B,8,T] x) => (float[B,3,T] y) { h = Conv<pads=[1,1]>(x, w)  y = Mul(h, k) }"
    return model(text, w=noise(3, 8, 3), k=0.5)


def two_convolutions():
    return model(
        """g (float[B,8,T] x) => (float[B,8,U] y) {
            h = Conv<pads=[2,2]>(x, w)  a = Tanh(h)  s = Add(a, x)  y = ConvTranspose<strides=[2]>(s, v, b) }""",
        w=0.2 * noise(8, 8, 5),
        v=0.2 * noise(8, 8, 4, seed=1),
        b=noise(8, seed=2),
    )


def encoder_with_a_setting():
    source = encoder()
    source.graph.initializer.remove(next(each for each in source.graph.initializer if each.name == "eps"))
    source.graph.input.append(onnx.helper.make_tensor_value_info("eps", onnx.TensorProto.FLOAT, []))
    return source


def first_of_two():
    onnx.save(encoder(), "second.onnx")
    text = "g (float[B,8,T] mel) => (float[B,8,T] x) { h = Conv<pads=[1,1]>(mel, w)  x = Mul(h, k) }"
    return model(text, w=0.2 * noise(8, 8, 3), k=0.5)


def halved():
    return as_proto(gsurg.apply(encoder(), "fp16", verify=False).model)


def packed_complex():
    return model(
        """g (float[B,8,T] x) => (float[B,8,T] y) {
            h = Conv<pads=[1,1]>(x, w)  c = Cos(h)  s = Sin(h)  uc = Unsqueeze(c, last)  us = Unsqueeze(s, last)
            z = Concat<axis=-1>(uc, us)  re = Slice(z, zero, one, last)  im = Slice(z, one, two, last)
            p = Mul(re, im)  k = Mul(p, half)  y = Squeeze(k, last) }""",
        w=0.2 * noise(8, 8, 3),
        last=[-1],
        zero=[0],
        one=[1],
        two=[2],
        half=0.5,
    )


def causal_upsampler():
    return model(
        """g (float[B,8,T] x) => (float[B,8,U] y) {
            h = ConvTranspose<strides=[2], pads=[0,2]>(x, w, b)  y = Slice(h, last, front, one, last) }""",
        w=0.2 * noise(8, 8, 4),
        b=noise(8, seed=2),
        last=[-1],
        front=[-100],
        one=[1],
    )


def guarded():
    return model(
        """g (float[B,8,T] x) => (float[B,8,T] y) {
            h = Conv<pads=[1,1]>(x, w)  g = Max(h, low)  m = Mul(g, k)  y = Add(m, x) }""",
        w=0.2 * noise(8, 8, 3),
        low=-1e30,
        k=0.5,
    )


def vocoder():
    return as_proto(VOC)


@dataclass
class Subject:
    build: object
    options: str = ""
    wrong_below: float = 60
    """The SNR under which a damage counts as a fault. For a lossy pass, that lies under its budget."""
    size: float = 0.02


SUBJECTS = {
    "optimize": Subject(encoder),
    "fold": Subject(encoder),
    "simplify": Subject(encoder),
    "fuse": Subject(encoder),
    "same-padding": Subject(encoder),
    "fit-webgpu": Subject(causal_upsampler),
    "set-opset": Subject(encoder, ":15"),
    "rename": Subject(encoder, ":x=mel,y=hidden"),
    "extract": Subject(encoder, ":outputs=a"),
    "bypass": Subject(guarded, ":Max,min_snr=65", wrong_below=50),
    "set-shape": Subject(encoder, ":B=2"),
    "set-input": Subject(encoder_with_a_setting, ":eps=1e-7"),
    "join": Subject(first_of_two, ":second.onnx"),
    "slice-mean": Subject(moments),
    "split-complex": Subject(packed_complex),
    "strip-norm": Subject(front_end),
    "lower-stft": Subject(front_end),
    "strip-stft": Subject(spectrogram, wrong_below=25, size=0.2),
    "add-mel": Subject(tagger, ":sample_rate=16000,n_fft=64,hop_length=16,log=none"),
    "strip-istft": Subject(vocoder),
    "lower-istft": Subject(vocoder),
    "stream": Subject(two_convolutions),
    "fp16": Subject(encoder, ":min_snr=45", wrong_below=30, size=0.2),
    "fp32": Subject(halved, wrong_below=30, size=0.2),
    "int4": Subject(encoder, ":bits=8,min_snr=30", wrong_below=15, size=0.5),
    "int8": Subject(encoder, ":min_snr=30", wrong_below=15, size=0.5),
}
ON_TORCH = ("to-onnx", "to-edge", "fit-xnnpack", "to-pte")


def apply_damaged(source, spelling, *, after=None, before=None):
    """Runs the built-in pass, with its result passed through `after`, or its input through `before`."""
    real = Call.implementation

    def implementation(call, level):
        def run(given, context, **options):
            result = real(call, level)(before(given) if before else given, context, **options)
            return after(given if result is None else result) if after else result

        return run if call.name == spelling.partition(":")[0] else real(call, level)

    with mock.patch.object(Call, "implementation", implementation):
        return gsurg.apply(source, spelling)


def ordinary_inputs(ports, is_lossy):
    """Several lengths and batches, at usual, quiet and loud levels. A loss is judged at the usual level alone."""
    [port] = [each for each in ports if each.type.tensor_type.shape.dim]
    dims = [dim.dim_value or None for dim in port.type.tensor_type.shape.dim]
    unit = 8 if len(dims) == 2 else 1
    for seed, (batch, length, level) in enumerate(
        [
            (1, 20, 1),
            (2, 21, 1),
            (3, 22, 0.3),
            (1, 23, 1),
            (1, 44, 1),
            (1, 403, 1),
            (2, 26, 0.002),
            (1, 25, 30),
        ]
    ):
        shape = [
            dim or (batch if axis == 0 else length * unit + seed % unit) for axis, dim in enumerate(dims)
        ]
        yield {port.name: (1 if is_lossy else level) * noise(*shape, seed=100 + seed)}


def whole_clip(proto):
    """Return a function that runs the model, in pieces if it streams."""
    run, record = onnx_tools.session(proto), {each.key: each.value for each in proto.metadata_props}
    if "gsurg.stream" not in record:
        return run
    host = {"before": [], "after": [], "stream": json.loads(record["gsurg.stream"])["plan"]}
    return lambda feeds: {"y": joined(Live(host, lambda _, each: run(each), run_step).generate(feeds), "y")}


def is_fault(good, bad, steps, samples, wrong_below):
    def outputs(run, feeds):
        with np.errstate(all="ignore"):
            return steps.after(run(steps.before(feeds)))

    run_good = whole_clip(good)
    try:
        run_bad = whole_clip(bad)
    except Exception:
        return False  # a file that does not load is too easy to count
    for feeds in samples:
        expected = outputs(run_good, feeds)
        try:
            found = outputs(run_bad, feeds)
        except Exception:
            return True
        for name, value in expected.items():
            if value.shape != found[name].shape or not snr(value, found[name]) >= wrong_below:
                return True
    return False


def caught_and_missed(source, spelling, subject, ports=None):
    good = gsurg.apply(source, spelling)
    assert good.report["verified"]
    result = as_proto(good.model)
    is_stepped = (good.report["host_steps"] and ports is None) or spelling == "stream"
    samples = list(
        ordinary_inputs(source.graph.input if is_stepped else result.graph.input, subject.wrong_below < 60)
    )
    caught, missed = [], []
    for kind, seed in itertools.product(DAMAGES, range(SEEDS)):
        bad = damaged(result, kind, seed, subject.size)
        if bad is None or not is_fault(result, bad, good.steps, samples, subject.wrong_below):
            continue
        try:
            apply_damaged(source, spelling, after=lambda _, bad=bad: ir.from_proto(bad))
            missed.append(f"{kind} (seed {seed})")
        except gsurg.CheckError as error:
            assert "it crashed" not in str(error)
            caught.append(kind)
    return caught, missed


def test_every_pass_is_in_the_study():
    assert {each.name for each in builtin.PASSES} == {*SUBJECTS, *ON_TORCH}


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_damaged_result_is_caught(name, record_property, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subject = SUBJECTS[name]
    caught, missed = caught_and_missed(subject.build(), name + subject.options, subject)
    record_property("caught", (len(caught), missed))
    assert len(caught) >= 3 and len(missed) <= 0.05 * (len(caught) + len(missed)), missed


def torch_program():
    import torch

    from support.torch_tools import Lambda, program_of
    from support.torch_tools import noise as torch_noise

    torch.manual_seed(0)
    module = Lambda(
        lambda self, x: (
            self.conv(x / (x.square().mean(-1, keepdim=True) + 1e-9).sqrt())
            .exp()
            .clamp(max=50)
            .chunk(2, 1)[0][..., :900]
        ),
        conv=torch.nn.Conv1d(8, 8, 3, stride=2, padding=1),
    )
    return program_of(module, torch_noise(1, 8, 20), axis=-1, low=4, high=2000)


def test_a_damaged_conversion_to_onnx_is_caught(record_property):
    program = torch_program()
    caught, missed = caught_and_missed(program, "to-onnx", Subject(None), ports=())
    record_property("caught", (len(caught), missed))
    assert len(caught) >= 3 and not missed


@pytest.mark.parametrize("name", ON_TORCH[1:])
@pytest.mark.parametrize("damage", ["a larger epsilon", "a gain", "another operator"])
def test_a_damaged_torch_program_is_caught(name, damage):
    """A `.pte` cannot be edited, so `to-pte` gets its damage just before it lowers."""
    import torch
    from executorch.exir.dialects._ops import ops

    def spoil(program):
        for store in (program.state_dict, program.constants):
            for key, tensor in list(store.items()):
                is_chosen = {
                    "a larger epsilon": tensor.numel() == 1 and 0 < tensor < 1e-6,
                    "a gain": tensor.ndim == 3,
                }
                if is_chosen.get(damage):
                    changed = tensor.detach() * (1.02 if tensor.ndim == 3 else 1000)
                    store[key] = (
                        torch.nn.Parameter(changed) if isinstance(tensor, torch.nn.Parameter) else changed
                    )
        if damage == "another operator":
            [node] = program.graph.find_nodes(op="call_function", target=ops.edge.aten.exp.default)
            node.target = ops.edge.aten.sigmoid.default
            program.graph_module.recompile()
        return program

    with pytest.raises(gsurg.CheckError, match=f"{name} failed: the output .* differs"):
        apply_damaged(torch_program(), name, **{"before" if name == "to-pte" else "after": spoil})
