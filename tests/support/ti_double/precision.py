"""Which layers the two 16-bit name lists widen. A layer is known by its first output."""

SWITCHES = {"conv", "deconv", "norm", "pool", "global_pool", "add", "mul"}  # between 8 and 16 bits


def widths(layers, options):
    """The layers that compute in 16 bits, and those among them whose result has 16 bits too."""
    makers = {name: layer for layer in layers for name in layer["outputs"]}
    if options.bits == 16:
        return set(makers), set(makers)

    def key(name):
        return makers[name]["outputs"][0]

    def is_private(name):
        return makers[name]["kind"] in SWITCHES and sum(name in other["inputs"] for other in layers) == 1

    outer = {key(name) for name in options.wide_outputs if name in makers}
    inner = outer | {key(name) for name in options.wide_weights if name in makers}
    while True:
        before = len(inner), len(outer)
        for layer in layers:
            name, switches = layer["outputs"][0], layer["kind"] in SWITCHES
            is_fed_wide = any(key(source) in outer for source in layer["inputs"])
            if is_fed_wide or name in outer:
                inner.add(name)
            if name in inner and not switches:
                outer.add(name)
            if is_fed_wide or (name in inner and not switches):
                is_old = options.release.number < (11, 2)  # later, a widening layer goes between
                outer.update(key(source) for source in layer["inputs"] if is_old or is_private(source))
        if (len(inner), len(outer)) == before:
            return inner, outer
