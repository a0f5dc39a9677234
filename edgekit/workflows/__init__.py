"""One module per verb. The package's top level re-exports them as the Python API."""
