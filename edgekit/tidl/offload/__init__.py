"""Which nodes run on the accelerator, in which subgraphs, and why the others do not."""
