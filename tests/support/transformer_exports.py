"""Small transformers of library architectures with seeded weights, exported by each route."""

import io
import warnings

import numpy as np
import onnx
import torch
import transformers

_SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
_DECODER = _SIZES | {"num_key_value_heads": 2, "vocab_size": 50}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**_DECODER),
    "qwen2": lambda: transformers.Qwen2Config(**_DECODER),
    "qwen3": lambda: transformers.Qwen3Config(**_DECODER, head_dim=16),
    "gpt2": lambda: transformers.GPT2Config(n_embd=64, n_layer=2, n_head=4, n_positions=256, vocab_size=50),
    "bert": lambda: transformers.BertConfig(**_SIZES, vocab_size=50),
    "whisper": lambda: transformers.WhisperConfig(
        d_model=64,
        encoder_layers=2,
        encoder_attention_heads=4,
        encoder_ffn_dim=96,
        decoder_layers=1,
        decoder_attention_heads=4,
        num_mel_bins=8,
        max_source_positions=10,
    ),
    "wav2vec2": lambda: transformers.Wav2Vec2Config(
        **_SIZES,
        conv_dim=(16, 16),
        conv_kernel=(10, 3),
        conv_stride=(5, 2),
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
    ),
}
DECODERS = ("llama", "qwen2", "qwen3", "gpt2")


class Flat(torch.nn.Module):
    """Takes and gives plain tensors, in the order of `feeds`."""

    def __init__(self, name, attention):
        super().__init__()
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(CONFIGS[name](), attn_implementation=attention)
        self.name, self.model = name, model.encoder if name == "whisper" else model
        for (
            parameter
        ) in self.parameters():  # biases start as zeros and gains as ones, which would hide faults
            parameter.data += 0.1 * torch.randn_like(parameter)
        self.eval()

    def forward(self, *inputs):
        if self.name not in DECODERS:
            return (self.model(*inputs).last_hidden_state,)
        embeds, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        hidden = self.model(
            inputs_embeds=embeds, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).last_hidden_state
        return hidden, *(each for layer in cache.layers for each in (layer.keys, layer.values))

    def expected(self, feeds):
        with torch.no_grad():
            return [each.numpy() for each in self(*map(torch.from_numpy, feeds.values()))]


def feeds(name, batch=2, new=3, past=5, mask="causal"):
    rng = np.random.default_rng(new)

    def noise(*shape):
        return rng.normal(size=shape).astype(np.float32)

    if name == "whisper":
        return {"mel": noise(batch, 8, 20)}
    if name == "wav2vec2":
        return {"audio": noise(batch, 100 * new)}
    if name == "bert":
        kept = np.arange(new) < new - np.arange(batch)[:, None] % new
        return {"input_ids": rng.integers(0, 50, (batch, new)), "attention_mask": kept.astype(np.int64)}

    positions = np.arange(past, past + new)
    hidden = np.zeros((batch, 1, new, past + new), bool)
    if mask in ("causal", "padded"):
        hidden |= np.arange(past + new) > positions[:, None]
    if mask == "padded":  # with no past, the first row then sees nothing at all
        hidden[0, ..., :1] = True
    additive = noise(*hidden.shape) if mask == "soft" else hidden * (np.finfo(np.float32).min / 2)
    heads = 4 if name == "gpt2" else 2
    return {
        "inputs_embeds": noise(batch, new, 64),
        "attention_mask": additive.astype(np.float32),
        "position_ids": positions + 3 * np.arange(batch)[:, None],
        **{f"past_{kind}_{layer}": noise(batch, heads, past, 16) for layer in range(2) for kind in "kv"},
    }


def _dynamic_axes(name, inputs):
    if name == "whisper":
        return [{0: "B"}]
    if name not in DECODERS:
        return [{0: "B", 1: "S"}] * len(inputs)
    return [{0: "B", 1: "S"}, {0: "B", 2: "S", 3: "T"}, {0: "B", 1: "S"}, *[{0: "B", 2: "P"}] * 4]


def export(module, route, opset=18):
    """`route` is raw, optimized or legacy."""
    example = feeds(module.name)
    inputs, axes = tuple(map(torch.from_numpy, example.values())), _dynamic_axes(module.name, example)
    outputs = ["hidden", *(name.replace("past", "out") for name in example if name.startswith("past"))]
    common = {"input_names": list(example), "output_names": outputs, "opset_version": opset}
    with warnings.catch_warnings(action="ignore"):
        if route == "legacy":
            file = io.BytesIO()
            named = dict(zip(example, axes, strict=True))
            torch.onnx.export(module, inputs, file, dynamo=False, dynamic_axes=named, **common)
            return onnx.load_from_string(file.getvalue())
        dynamic = tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes)
        return torch.onnx.export(
            module, inputs, dynamic_shapes=(dynamic,), optimize=route == "optimized", verbose=False, **common
        ).model_proto
