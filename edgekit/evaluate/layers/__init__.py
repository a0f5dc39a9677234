"""Looking inside `sim.onnx` and `float.onnx`, one layer at a time."""
