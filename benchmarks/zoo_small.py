"""Audio architectures from transformers, small and with seeded weights."""

import torch
import transformers


def seeded(name: str, **config: object) -> torch.nn.Module:
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**config)).eval()


_ENCODER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_WAVEFORM = {"conv_dim": [8] * 3, "conv_stride": [5, 4, 4], "conv_kernel": [10, 8, 8]}


def mimi() -> torch.nn.Module:
    sizes = {"hidden_size": 32, "num_filters": 4, "intermediate_size": 32, "upsample_groups": 32}
    attention = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    codes = {
        "num_quantizers": 4,
        "codebook_size": 64,
        "codebook_dim": 16,
        "vector_quantization_hidden_dimension": 16,
    }
    return _with_codebooks(seeded("MimiModel", **sizes, **attention, **codes))


def encodec() -> torch.nn.Module:
    sizes = {"hidden_size": 16, "num_filters": 4, "codebook_size": 64, "target_bandwidths": [1.5]}
    return _with_codebooks(seeded("EncodecModel", **sizes))


def _with_codebooks(model: torch.nn.Module) -> torch.nn.Module:
    """The library's codebooks start as zeros, with which the output would not depend on the input."""
    for name, buffer in model.named_buffers():
        if name.endswith((".embed", ".embed_sum")):
            buffer.normal_(std=0.1)
    return model


def vits() -> torch.nn.Module:
    text = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "ffn_dim": 16,
        "flow_size": 16,
        "depth_separable_num_layers": 1,
    }
    flows = {
        "prior_encoder_num_flows": 1,
        "prior_encoder_num_wavenet_layers": 1,
        "duration_predictor_num_flows": 2,
    }
    decoder = {"upsample_initial_channel": 32, "resblock_kernel_sizes": [3], "resblock_dilation_sizes": [[1]]}
    return seeded("VitsModel", **text, **flows, **decoder)


def wav2vec2_conformer() -> torch.nn.Module:
    return seeded("Wav2Vec2ConformerModel", **_ENCODER, **_WAVEFORM)


def sew_d() -> torch.nn.Module:
    return seeded("SEWDModel", **_ENCODER, **_WAVEFORM)


def parakeet() -> torch.nn.Module:
    return seeded("ParakeetEncoder", **_ENCODER, subsampling_conv_channels=8)


def clap() -> torch.nn.Module:
    sizes = {"depths": [2, 1, 1, 1], "num_attention_heads": [1, 1, 2, 2], "patch_embeds_hidden_size": 4}
    return seeded("ClapAudioModel", **sizes, hidden_size=32)


def univnet() -> torch.nn.Module:
    sizes = {"model_in_channels": 8, "model_hidden_channels": 4, "kernel_predictor_hidden_channels": 8}
    return seeded(
        "UnivNetModel", **sizes, resblock_dilation_sizes=[[1, 3]] * 3, kernel_predictor_num_blocks=1
    )


def fastspeech2() -> torch.nn.Module:
    layers = {f"{part}_layers": 1 for part in ("encoder", "decoder", "pitch_predictor")}
    widths = {f"{part}_linear_units": 32 for part in ("encoder", "decoder")}
    model = seeded("FastSpeech2ConformerModel", hidden_size=16, **layers, **widths)
    # Untrained, it would predict a duration of zero for most tokens.
    torch.nn.init.constant_(model.duration_predictor.linear.bias, 1.5)
    return model


def gemma3n() -> torch.nn.Module:
    sizes = {"hidden_size": 32, "conf_num_attention_heads": 2, "conf_num_hidden_layers": 1}
    return seeded("Gemma3nAudioEncoder", **sizes, input_feat_size=16, sscp_conv_channel_size=[8, 4])
