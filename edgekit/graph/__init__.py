"""Loading, cleaning and running ONNX graphs."""
