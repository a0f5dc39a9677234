"""Turns a float model into one that TIDL's own quantizer leaves unchanged."""
