import pandas as pd

from genbound.report.rows import most_memorized


def test_tied_rows_show_every_class():
    rows = pd.DataFrame({"label": list("aaabbc"), "memorization": [1, 1, 1, 1, 1, 0.9]})
    assert most_memorized(rows.assign(flagged=True), 6).index.tolist() == [0, 3, 1, 4, 2, 5]
