"""Small random graphs that hold edgekit's predictions against TI's tools."""
