"""A full-size ECAPA-TDNN at 469 frames as a `.pte`, with and without `same-padding` and `fit-xnnpack`.

python benchmarks/ecapa_xnnpack.py      # needs the `edge` and `hf` extras; the weights are seeded
"""

import statistics
import tempfile
import time
from pathlib import Path

import torch
from executorch.runtime import Runtime
from transformers.models.qwen2_5_omni import Qwen2_5OmniDiTConfig
from transformers.models.qwen2_5_omni.modeling_qwen2_5_omni import ECAPA_TimeDelayNet

import gsurg

CHAINS = {"plain": [], "rewritten": ["same-padding", "fit-xnnpack"]}

if __name__ == "__main__":
    torch.manual_seed(0)
    sizes = {
        "enc_channels": [512, 512, 512, 512, 1536],
        "enc_attention_channels": 128,
        "enc_se_channels": 128,
    }
    module = ECAPA_TimeDelayNet(
        Qwen2_5OmniDiTConfig(mel_dim=128, enc_dim=2048, enc_res2net_scale=8, **sizes)
    ).eval()
    mel = torch.randn(1, 469, 128)
    program, methods, seconds = torch.export.export(module, (mel,)), {}, {name: [] for name in CHAINS}
    loaded = []
    with tempfile.TemporaryDirectory() as folder:
        for name, passes in CHAINS.items():
            figures = gsurg.apply(program, passes, Path(folder, f"{name}.pte")).report["stages"][-2][
                "figures"
            ]
            data = Path(folder, f"{name}.pte").read_bytes()
            loaded.append((data, Runtime.get().load_program(data)))  # a method does not keep these alive
            methods[name] = loaded[-1][1].load_method("forward")
            error = (methods[name].execute([mel])[0] - module(mel)).abs().max()
            print(
                f"{name}: {figures['partitions']} partitions, largest error {error:.1e}, left {figures['undelegated']}"
            )
    for _ in range(30):
        for name, method in methods.items():
            started = time.perf_counter()
            method.execute([mel])
            seconds[name].append(time.perf_counter() - started)
    for name, each in seconds.items():
        print(f"{name}: median {statistics.median(each) * 1e3:.1f} ms, least {min(each) * 1e3:.1f} ms")
