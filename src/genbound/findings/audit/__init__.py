"""The questions that only an audit of one given model asks.

The model is the one that the user ships. Its references are models that genbound trained in the
same way, on random subsets of the training and test rows together. The other questions, such as
the metrics and the slices, are those of a run.
"""
