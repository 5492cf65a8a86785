"""Define the public functions, and the results that they return.

`measuring`, `certifying` and `loading` hold the functions, and `preparation` the first steps that
they share. `run` and `certificate` hold the results, and `result` what all results have in common.
"""
