"""These functions measure how much a model's outputs reveal about the coins of a split.

They take plain arrays, and give information in nats, or p-values.
"""
