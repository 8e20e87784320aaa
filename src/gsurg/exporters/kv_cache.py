"""Gives a transformers language model its cache as plain tensors, so that one graph serves prefill and decode."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from gsurg.exporters.calling import Caller
from gsurg.exporters.specs import InputSpecs
from gsurg.surgery.errors import InputError
from gsurg.surgery.extras import require
from gsurg.surgery.graph.ports import Port

_ENCODED = "encoder_hidden_states"


def contract(model: nn.Module) -> tuple[nn.Module, InputSpecs, Caller]:
    """Return the decoder without its head, its inputs, and how to call it."""
    require("transformers", "--kv-cache")
    from transformers import PreTrainedModel

    if not isinstance(model, PreTrainedModel):
        raise InputError(
            f"--kv-cache needs a transformers model, and this is a {type(model).__name__}. Pick one with --module."
        )
    decoder = model.get_decoder()
    decoder = getattr(decoder, "base_model", decoder)
    width, kind = decoder.get_input_embeddings().embedding_dim, str(decoder.dtype).removeprefix("torch.")
    ports = [
        Port("inputs_embeds", kind, ("B", "S", width)),
        Port("attention_mask", kind, ("B", 1, "S", "P+S")),
    ]
    has_encoder, takes = model.config.is_encoder_decoder, inspect.signature(decoder.forward).parameters
    lengths = {"": "P", "cross_": "C"} if has_encoder else {"": "P"}
    if "position_ids" in takes or not has_encoder:
        ports.append(Port("position_ids", "int64", ("B", "S")))
    if has_encoder:
        ports.append(Port(_ENCODED, kind, ("B", "E", width)))
        if "encoder_attention_mask" in takes:
            ports.append(Port("encoder_attention_mask", kind, ("B", 1, "S", "C+E")))
    arguments = [port.name for port in ports]

    def step(decoder: nn.Module, named: dict[str, Any], past: Mapping[str, Any]) -> dict[str, Any]:
        caches = {prefix: _filled(prefix, past) for prefix in lengths}
        hidden = decoder(**named, past_key_values=_joined(*caches.values()), use_cache=True)[0]
        return {"hidden": hidden} | {
            f"out_{prefix}{letter}_{index}": getattr(layer, side)
            for prefix, cache in caches.items()
            for letter, side in (("k", "keys"), ("v", "values"))
            for index, layer in enumerate(cache.layers)
        }

    # The cache's shapes are measured, since configurations name them in many ways.
    zeros = decoder.get_input_embeddings().weight.new_zeros(1, 2, width)
    try:
        first = step(decoder, {name: zeros for name in ("inputs_embeds", _ENCODED) if name in arguments}, {})
        shapes = {name.replace("out_", "past_"): value.shape for name, value in list(first.items())[1:]}
    except (AttributeError, TypeError, ValueError, IndexError):
        shapes = {}
    if not shapes:
        raise InputError(
            f"--kv-cache: a {type(decoder).__name__} keeps no plain keys and values. Use --call instead."
        )
    ports += [
        Port(name, kind, ("B", shape[1], lengths["cross_" if "cross_" in name else ""], shape[3]))
        for name, shape in shapes.items()
    ]

    def run(decoder: nn.Module, *tensors: Any) -> dict[str, Any]:
        past = dict(zip(shapes, tensors[len(arguments) :], strict=True))
        return step(decoder, dict(zip(arguments, tensors, strict=False)), past)

    return decoder, InputSpecs({port.name: port for port in ports}), run


def _filled(prefix: str, past: Mapping[str, Any]) -> Any:
    from transformers import DynamicCache

    cache = DynamicCache()
    for index in range(sum(name.startswith(f"past_{prefix}k_") for name in past)):
        keys, values = past[f"past_{prefix}k_{index}"], past[f"past_{prefix}v_{index}"]
        cache.update(keys, values, index)
        # The first update joins them to an empty tensor, which would stay in the graph.
        cache.layers[index].keys, cache.layers[index].values = keys, values
    return cache


def _joined(own: Any, cross: Any = None) -> Any:
    """Join the caches so that the encoder's states are appended to the cross cache. Later steps pass none."""
    from transformers import DynamicCache, EncoderDecoderCache

    if cross is None:
        return own
    both = EncoderDecoderCache(own, DynamicCache())
    both.cross_attention_cache = cross
    return both
