"""The parts of the quantizer benchmark."""
