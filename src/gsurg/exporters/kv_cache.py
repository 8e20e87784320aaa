"""A transformers language model behind a flat cache, so that one graph serves prefill and decode."""

from typing import Any

from torch import nn

from gsurg.exporters.calling import Caller
from gsurg.exporters.specs import Inputs
from gsurg.surgery.errors import InputError
from gsurg.surgery.extras import require
from gsurg.surgery.formats.program import Port


def contract(model: nn.Module) -> tuple[nn.Module, Inputs, Caller]:
    """The decoder without its head, its inputs, and how to call it."""
    require("transformers", "--kv-cache")
    from transformers import DynamicCache, PreTrainedModel

    if not isinstance(model, PreTrainedModel) or model.config.is_encoder_decoder:
        raise InputError(
            f"--kv-cache needs a decoder-only transformers model, and this is a {type(model).__name__}. "
            "Pick one with --module."
        )
    decoder = model.get_decoder()
    decoder = getattr(decoder, "base_model", decoder)
    width, kind = decoder.get_input_embeddings().embedding_dim, str(decoder.dtype).removeprefix("torch.")
    shapes = _cache_shapes(decoder, width, DynamicCache())
    layers = range(len(shapes))
    ports = [
        Port("inputs_embeds", kind, ("B", "S", width)),
        Port("attention_mask", kind, ("B", 1, "S", "P+S")),
        Port("position_ids", "int64", ("B", "S")),
        *(
            Port(f"past_{letter}_{i}", kind, ("B", shapes[i][side][1], "P", shapes[i][side][3]))
            for side, letter in enumerate("kv")
            for i in layers
        ),
    ]

    def run(decoder: nn.Module, embeds: Any, mask: Any, positions: Any, *past: Any) -> dict[str, Any]:
        cache = DynamicCache()
        for i in layers:
            cache.update(past[i], past[len(layers) + i], i)
            # The first update joins them to an empty tensor, which would stay in the graph.
            cache.layers[i].keys, cache.layers[i].values = past[i], past[len(layers) + i]
        result = decoder(
            inputs_embeds=embeds,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        )
        return {
            "hidden": result[0],
            **{f"out_k_{i}": cache.layers[i].keys for i in layers},
            **{f"out_v_{i}": cache.layers[i].values for i in layers},
        }

    return decoder, Inputs({port.name: port for port in ports}), run


def _cache_shapes(decoder: Any, width: int, cache: Any) -> list[tuple[Any, Any]]:
    """Of each layer's keys and values. They are measured, since configurations name them in many ways."""
    embeds = decoder.get_input_embeddings().weight.new_zeros(1, 2, width)
    try:
        decoder(inputs_embeds=embeds, past_key_values=cache, use_cache=True)
        shapes = [(layer.keys.shape, layer.values.shape) for layer in cache.layers]
    except (AttributeError, TypeError, ValueError, IndexError):
        shapes = []
    if not shapes:
        raise InputError(
            f"--kv-cache: a {type(decoder).__name__} keeps no plain keys and values. Use --call instead."
        )
    return shapes
