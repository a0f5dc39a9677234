"""What TIDL does: its operators, layers, arithmetic, options, artifacts and logs."""
