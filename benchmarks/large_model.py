"""Time and peak memory on a model of 3 GB, whose largest weights have 622 MB each.

python benchmarks/large_model.py FOLDER [WORD...]    # it needs 12 GB; words such as fp16 or verified pick runs
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from measure import gsurg, measure

VOCABULARY, WIDTH, INNER, LAYERS = 151_936, 1024, 4096, 35
CHAINS = (
    "optimize",
    "fp16",
    "int4:method=rtn",
    "int4:method=search",
    "optimize int4:method=search,embeddings=true",
)
# As the raw exporter writes them, with each weight behind a Transpose.
LAYER = """
    square# = Mul(x#, x#)  power# = ReduceMean(square#, last)  floored# = Add(power#, epsilon)
    root# = Sqrt(floored#)  normal# = Div(x#, root#)
    gate#t = Transpose(gate#)  up#t = Transpose(up#)  down#t = Transpose(down#)
    g# = MatMul(normal#, gate#t)  u# = MatMul(normal#, up#t)  s# = Sigmoid(g#)  h# = Mul(s#, u#)
    d# = MatMul(h#, down#t)  x@ = Add(x#, d#)
"""


def write_model(path):
    body = "".join(LAYER.replace("#", str(i)).replace("@", str(i + 1)) for i in range(LAYERS))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        g (int64[B,T] ids) => (float[B,T,{VOCABULARY}] logits) <int64[1] last = {{-1}}, float epsilon = {{1e-6}}> {{
            x0 = Gather(table, ids) {body} headt = Transpose(head)  logits = MatMul(x{LAYERS}, headt)
        }}""")
    shapes = dict.fromkeys(("table", "head"), (VOCABULARY, WIDTH))
    for i in range(LAYERS):
        shapes |= {f"gate{i}": (INNER, WIDTH), f"up{i}": (INNER, WIDTH), f"down{i}": (WIDTH, INNER)}
    rng, data = np.random.default_rng(0), path.with_suffix(".data")
    with data.open("wb") as file:
        for name, shape in shapes.items():
            weight = rng.standard_normal(shape, np.float32) * np.float32(1 if name == "table" else 0.01)
            tensor = model.graph.initializer.add(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", data.name), ("offset", file.tell()), ("length", weight.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            weight.tofile(file)
    path.write_bytes(model.SerializeToString())


def main(folder, *words):
    source, results = Path(folder) / "large.onnx", Path(folder) / "results"
    if not source.exists():
        source.parent.mkdir(parents=True, exist_ok=True)
        write_model(source)
    np.savez(sample := source.with_suffix(".npz"), ids=np.arange(16)[None])
    print("| Passes | | Wall s | CPU s | Peak MB |\n|---|---|---|---|---|")
    for mode, flags in (("unverified", ["--no-verify"]), ("verified", ["--inputs", sample])):
        for chain in (chain for chain in CHAINS if set(words) <= {mode, chain}):
            passes = [word for name in chain.split() for word in ("--pass", name)]
            used = measure(*gsurg("apply", source, *passes, *flags, "-o", results / "out.onnx"))
            shutil.rmtree(results)
            figures = used.get("error") or "{wall:.0f} | {cpu:.0f} | {peak_mb:,}".format(**used)
            print(f"| `{'`, `'.join(chain.split())}` | {mode} | {figures} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
