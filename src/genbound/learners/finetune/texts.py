"""Find the texts among a data set's features, and put their tokens into padded tensors."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from genbound.data.dataset import Features
from genbound.data.source import as_features
from genbound.data.wording import listing, quoted
from genbound.errors import GenboundError
from genbound.learners.featurizer import as_texts, is_free_text

Tokens = list[int]  # one text, as numbers in the model's vocabulary
# A pass is one call of the network. This limit, which counts padding, bounds a pass's memory.
TOKENS_IN_A_PASS = 1024


def text_column(X: Features) -> Hashable | None:
    """Return the name of the column that holds the texts, or None if X is an array of texts.

    Of several columns of strings, the one with varied phrases is taken, if there is exactly one.
    """
    if not isinstance(X, pd.DataFrame):
        if isinstance(X, np.ndarray) and X.size == len(X) and _holds_strings(X.ravel()):
            return None
        raise GenboundError(
            f"Fine-tuning needs one text for each row, and X has the shape {X.shape} and the type "
            f"{X.dtype}. Give a list of strings, or a table with a column of texts."
        )
    names = [name for name, column in X.items() if _holds_strings(column)]
    if not names:
        raise GenboundError(
            f"Fine-tuning needs a column of texts, and none of {listing(X.columns)} is one. Give "
            "each row's text as one string."
        )
    names = [name for name in names if is_free_text(as_texts(X[name].dropna()))] or names
    if len(names) > 1:
        raise GenboundError(
            f"Fine-tuning takes one column of texts, and the data has {listing(names)}. Join them "
            "into one, or leave the others out (--ignore)."
        )
    name: Hashable = names[0]
    return name


def _holds_strings(cells: Any) -> bool:
    """Return whether an array or a column holds strings, apart from missing values."""
    if cells.dtype.kind not in "OUT":
        return False
    return bool(pd.api.types.infer_dtype(pd.Series(cells, dtype=object).dropna()) == "string")


def texts_of(X: Any, column: Hashable | None) -> list[str]:
    """Return each row's text, which is empty where it is missing.

    `column` is what `text_column` returned. A list of texts is taken in any case.
    """
    X = as_features(X, unpack=False)
    if isinstance(X, pd.DataFrame) and column is not None:
        if column not in X:
            raise GenboundError(f"X lacks the column of texts, {quoted(column)}. Add it.")
        X = X[column]
    if np.size(X) != X.shape[0]:
        raise GenboundError(f"X has the shape {X.shape}. Give one text for each row.")
    return list(as_texts(pd.Series(np.ravel(X), dtype=object)))


def passes(texts: Sequence[Tokens], *, padding: bool) -> Iterator[list[int]]:
    """Yield the places of the texts that go through the network together, longest first.

    Without `padding`, the texts of a pass all have the same length.
    """
    places: list[int] = []
    for place in sorted(range(len(texts)), key=lambda each: -len(texts[each])):
        if places:
            width = len(texts[places[0]])
            is_full = (len(places) + 1) * width > TOKENS_IN_A_PASS
            if is_full or (not padding and len(texts[place]) < width):
                yield places
                places = []
        places.append(place)
    if places:
        yield places


def padded(texts: Sequence[Tokens], filler: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the texts' tokens, filled up on the right, and a mask that is 0 at the filling."""
    width = max(map(len, texts))
    tokens = [text + [filler] * (width - len(text)) for text in texts]
    mask = [[1] * len(text) + [0] * (width - len(text)) for text in texts]
    return torch.tensor(tokens, device=device), torch.tensor(mask, device=device)
