"""Which of two classes is the positive one, that average precision and calibration are for?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.data.wording import folded, listing, quoted
from genbound.errors import GenboundError


def positive_class(
    classes: Sequence[Any] | None, targets: NDArray[Any] | None, named: Any
) -> int | None:
    """Return the positive class's place among the classes, or None unless there are two.

    It is the class that the user named. Failing that, it is 1 if the classes are 0 and 1, true if
    they are false and true, and otherwise the rarer class. Of two equally common classes it is the
    last.

    Args:
        classes: the sorted labels, or None for regression.
        targets: each row's place among the classes.
        named: the user's choice, as a label or as text that spells it; or None.
    """
    if classes is None or len(classes) != 2 or targets is None:
        if named is None:
            return None
        found = "this is regression, or has no labels"
        if classes is not None:
            found = f"there are {len(classes):,}"
        raise GenboundError(
            f"A positive class is one of two classes, and {found}. Leave out --positive or "
            "positive=."
        )
    if named is not None:
        return _place_of(named, classes)
    meanings = [_meaning(label) for label in classes]
    if set(meanings) == {0, 1}:
        return meanings.index(1)
    first, second = np.bincount(targets, minlength=2)
    return 0 if first < second else 1


def _place_of(named: Any, classes: Sequence[Any]) -> int:
    """Find the class that `named` spells exactly, or else the only class that it can mean."""
    for key in (str, _meaning):
        matches = [place for place, label in enumerate(classes) if key(label) == key(named)]
        if len(matches) == 1:
            return matches[0]
    raise GenboundError(
        f"The positive class is given as {quoted(named)}, but the labels are {listing(classes)}. "
        "Name one of them with --positive or positive=."
    )


def _meaning(label: Any) -> float | str:
    """Return a value that is equal for all spellings of a label, such as 1, "1.0" and "TRUE"."""
    text = folded(str(label))
    if text in ("false", "true"):
        return float(text == "true")
    try:
        return float(text)
    except ValueError:
        return text
