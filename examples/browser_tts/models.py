"""The three parts of a text-to-speech model, in bfloat16 as its checkpoint would hold them."""

import os

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Qwen2Config,
    WavTokenizerConfig,
    WavTokenizerModel,
)

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def load():
    torch.manual_seed(0)
    if os.environ.get("SMALL"):
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 64}
        lm = AutoModelForCausalLM.from_config(
            Qwen2Config(num_attention_heads=4, num_key_value_heads=2, **sizes)
        )
        decoder = {"decoder_hidden_size": 64, "decoder_intermediate_size": 128, "decoder_num_layers": 1}
        decoder |= {"upsampling_ratios": (5, 4, 2, 2), "decoder_attention_num_groups": 2}
    else:
        lm, decoder = AutoModelForCausalLM.from_pretrained(REPOSITORY), {}
    codec = WavTokenizerModel(WavTokenizerConfig(hidden_size=64, codebook_dim=64, **decoder))
    aggregator = torch.nn.Linear(64, lm.config.hidden_size)
    return torch.nn.ModuleDict({"lm": lm, "aggregator": aggregator, "codec": codec}).bfloat16()


def tokenize(texts):
    if os.environ.get("SMALL"):  # the seeded model has no tokenizer, and 64 tokens
        return [[sum(word.encode()) % 64 for word in text.split()] for text in texts]
    return AutoTokenizer.from_pretrained(REPOSITORY)(texts).input_ids
