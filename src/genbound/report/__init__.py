"""Reports put results into words, tables and charts.

Each report is built once, from the records in `blocks`. `terminal` and `html` then show that same
page, and `plots` draws its charts with Matplotlib.
"""
