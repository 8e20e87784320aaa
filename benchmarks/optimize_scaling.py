"""How `optimize` grows with the number of nodes, on a stack of attention-like blocks as exporters write them.

python benchmarks/optimize_scaling.py
"""

import time

import numpy as np
import onnx

import gsurg

BLOCK = """
    s# = Shape(x#)  b# = Gather(s#, zero)  t# = Gather(s#, one)
    bl# = Unsqueeze(b#, first)  tl# = Unsqueeze(t#, first)
    split# = Concat<axis=0>(bl#, tl#, four, four)  wt# = Transpose(w#)  h# = MatMul(x#, wt#)
    heads# = Reshape(h#, split#)
    p# = Transpose<perm=[0,2,1,3]>(heads#)  c# = Cast<to=1>(p#)  a# = Softmax(c#)  q# = Transpose<perm=[0,2,1,3]>(a#)
    joined# = Concat<axis=0>(bl#, tl#, rest)  r# = Reshape(q#, joined#)  x@ = Add(x#, r#)
"""


def stack(blocks: int) -> onnx.ModelProto:
    body = "".join(BLOCK.replace("#", str(i)).replace("@", str(i + 1)) for i in range(blocks))
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    model = onnx.parser.parse_model(
        f"{header} g (float[B,T,16] x0) => (float[B,T,16] x{blocks}) {{ {body} }}"
    )
    rng = np.random.default_rng(0)
    arrays = {"zero": 0, "one": 1, "first": [0], "four": [4], "rest": [-1]}
    arrays |= {f"w{i}": rng.normal(size=(16, 16)).astype(np.float32) for i in range(blocks)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(a), n) for n, a in arrays.items())
    return model


if __name__ == "__main__":
    gsurg.apply(stack(1), ["optimize"], verify=False)
    for blocks in (40, 400, 4000):
        model = stack(blocks)
        started = time.process_time()
        before, after, *_ = gsurg.apply(model, ["optimize"], verify=False).report["stages"]
        seconds = time.process_time() - started
        nodes, each = before["nodes"], seconds / before["nodes"]
        print(f"{nodes:>7,} -> {after['nodes']:>7,} nodes  {seconds:6.2f} s  {each * 1e3:.2f} ms a node")
