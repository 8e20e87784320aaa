"""The ONNX level, on onnx-ir."""
