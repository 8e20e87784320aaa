"""`gsurg export`, on small modules and on library architectures."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import gsurg
from support import hub, onnx_tools
from support.complex_heads import WIDTH, FoldHead
from support.torch_tools import Lambda, noise, runner, snr, stage

pytestmark = pytest.mark.slow

MODELS = """
import dataclasses
import torch
from torch import nn

@dataclasses.dataclass
class Encoded:
    latent: torch.Tensor
    extras: dict
    nothing: None = None

class Codec(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = nn.Sequential(nn.utils.weight_norm(nn.Conv1d(2, 4, 3)), nn.Dropout(0.5))
        self.decoder = nn.Conv1d(4, 2, 3)

    def encode(self, x, gain=1.0):
        return Encoded(self.encoder(x) * gain, {"peak": x.amax(-1)})

    def forward(self, x):
        return self.decoder(self.encode(x).latent)

class Gate(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

class Turn(nn.Module):
    def forward(self, x):
        return torch.fft.irfft(x * 1j) + torch.randn(1)

def doubled(model, x):
    return model.encode(x).latent * 2
"""
AUDIO = "x=f32[B,2,T=8..100]"


@pytest.fixture
def codec(cli):
    """The module in `models.py`, in the folder where `cli` runs."""
    Path("models.py").write_text(MODELS)
    exec(MODELS, namespace := {"__name__": __name__})
    return namespace["Codec"]().eval()


def test_a_method_with_dataclass_outputs(cli, codec):
    report = cli(
        "export", "models.py:Codec", "--call", "encode", "--input", AUDIO, "-o", "m.pt2", "--json"
    ).json
    assert report["stages"][0]["notes"] == ["captured by non-strict torch.export", "dropped 2 unused weights"]
    meta = json.loads(Path("m.pt2.meta.json").read_text())
    assert [(port["name"], port["shape"]) for port in meta["outputs"]] == [
        ("latent", ["B", 4, "T - 2"]),
        ("extras_peak", ["B", 2]),
    ]
    x = noise(3, 2, 31)
    assert snr(codec.encode(x).latent, runner(Path("m.pt2"))(x)[0]) > 120


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        (["--call", "encode(audio, gain=3.0).latent", "--opset", "18"], 3),
        (["--call", "models.py:doubled", "--exporter", "legacy", "--opset", "13"], 2),
        (["--module", "encoder", "--opset", "16"], 1),
    ],
)
def test_to_onnx_at_the_exact_opset(options, factor, cli, codec):
    outcome = cli(
        "export", "models.py:Codec", "--input", AUDIO, "--output-name", "z", "-o", "m.onnx", *options
    )
    assert outcome.code == 0, outcome.err
    model = onnx.load("m.onnx")
    assert {each.domain: each.version for each in model.opset_import}[""] == int(options[-1])
    assert str(Path.cwd()).encode() not in Path("m.onnx").read_bytes()
    x = noise(1, 2, 50)
    assert snr(codec.encode(x).latent * factor, onnx_tools.run(model, x=x.numpy())["z"]) > 120


def test_samples_give_the_shapes_and_serve_later_runs(cli, codec):
    Path("clips").mkdir()
    for length in (20, 33):
        np.savez(f"clips/{length}.npz", x=noise(1, 2, length).numpy())
    assert cli("export", "models.py:Codec", "--inputs", "clips", "-o", "m.pt2").code == 0
    assert cli("info", "m.pt2", "--json").json["inputs"][0]["shape"] == [1, 2, "T"]
    report = cli("apply", "m.pt2", "--json").json
    assert (report["against_eager"], report["made_up"], len(report["samples"])) == (True, False, 2)

    Path("m.out.pt2").replace("m.pt2")
    Path("m.pt2").write_bytes(Path("m.pt2").read_bytes() + b" ")
    report = cli("apply", "m.pt2", "--json").json
    assert not report["against_eager"]
    assert "stale" in report["stages"][0]["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["models.py:Codec", "--module", "encodr", "--input", AUDIO], 2, ["Did you mean 'encoder'"]),
        (["models.py:Codex", "--input", AUDIO], 2, ["Did you mean 'Codec'"]),
        (["models.py:Codec", "--input", "x=f32[1,2,9..3]"], 2, ["is no size"]),
        (["models.py:Codec", "--input", "x=float[1,2,9]"], 2, ["no type 'float'"]),
        (["models.py:Codec"], 2, ["--input 'x="]),
        (["models.py:Codec", "--input", "x=f32[1,5,9]"], 2, ["2 channels", "models.py:"]),
        (["models.py:Codec", "--input", AUDIO, "--call", "encod(x)"], 2, ["Did you mean 'encode'"]),
        (["models.py:Codec", "--input", AUDIO, "--output-name", "a,b"], 2, ["gives 2 names"]),
        (["models.py:Codec", "--kv-cache"], 2, ["needs a transformers model"]),
        (["models.py:Gate", "--input", "x=f32[4]"], 1, ["models.py:27: return x if", "branches on a tensor"]),
    ],
)
def test_failures_name_the_cause_and_the_next_step(arguments, code, words, cli, codec):
    outcome = cli("export", *arguments, "-o", "m.onnx")
    assert outcome.code == code
    assert all(word in outcome.err for word in words), outcome.err
    assert len(outcome.err.splitlines()) < 8
    assert not Path("m.onnx").exists()


def test_info_marks_ffts_complex_numbers_and_noise(cli, codec):
    [turn] = cli("info", "models.py:Turn", "--json").json["module_tree"]
    assert turn["uses"] == dict.fromkeys(("fft", "complex", "random"), "models.py:31")
    assert "encoder.0  Conv1d" in cli("info", "models.py:Codec").out
    cli("export", "models.py:Turn", "--input", "x=f32[4]", "-o", "m.pt2")
    assert cli("info", "m.pt2", "--json").json["module_tree"][0]["uses"] == turn["uses"]


def test_an_assertion_is_assumed_and_the_module_is_untouched():
    module = FoldHead().train()
    result = gsurg.export(module, f"x=f32[1,{WIDTH},T=8..50]")
    assert [each["code"].split()[0] for each in result.report["assumptions"]] == ["assert"]
    assert module.training


def test_tokens_with_their_lengths():
    def masked(m, ids, lengths):
        return m.table(ids) * (torch.arange(ids.shape[1]) < lengths[:, None])[..., None]

    module = Lambda(masked, table=torch.nn.Embedding(6, 3))
    program = gsurg.export(module, ["ids=i64[B,T]", "lengths=i64[B]"]).model
    inputs = torch.tensor([[5, 0, 2]] * 4), torch.tensor([3, 1, 2, 3])
    assert torch.equal(module(*inputs), program.module()(*inputs))


def test_a_branch_that_tracing_froze_is_caught():
    with pytest.raises(gsurg.CheckError, match="not the module"):
        gsurg.export(Lambda(lambda _, x: x * 2 if x.shape[0] % 2 else x * 3), "x=f32[T]")


def test_a_diffusers_autoencoder_from_a_bfloat16_folder(tmp_path):
    from diffusers import AutoencoderOobleck

    sizes = {"encoder_hidden_size": 4, "decoder_channels": 4, "decoder_input_channels": 2}
    AutoencoderOobleck(downsampling_ratios=[4], channel_multiples=[1], **sizes).bfloat16().save_pretrained(
        tmp_path / "vae"
    )
    options = {"model": f"hf:{tmp_path / 'vae'}", "specs": "audio=f32[B,2,samples]", "dtype": "float32"}
    with pytest.raises(gsurg.InputError, match="latent_dist is a Oobleck"):
        gsurg.export(**options, call="encode")
    sampling = gsurg.export(**options, call="encode(x).latent_dist.sample()")
    assert stage(sampling, "input")["numerics"]["original"]["snr"] > 100

    program = gsurg.export(**options, call="encode(x).latent_dist.mode()").model
    truth = AutoencoderOobleck.from_pretrained(tmp_path / "vae").float().encode(x := noise(3, 2, 100))
    assert snr(truth.latent_dist.mode(), program.module()(x)) > 100


def test_remote_code_needs_its_flag(cli):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    Path("own").mkdir()
    Path("own/config.json").write_text(json.dumps(config))
    outcome = cli("export", "hf:own", "--input", AUDIO, "-o", "m.pt2")
    assert outcome.code == 2
    assert "--trust-remote-code" in outcome.err


def greedy(path, model, prompt, count):
    """As a host would: it embeds the tokens, applies the head, and feeds the cache back."""
    run = onnx_tools.session(path, optimize=True)
    shapes = {
        port["name"]: port["shape"]
        for port in json.loads(path.with_suffix(".meta.json").read_text())["inputs"]
    }
    cache = {
        name: np.zeros((1, s[1], 0, s[3]), np.float32)
        for name, s in shapes.items()
        if name.startswith("past")
    }
    tokens, past = list(prompt), 0
    while len(tokens) < len(prompt) + count:
        new = len(tokens) - past
        mask = np.where(np.tri(new, past + new, past), 0, np.finfo(np.float32).min / 2).astype(np.float32)
        embeds = model.get_input_embeddings()(torch.tensor([tokens[past:]])).detach().numpy()
        feeds = {
            "inputs_embeds": embeds,
            "attention_mask": mask[None, None],
            "position_ids": np.arange(past, past + new)[None],
        }
        outputs = run(feeds | cache)
        cache, past = {name: outputs[name.replace("past", "out")] for name in cache}, len(tokens)
        tokens.append(int(model.lm_head(torch.from_numpy(outputs["hidden"][0, -1])).argmax()))
    return tokens


def expected_tokens(model, prompt, count):
    ids = torch.tensor([prompt])
    options = {"do_sample": False, "max_new_tokens": count, "eos_token_id": None, "pad_token_id": 0}
    return model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0].tolist()


def test_a_kv_cache_serves_prefill_and_decode(tmp_path):
    from transformers import Qwen2Config, Qwen2ForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = Qwen2ForCausalLM(
        Qwen2Config(vocab_size=99, num_hidden_layers=2, initializer_range=0.3, **sizes)
    ).eval()
    result = gsurg.export(model, output=tmp_path / "lm.onnx", kv_cache=True)
    assert any("P=0" in label for label in result.report["samples"])
    assert [value.name for value in result.model.graph.outputs] == [
        "hidden",
        "out_k_0",
        "out_k_1",
        "out_v_0",
        "out_v_1",
    ]
    assert greedy(tmp_path / "lm.onnx", model, [5, 17, 3], 32) == expected_tokens(model, [5, 17, 3], 32)


@pytest.mark.hub
def test_wav2vec2_runs_at_its_largest_length(tmp_path):
    from transformers import Wav2Vec2Model

    name = "facebook/wav2vec2-base-960h"
    hub.download(name, "config.json")
    gsurg.export(
        f"hf:{name}",
        "audio=f32[1,T=400..32000]",
        tmp_path / "raw.pt2",
        verify=False,
        module="wav2vec2.feature_extractor",
    )
    gsurg.apply(tmp_path / "raw.pt2", [], tmp_path / "front.pte", verify=False)
    x = noise(1, 32000)
    assert (
        snr(Wav2Vec2Model.from_pretrained(name).feature_extractor(x), runner(tmp_path / "front.pte")(x)[0])
        > 90
    )


def test_a_size_from_the_samples_is_not_taken_for_a_declared_one():
    class Three(torch.nn.Module):
        def forward(self, text, audio, mask):
            return (text * mask).sum(1) + audio.sum(1)

    samples = [
        {"text": noise(1, t).numpy(), "audio": noise(1, a).numpy(), "mask": noise(1, t).numpy()}
        for t, a in ((3, 7), (5, 4))
    ]
    result = gsurg.export(Three(), "text=f32[1,T]", inputs=samples, opset=20)
    assert [str(value.shape) for value in result.model.graph.inputs] == ["[1,T]", "[1,T2]", "[1,T]"]


@pytest.mark.parametrize("name", ["x", "other"])
def test_a_positional_only_input_beside_a_named_one(name):
    class Masked(torch.nn.Module):
        def forward(self, x, /, gain=1, mask=None):
            return gain * x - mask

    x, mask = noise(1, 4), noise(1, 4, seed=1)
    program = gsurg.export(Masked(), [f"{name}=f32[1,4]", "mask=f32[1,4]"]).model
    assert torch.equal(program.module()(x, mask), x - mask)


@pytest.mark.parametrize(
    "members",
    [
        lambda: {"norm": torch.nn.LazyBatchNorm1d()},
        lambda: {"norm": torch.nn.Identity(), "spare": torch.eye(4).to_sparse()},
    ],
    ids=["lazy", "sparse"],
)
def test_buffers_that_hold_no_plain_tensor(members):
    module, x = Lambda(lambda m, x: m.norm(x).tanh(), **members()), noise(2, 4)
    assert snr(gsurg.export(module, "x=f32[2,4]").model.module()(x), module(x)) > 120


def test_example_tensors_in_the_place_of_specs():
    with pytest.raises(gsurg.InputError, match=r"not a Tensor\. Pass examples as inputs="):
        gsurg.export(torch.nn.ReLU(), (torch.zeros(4),))
