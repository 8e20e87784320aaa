"""`fit-webgpu`: rewrites the nodes that onnxruntime-web computes wrongly on WebGPU into ones that it gets right.

`targets/tables/webgpu.toml` lists the faults. `layout`, `windows` and `numbers` hold a rule for each.
"""
