"""What a report is made of, and how it is shown: blocks, numbers as text, terminal, HTML, plots."""
