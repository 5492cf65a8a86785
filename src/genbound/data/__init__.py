"""This package turns a user's files and arrays into a checked `Dataset`.

`source` is the entry point. A table in a file passes through these modules, in this order:

1. `files` unpacks the file and decodes its text.
2. `formats` recognizes the format and calls its reader. The readers of CSV, Excel and JSON return
   a `grid.Grid`, which holds every cell as text.
3. `layout` finds the grid's header, and drops the rows that are not data.
4. `columns` gives each column its type. It uses `spellings` to parse numbers and dates.
5. `table` decides which columns are the features, the target, the groups and the IDs.
6. `build` and `labels` check the rows and labels, as they do for arrays.

The subpackage `checks` then looks for signs that the rows are not independent.
"""
