"""How far a quantized model's results are from float."""
