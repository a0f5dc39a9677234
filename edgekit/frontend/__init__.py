"""From the user's file to a plain float graph: ONNX, PyTorch, quantized models and opsets."""
