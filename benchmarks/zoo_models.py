"""Audio architectures from transformers at their default sizes, with seeded weights."""

import torch
import transformers


def seeded(name: str, **config: object) -> torch.nn.Module:
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    return kind(kind.config_class(**config)).eval()


def encodec() -> torch.nn.Module:
    return seeded("EncodecModel")


def dac() -> torch.nn.Module:
    return seeded("DacModel")


def hifigan() -> torch.nn.Module:
    # At the library's own 0.01, the waveform is the last layer's bias and nothing else.
    return seeded("SpeechT5HifiGan", initializer_range=0.03)


def vits() -> torch.nn.Module:
    return seeded("VitsModel")
