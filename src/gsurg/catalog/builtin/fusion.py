"""The passes that rewrite a graph for its target."""

from gsurg.surgery.run.protocol import Option, Pass

PASSES = (
    Pass(
        "fit-webgpu",
        "Rewrite the nodes that onnxruntime-web gets wrong on WebGPU.",
        {"onnx": "gsurg.passes.fit_webgpu.onnx:run"},
    ),
    Pass(
        "fuse",
        "Rewrite attention, norms and convolutions into the forms that the target runs fastest.",
        {"onnx": "gsurg.passes.fuse.onnx:run", "aten": "gsurg.passes.fuse.aten:run"},
        [
            Option("skip", list, "Rewrites to leave out, such as `winograd`. docs/fuse.md lists them."),
            Option("force", list, "Rewrites to make although they are off for this target."),
        ],
    ),
)
