"""These functions measure how much a model's outputs reveal about the coins of a split.

The rows are arranged in pairs, and a coin for each pair picks the row that trains. A split is one
toss of all the coins. These functions take plain arrays, and give information in nats, or
p-values.
"""
