"""Labels as people keep them, matched to frames."""
