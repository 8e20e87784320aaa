"""slice-mean, against diffusers' own `mode()`."""

import functools

import pytest
import torch
from torch import nn

import gsurg
from gsurg.testing import check_pass
from support import torch_heads
from support.onnx_tools import as_proto, model, noise, ops, run, snr
from support.torch_tools import Lambda, eager, program_of, stage

pytestmark = pytest.mark.slow


class Encoder(nn.Module):
    def __init__(self, ending, linear=False):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(
            nn.Conv1d(2, 6, 3), nn.Tanh(), nn.utils.parametrizations.weight_norm(nn.Conv1d(6, 8, 3))
        )
        self.last = nn.Linear(8, 8) if linear else nn.Conv1d(8, 8, 1)
        self.ending, self.linear = ending, linear
        self.eval()

    def moments(self, x):
        return (
            self.last(self.body(x).transpose(1, 2)).transpose(1, 2)
            if self.linear
            else self.last(self.body(x))
        )

    def forward(self, x):
        both = self.moments(x)
        mean, log_variance = both.chunk(2, 1)
        if self.ending == "sample":
            return 0.5 * (mean + (0.5 * log_variance.clamp(-30, 20)).exp() * torch.randn_like(mean))
        return {"both": (0.5 * mean, log_variance), "mean": 0.5 * both[:, :4], "raw": both}[self.ending]


encoder = functools.cache(Encoder)


def expected(module, x):
    mean = module.moments(torch.from_numpy(x))[:, :4].detach().numpy()
    return mean if module.ending == "raw" else 0.5 * mean


def spec(ending):
    return "slice-mean:channels=4" if ending == "raw" else "slice-mean"


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize(
    ("ending", "style"),
    [
        *(("sample", s) for s in ("raw", "optimized", "legacy")),
        *((e, "legacy") for e in ("both", "mean", "raw")),
    ],
)
def test_onnx(ending, style, linear):
    module, x = encoder(ending, linear), noise(3, 2, 31)
    source = torch_heads.shared_export(module, (2, 2, 20), style)
    result = check_pass(spec(ending), source).model
    [got] = run(result, x=x).values()
    assert snr(expected(module, x), got) > 110
    assert (
        not {"Slice", "Split", "RandomNormalLike", "Exp"} & set(ops(result))
        and ops(result).count("Conv") == 2
    )


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("ending", ["sample", "both", "mean", "raw"])
def test_torch(ending, linear):
    module, x = Encoder(ending, linear), noise(2, 2, 31)
    program = torch.export.export(
        module, (torch.randn(2, 2, 20),), dynamic_shapes=({2: torch.export.Dim.DYNAMIC},)
    )
    result = gsurg.apply(program, [spec(ending)]).model
    assert snr(expected(module, x), result.module()(torch.from_numpy(x)).detach().numpy()) > 110
    assert not any(word in str(result.graph) for word in ("aten.chunk", "aten.slice", "randn"))


@pytest.mark.parametrize("level", [[], ["to-onnx"]], ids=["aten", "onnx"])
@pytest.mark.parametrize("bias_shape", [(8, 1), (1, 1), (20,)])
def test_a_separate_bias_is_narrowed_at_both_levels(level, bias_shape):
    def forward(m, x):
        return (m.bias + m.conv(x)).chunk(2, 1)[0].reshape(2, 80)

    module, x = Lambda(forward, conv=nn.Conv1d(2, 8, 1), bias=torch.randn(bias_shape)), noise(2, 2, 20)
    result = gsurg.apply(program_of(module, torch.from_numpy(x)), [*level, "slice-mean"])
    got = run(result.model, inputs_0=x)["output"] if level else eager(result.model.module(), x)
    assert snr(eager(module, x), got) > 110 and not stage(result, "slice-mean")["declined"]


@pytest.mark.parametrize(
    "body",
    [
        "y = Conv(x, w)",
        "c = Conv(x, w)  a, b = Split<axis=1, num_outputs=2>(c)  s = Sigmoid(b)  y = Mul(a, s)",
        "c = Conv(x, w)  r = RandomNormalLike(c)  n = Mul(r, c)  y = Add(c, n)",
        "c = Conv(x, w)  a, y = Split<axis=1, num_outputs=2>(c)",
    ],
    ids=["no split", "a gate", "noise on everything", "the scale alone"],
)
def test_near_misses(body):
    with pytest.raises(gsurg.CheckError, match="channels=64"):
        gsurg.apply(
            model(f"g (float[1,2,T] x) => (float[] y) {{ {body} }}", w=noise(8, 2, 1)), ["slice-mean"]
        )


def autoencoder(kind):
    import diffusers

    torch.manual_seed(0)
    if kind == "oobleck":
        sizes = {"encoder_hidden_size": 16, "decoder_input_channels": 8, "decoder_channels": 8}
        vae = diffusers.AutoencoderOobleck(downsampling_ratios=[2, 4], channel_multiples=[1, 2], **sizes)
        return vae.eval(), "x=f32[B=1..4,2,T=64..4000]", noise(3, 2, 808)
    vae = diffusers.AutoencoderKL(block_out_channels=[8], norm_num_groups=2)
    return vae.eval(), "x=f32[B=1..4,3,16,16]", noise(3, 3, 16, 16)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["oobleck", "kl"])
def test_diffusers_from_sample_to_mode(kind, tmp_path):
    vae, inputs, x = autoencoder(kind)
    gsurg.export(vae, inputs, tmp_path / "raw.onnx", call="encode(x).latent_dist.sample()", opset=18)
    result = as_proto(gsurg.apply(tmp_path / "raw.onnx", ["slice-mean"]).model)
    [got] = run(result, x=x).values()
    assert abs(vae.encode(torch.from_numpy(x)).latent_dist.mode().detach().numpy() - got).max() < 1e-4
    assert ops(result)[-1] == "Conv"


@pytest.mark.parametrize("opset", [9, 18])
def test_a_model_that_ends_in_both_halves(opset):
    source = model("g (float[1,2,T] x) => (float[1,8,T] y) { y = Conv(x, w) }", opset, w=noise(8, 2, 1))
    result, x = gsurg.apply(source, "slice-mean:channels=4").model, noise(1, 2, 5)
    assert ops(result) == ["Conv"]
    assert snr(run(source, x=x)["y"][:, :4], run(result, x=x)["y"]) > 100
