"""`to-onnx`: converts a torch program to ONNX."""
