"""The questions that a report answers, one in each file.

A question takes the evidence batch by batch, and ends with a record of figures. Its file also has
the rule that turns those figures into a finding, and its section of the report. `question.py` has
what the questions share, and `summary.py` asks them all.
"""
