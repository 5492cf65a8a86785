"""This package reproduces the experiments of the two papers that genbound is built on.

`experiments` lists the experiments and runs one. Each experiment's function is in `harutyunyan`
or `hellstrom`, and trains through a `Lab`, which calls genbound's public functions. `outcome`
presents the results beside the published values.
"""
