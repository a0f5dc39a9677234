"""What TIDL does with a model: what it offloads, what it computes, and what it writes."""
