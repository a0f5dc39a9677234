"""How far a quantized model's results are from float, and why.

`ladder` runs frames on each of the `places`, and sums them up in a `comparison` and in `tasks`' scores.
`verdict` says what is wrong with those, and `diagnosis` finds the stage at fault, with the help of `layers`.
`check` and `emulation` are a new bundle's first runs, which `compile` makes.
"""
