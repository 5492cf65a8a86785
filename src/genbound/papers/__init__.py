"""This package reproduces the experiments of the two papers that genbound is built on.

`experiments` lists the experiments and runs one. The recipes are in `harutyunyan` and `hellstrom`,
and each trains through a `Lab`, which calls genbound's public functions. `outcome` presents the
results beside the published values.
"""
