"""ONNX graphs: questions about them, one way to edit them, and one way to run them."""
