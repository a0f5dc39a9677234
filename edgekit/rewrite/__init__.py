"""Rules that bring a graph onto the accelerator."""
