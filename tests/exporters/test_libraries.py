"""Library architectures that need more of the exporter than a plain trace."""

import numpy as np
import pytest
import torch

import gsurg
from support import onnx_tools, torch_tools

pytestmark = pytest.mark.slow


@pytest.mark.long
@pytest.mark.parametrize("family", ["whisper", "t5"])
def test_an_encoder_decoders_cache_takes_the_encoders_states_once(tmp_path, family):
    import transformers

    torch.manual_seed(0)
    if family == "whisper":
        sizes = {
            f"{side}_{key}": n
            for side in ("encoder", "decoder")
            for key, n in (("layers", 2), ("attention_heads", 2))
        }
        model = transformers.WhisperModel(transformers.WhisperConfig(d_model=16, init_std=0.3, **sizes))
    else:
        model = transformers.T5Model(
            transformers.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=2, num_heads=2)
        )
    decoder, embeds, encoded = model.eval().get_decoder(), torch.randn(1, 5, 16), torch.randn(1, 7, 16)
    expected = decoder(inputs_embeds=embeds, encoder_hidden_states=encoded)[0].detach().numpy()

    graph = gsurg.export(model, output=tmp_path / "decoder.onnx", kv_cache=True).model.graph
    run, names = onnx_tools.session(tmp_path / "decoder.onnx"), [each.name for each in graph.inputs]
    past = {name: np.zeros((1, 2, 0, 8), np.float32) for name in names if name.startswith("past_")}
    for step in range(5):
        feeds = past | {
            "inputs_embeds": embeds[:, step : step + 1].numpy(),
            "attention_mask": np.zeros((1, 1, 1, step + 1), np.float32),
            "encoder_attention_mask": np.zeros((1, 1, 1, 7), np.float32),
            "position_ids": np.array([[step]]),
            "encoder_hidden_states": encoded[:, : 0 if step else None].numpy(),
        }
        outputs = run({name: feeds[name] for name in names})
        past = {name: outputs[name.replace("past_", "out_")] for name in past}
        assert onnx_tools.snr(expected[:, step : step + 1], outputs["hidden"]) > 90


def test_encodec_branches_on_sizes_that_it_keeps_in_buffers():
    import transformers

    torch.manual_seed(0)
    config = transformers.EncodecConfig(
        num_filters=4, hidden_size=8, upsampling_ratios=[4, 2], num_lstm_layers=1
    )
    encoder, wave = transformers.EncodecModel(config).encoder.eval(), torch.randn(1, 1, 101)
    program = gsurg.export(encoder, "x=f32[1,1,101]").model
    torch.testing.assert_close(program.module()(wave), encoder(wave))
    assert not any("stride" in vars(module) for module in encoder.modules() if "stride" in module._buffers)


def test_torchscript_goes_through_the_legacy_exporter():
    model, x = torch.jit.script(torch.nn.Linear(4, 3)), torch.randn(5, 4)
    with pytest.raises(gsurg.InputError, match="--exporter legacy"):
        gsurg.export(model, "x=f32[B,4]")
    (result,) = onnx_tools.run(
        gsurg.export(model, "x=f32[B,4]", exporter="legacy").model, x=x.numpy()
    ).values()
    assert onnx_tools.snr(model(x).detach().numpy(), result) > 100


def test_a_check_on_values_does_not_stop_a_conversion():
    """As in VITS, which also writes in place."""

    class Checked(torch.nn.Module):
        def forward(self, x):
            torch._check_tensor_all(x.abs() < 100)
            return (x + 1).relu_()

    x = torch.randn(3, 4)
    program = torch.export.export(Checked(), (x,))
    (result,) = onnx_tools.run(gsurg.apply(program, ["to-onnx"]).model, x=x.numpy()).values()
    np.testing.assert_array_equal(result, (x + 1).relu())


def test_a_view_of_attention_reaches_a_pte(tmp_path):
    """As in GPT-2."""

    def attend(module, x):
        heads = x.view(2, 5, 2, 4).transpose(1, 2)
        mixed = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
        return mixed.transpose(1, 2).reshape(2, 5, 8).view(-1, 8) + 1

    module, x = torch_tools.Lambda(attend), torch.randn(2, 5, 8)
    gsurg.apply(torch.export.export(module, (x,)), [], tmp_path / "m.pte")
    assert torch_tools.snr(module(x), torch_tools.runner(tmp_path / "m.pte")(x)[0]) > 100


def test_an_exports_samples_below_its_range_are_not_run_on_the_pte(tmp_path):
    gsurg.export(torch.nn.Linear(4, 4), "x=f32[1,T=2..16,4]", tmp_path / "raw.pt2")
    samples = gsurg.apply(tmp_path / "raw.pt2", [], tmp_path / "m.pte").report["samples"]
    assert "noise, T=2" in samples and "noise, T=1" not in samples


def test_a_pte_is_checked_on_an_empty_cache(tmp_path):
    module = torch_tools.Lambda(lambda _, past, new: torch.cat([past, new], 1) * 2)
    gsurg.export(module, ["past=f32[2,P=0..8,4]", "new=f32[2,1,4]"], tmp_path / "raw.pt2")
    assert "noise, P=0" in gsurg.apply(tmp_path / "raw.pt2", [], tmp_path / "m.pte").report["samples"]
