"""Each peer as its own documentation calls it, with its defaults. A process imports only the one that it runs.

python benchmarks/peer_tools.py FUNCTION IN.onnx OUT.onnx
"""

import sys
from pathlib import Path


def onnxsim(source, target):
    """The command, which on a model with many dynamic sizes spends most of its time on the summary that it prints."""
    import onnxsim

    sys.argv[1:] = source, target
    onnxsim.main()


def onnxsim_call(source, target):
    import onnx
    import onnxsim

    onnx.save(onnxsim.simplify(source)[0], target)


def onnxslim(source, target):
    import onnxslim

    onnxslim.slim(source, target)


def onnxscript(source, target):
    import onnx_ir as ir
    import onnxscript.optimizer

    # With a data file it needs a third of the memory.
    ir.save(onnxscript.optimizer.optimize(ir.load(source)), target, external_data=f"{Path(target).name}.data")


def onnxconverter(source, target):
    import onnx
    from onnxconverter_common.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def onnxruntime_fp16(source, target):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def onnxruntime_int4(source, target):
    """With gsurg's default settings, so that both write the same format."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


if __name__ == "__main__":
    # Some peers import torch if it is there, which would cost them seconds that their users need not pay.
    sys.modules["torch"] = None
    globals()[sys.argv[1]](*sys.argv[2:])
