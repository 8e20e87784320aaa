"""SmolLM2-135M as a raw ONNX export with a flat KV cache and no LM head.

python tests/support/smollm2.py OUT.onnx
"""

import sys

import torch
from transformers import AutoModel, DynamicCache

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


class FlatCache(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs_embeds, attention_mask, position_ids, keys, values):
        cache = DynamicCache()
        for layer, (key, value) in enumerate(zip(keys, values, strict=True)):
            cache.update(key, value, layer)
        arguments = {"attention_mask": attention_mask, "position_ids": position_ids, "past_key_values": cache}
        hidden = self.model(inputs_embeds=inputs_embeds, use_cache=True, **arguments).last_hidden_state
        return hidden, *(layer.keys for layer in cache.layers), *(layer.values for layer in cache.layers)


def export(path, **config):
    model = AutoModel.from_pretrained(REPOSITORY, dtype=torch.float32, attn_implementation="eager", **config)
    shape, layers, new, past = model.config, range(model.config.num_hidden_layers), 3, 5
    caches = [[torch.zeros(1, shape.num_key_value_heads, past, shape.head_dim) for _ in layers] for _ in "kv"]
    example = (
        torch.zeros(1, new, shape.hidden_size),
        torch.zeros(1, 1, new, past + new),
        torch.arange(new)[None],
    )
    dynamic = torch.export.Dim.DYNAMIC
    program = torch.onnx.export(
        FlatCache(model).eval(),
        (*example, *caches),
        input_names=[
            "inputs_embeds",
            "attention_mask",
            "position_ids",
            *(f"past_{k}_{i}" for k in "kv" for i in layers),
        ],
        output_names=["hidden", *(f"out_{k}_{i}" for k in "kv" for i in layers)],
        dynamic_shapes=(
            {1: dynamic},
            {2: dynamic, 3: dynamic},
            {1: dynamic},
            *[[{2: dynamic} for _ in layers]] * 2,
        ),
        opset_version=20,
        optimize=False,
        verbose=False,
    )
    program.save(path, external_data=True)
    return path


if __name__ == "__main__":
    export(sys.argv[1])
