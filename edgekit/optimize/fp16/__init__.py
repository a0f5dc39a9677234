"""Conversion to fp16, judged with true fp16 rounding."""
