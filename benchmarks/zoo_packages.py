"""Audio architectures from their makers' own packages, small and with seeded weights.

`make zoo` installs the packages without their dependencies, so what only their training or text handling needs is
stood in for while they are imported.
"""

import importlib
import io
import sys
from unittest import mock

import torch


def imported(module, name, *missing):
    stand_ins = {each: mock.MagicMock() for each in missing if each not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        found = getattr(importlib.import_module(module), name)
    finally:
        for each in stand_ins:
            del sys.modules[each]
    torch.manual_seed(0)
    return found


def htdemucs():
    sizes = {"channels": 8, "depth": 4, "nfft": 1024, "t_layers": 2, "t_heads": 2}
    return imported("demucs.htdemucs", "HTDemucs")(["vocals", "other"], samplerate=8000, segment=2, **sizes)


def bs_roformer():
    sizes = {"dim": 16, "depth": 1, "heads": 2, "dim_head": 8, "freqs_per_bands": (8, 24, 33)}
    stft = {"stft_n_fft": 128, "stft_hop_length": 32, "stft_win_length": 128}
    return imported("bs_roformer", "BSRoformer", "librosa")(
        **sizes, **stft, time_transformer_depth=1, freq_transformer_depth=1
    )


def denoiser():
    return imported("denoiser.demucs", "Demucs")(hidden=4, depth=3)


def kokoro():
    """The decoder's widths are fixed in its code, so this still has 40 million weights."""
    decoder = {
        "upsample_kernel_sizes": [20, 12],
        "upsample_rates": [10, 6],
        "gen_istft_hop_size": 5,
        "gen_istft_n_fft": 20,
        "resblock_dilation_sizes": [[1, 3, 5]],
        "resblock_kernel_sizes": [3],
        "upsample_initial_channel": 512,
    }
    text = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32, "num_hidden_layers": 1}
    sizes = {"n_token": 50, "hidden_dim": 512, "style_dim": 128, "n_layer": 1, "max_dur": 4, "n_mels": 80}
    config = {"vocab": {}, "plbert": text, "istftnet": decoder, "dropout": 0, "text_encoder_kernel_size": 5}
    torch.save({}, no_weights := io.BytesIO())
    no_weights.seek(0)
    return imported("kokoro.model", "KModel", "kokoro.pipeline")("seeded", config | sizes, no_weights)


def open_unmix():
    target = imported("openunmix.model", "OpenUnmix", "torchaudio")(nb_bins=65, hidden_size=16, nb_layers=2)
    separator = imported("openunmix.model", "Separator", "torchaudio")
    return separator({"vocals": target}, residual=True, n_fft=128, n_hop=32)


def snac():
    encoder = {"encoder_dim": 4, "encoder_rates": [2, 4, 8], "attn_window_size": None}
    decoder = {"decoder_dim": 32, "decoder_rates": [8, 4, 2], "noise": False}
    return imported("snac", "SNAC")(**encoder, **decoder, codebook_size=64, vq_strides=[4, 2, 1])


def dprnn():
    sizes = {"n_filters": 16, "bn_chan": 8, "hid_size": 8, "chunk_size": 20, "n_repeats": 1}
    return imported("asteroid.models", "DPRNNTasNet", "torchaudio", "librosa")(2, **sizes)
