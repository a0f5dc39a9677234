"""Steps that prepare a model for hosts other than the accelerator: fusion, fp16 and loops."""
