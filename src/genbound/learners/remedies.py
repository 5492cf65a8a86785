"""Turn an exception from a user's learner into advice on what to change."""

import re
import traceback
from pathlib import Path

from genbound.learners.inspection import is_library_file

# The remedies for errors whose own messages do not say what to do. The first match wins.
_REMEDIES = (
    (
        r"unknown categor",
        "A held-out row has a category that the training rows lack: give OneHotEncoder "
        "handle_unknown='ignore', or OrdinalEncoder handle_unknown='use_encoded_value' and "
        "unknown_value=-1.",
    ),
    (
        r"could not convert string|dtypes .*must be int, float|bytes/strings|non-numeric data",
        "X has text: put an encoder such as OneHotEncoder(handle_unknown='ignore') in a Pipeline "
        "before the model, or use a preset, which does so itself.",
    ),
    (
        r"datetime64dtype|not '(timestamp|period|datetime\.date(time)?)'",
        "X has dates, and the learner takes only numbers: remove that column from X (--ignore), "
        "give it to measure --time (time=), or turn it into numbers, such as an age in days.",
    ),
    (
        r"'groups' parameter should not be none",
        "The learner's own folds need groups: name them with groups= / --groups.",
    ),
    (
        r"same dtype, but got double and float|found dtype double but expected float",
        "The network takes 32-bit floats: pass X.astype('float32'), and y too for regression.",
    ),
    (
        r"invalid classes inferred|label must be in|target \d+ is out of bounds|contiguous label",
        "The learner needs labels 0, 1, 2, ... and genbound does not renumber them where class "
        "weights, a sampler or your own scorer may name them. Number y yourself. If a training may "
        "lack a class, do so in a function fit(X, y, seed), and decode its predictions.",
    ),
)
_GENERAL_REMEDY = (
    "Check that the learner can fit half of these rows and predict the other half. Or use a "
    "preset, which also takes missing values, text and sparse matrices."
)


def remedy_for(error: BaseException) -> str:
    """Return a message that says which line of the user's raised an error, and what to do."""
    text = str(error).lower()
    matching = (remedy for pattern, remedy in _REMEDIES if re.search(pattern, text))
    return origin_of(error) + next(matching, _GENERAL_REMEDY)


def origin_of(error: BaseException) -> str:
    """Return a sentence that names the innermost line of the user's in a traceback, or "".

    The sentence ends with a space, so that a remedy can follow.
    """
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        # A function that was copied by value knows its file only through its globals.
        file, place = frame.f_globals.get("__file__"), f"line {line}, in {frame.f_code.co_name}"
        if file and not is_library_file(file):
            return f"It came from {Path(file).name}, {place}. "
        if not file and frame.f_globals.get("__name__") == "__main__":  # a notebook
            return f"It came from {place}. "
    return ""
