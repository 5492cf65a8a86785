"""Statistics on plain arrays: losses, metrics, the membership attack, intervals and tests.

Nothing here knows of folders, learners or reports. A class whose name ends in `Tally` takes one
batch of trainings after another and keeps only sums, so that memory does not grow with the run.
"""
