"""Run tasks on this machine or on a cluster, and store their results in a folder."""
