"""How the CPU time of each pass grows with ten times the nodes, from loading the model to its lineage.

python benchmarks/scaling.py [PASS...]    # a pass on a torch program is named as in torch:fold
"""

import gc
import sys
import time
from pathlib import Path

import numpy as np
import onnx

import gsurg

# As exporters write attention: computed shapes, weights behind Transpose, and an output for a cache.
BLOCK = """
    s# = Shape(x#)  b# = Gather(s#, zero)  t# = Gather(s#, one)
    bl# = Unsqueeze(b#, first)  tl# = Unsqueeze(t#, first)  split# = Concat<axis=0>(bl#, tl#, four, eight)
    n# = LayerNormalization(x#, gain)  wt# = Transpose(w#)  h# = MatMul(n#, wt#)  heads# = Reshape(h#, split#)
    cache# = Transpose<perm=[0,2,1,3]>(heads#)  c# = Cast<to=1>(cache#)  a# = Softmax(c#)
    k# = Conv<auto_pad="SAME_UPPER">(a#, kernel)  q# = Transpose<perm=[0,2,1,3]>(k#)
    joined# = Concat<axis=0>(bl#, tl#, rest)  r# = Reshape(q#, joined#)  x@ = Add(x#, r#)
"""
FRONTS = {
    "features": ("float[B,T,32] x0", ""),
    "norm": (
        "float[B,S] audio",
        """mean = ReduceMean(audio, rest)  centred = Sub(audio, mean)  square = Mul(centred, centred)
        variance = ReduceMean(square, rest)  floored = Add(variance, epsilon)  root = Sqrt(floored)
        normal = Div(centred, root)  channel = Unsqueeze(normal, second)
        framed = Conv<strides=[320]>(channel, filters)  x0 = Transpose<perm=[0,2,1]>(framed)""",
    ),
    "stft": (
        "float[B,S] audio",
        """signal = Unsqueeze(audio, rest)  spectrum = STFT(signal, hop, window)
        power = ReduceSumSquare<keepdims=0>(spectrum, rest)  x0 = MatMul(power, bands)""",
    ),
}
ONNX_PASSES = {
    **dict.fromkeys(
        ["fold", "optimize", "simplify", "fuse", "fp16", "fp32", "int4", "same-padding"], "features"
    ),
    **dict.fromkeys(
        ["extract:inputs=x1", "rename:x0=x", "set-shape:B=1", "set-opset:version=17"], "features"
    ),
    "add-mel:sample_rate=16000,n_mels=32": "features",
    "slice-mean:channels=16": "latent",
    "strip-norm": "norm",
    **dict.fromkeys(["strip-stft", "lower-stft:force=true"], "stft"),
    **dict.fromkeys(["strip-istft", "lower-istft"], "vocoder"),
}
TORCH_PASSES = ["fold", "split-complex", "same-padding", "fp16", "int4", "to-onnx"]


def onnx_model(blocks, kind):
    source, front = FRONTS.get(kind, FRONTS["features"])
    body = "".join(BLOCK.replace("#", str(i)).replace("@", str(i + 1)) for i in range(blocks))
    caches = "".join(f", float[B,4,N,8] cache{i}" for i in range(blocks) if kind not in ("vocoder", "latent"))
    width = 80 if kind == "vocoder" else 32
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 20]> g ({source}) => (float[B,{width},N] y{caches})
        {{ {front} {body} wide = MatMul(x{blocks}, last)  y = Transpose<perm=[0,2,1]>(wide) }}"""
    )
    rng = np.random.default_rng(0)
    lists = {"first": [0], "second": [1], "four": [4], "eight": [8], "rest": [-1]}
    shapes = {"kernel": (4, 4, 3, 1), "filters": (32, 1, 400), "bands": (257, 32), "last": (32, width)}
    shapes |= {f"w{i}": (32, 32) for i in range(blocks)}
    arrays = {"zero": 0, "one": 1, "hop": 160, "epsilon": np.float32(1e-5), "gain": np.ones(32, np.float32)}
    arrays |= lists | {"window": np.hanning(513)[:-1].astype(np.float32)}
    arrays |= {name: rng.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(array), name)
        for name, array in arrays.items()
        if name in used
    )
    if kind == "vocoder":
        vocoder = onnx.load(Path(__file__).parents[1] / "examples/voc.onnx")
        return onnx.compose.merge_models(model, vocoder, [("y", "mel")], prefix2="vocoder.")
    return model


def torch_program(blocks):
    import torch

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(32, 32)
            self.conv = torch.nn.utils.parametrizations.weight_norm(
                torch.nn.Conv1d(32, 32, 3, padding="same")
            )

        def forward(self, x):
            y = self.conv(self.linear(x).tanh().transpose(1, 2)).transpose(1, 2)
            return x + 0.1 * (torch.complex(y, x.tanh()) * 1j).abs() - y.mean(1, keepdim=True) * 0.1

    torch.manual_seed(0)
    stack = torch.nn.Sequential(*(Block() for _ in range(blocks))).eval()
    return torch.export.export(stack, (torch.randn(1, 9, 32),))


def cost(model, passes):
    gc.collect()
    started = time.process_time()
    stages = gsurg.apply(model, passes, verify=False).report["stages"]
    seconds = time.process_time() - started
    assert stages[-1]["status"] == "changed" or passes == ["fuse"], f"{passes} found nothing to do"
    return seconds, stages[0]["nodes"]


def report(title, passes, small, large):
    """The two sizes take turns, and each counts by its fastest run."""
    turns = [[cost(model, passes) for model in (small, small, large)] for _ in range(2)]
    short, few = min(each for turn in turns for each in turn[:2])
    long, many = min(turn[2] for turn in turns)
    growth = long / short * (10 * few / many)
    print(f"| `{title}` | {few:,} | {short:.2f} | {many:,} | {long:.2f} | {growth:.1f} |", flush=True)


def main(*chosen):
    print(
        "| Pass | Nodes | CPU s | Nodes | CPU s | Growth for ten times the nodes |\n|---|---|---|---|---|---|"
    )
    for call, kind in ONNX_PASSES.items():
        if (name := call.partition(":")[0]) in (chosen or [name]):
            models = [onnx_model(blocks, kind) for blocks in (30, 300)]
            if name == "fp32":
                models = [gsurg.apply(model, "fp16", verify=False).model for model in models]
            report(name, [call], *models)
    programs = []
    for name in TORCH_PASSES:
        if f"torch:{name}" in (chosen or [f"torch:{name}"]):
            programs = programs or [torch_program(blocks) for blocks in (10, 100)]
            report(f"torch:{name}", [name], *programs)


if __name__ == "__main__":
    main(*sys.argv[1:])
