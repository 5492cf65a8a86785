import pandas as pd

from genbound.display.rows import most_memorized


def test_tied_rows_show_every_class():
    rows = pd.DataFrame({"label": list("aaabbc"), "memorization": [1, 1, 1, 1, 1, 0.9]})
    graded = rows.assign(flagged=True, label_quality=[0.3, 0.1, 0.2, 0.5, 0.4, 0])
    assert most_memorized(graded, 6).index.tolist() == [1, 2, 0, 4, 3, 5]
    assert most_memorized(graded.assign(label_quality=0), 6).index.tolist() == [0, 3, 1, 4, 2, 5]
