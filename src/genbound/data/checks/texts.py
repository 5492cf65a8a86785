"""Find texts that are near-copies of each other, by the pairs of adjacent words that they share.

A sketch cannot show this: it is too coarse to tell one added word from a chance resemblance.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.data.checks.features import Rows
from genbound.data.dataset import Features

SHORT_TEXT = 25  # characters. Many people may write "ok" or "no comment".
UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character is a word here
WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")

_QUERIES = 200  # Near-copies are sought for this many rows,
_SAMPLE = 2000  # among this many rows, and among those that begin or end as a query does.
_END = 16  # characters that make a text's beginning, or its end
_LONGEST = 1000  # Of a longer text, this many characters are read, half from each end.
_MOST_COPIES = 30  # More texts than this that resemble each other are taken for a standard form.
_SIMILAR = 0.7  # A near-copy has a higher similarity than this,
_DROP = 0.5  # and the similarity falls by more than this from the last near-copy to the next text.
_COPIED_SHARE = 0.1  # Near-copies are reported if a larger share of the rows has one.


def have_near_copied_texts(X: Features, rows: Rows, without: Collection[Any] = ()) -> bool:
    """Return whether many of these rows have a text that differs only a little from another's.

    Short texts and exact copies are ignored. `without` names columns to leave out.
    """
    sample = np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE), replace=False)
    column = _text_column(X, sample, without)
    if column is None:
        return False
    sampled = column.iloc[sample].tolist()
    queries = [text for text in sampled[:_QUERIES] if _is_long(text)]
    if not queries:
        return False
    others = [text for text in sampled if _is_long(text)]
    if len(rows) > _SAMPLE:
        others += _with_the_same_ends(queries, column.to_numpy(object)[rows])
    similarities = _similarities(queries, list(dict.fromkeys(others)))
    # Each query is most similar to itself, so the first column is dropped.
    nearest = -np.sort(-similarities, axis=1)[:, 1 : _MOST_COPIES + 2]
    inner, outer = nearest[:, :-1], nearest[:, 1:]
    has_copy = ((inner > _SIMILAR) & (inner - outer > _DROP)).any(axis=1)
    return bool(has_copy.sum() > _COPIED_SHARE * min(len(rows), _QUERIES))


def _is_long(cell: object) -> bool:
    """Return whether a cell holds a text that is too long to recur by chance."""
    return isinstance(cell, str) and len(cell) >= SHORT_TEXT


def _text_column(X: Features, sample: Rows, without: Collection[Any]) -> pd.Series | None:
    """Return the column whose distinct texts are longest in all, in the sampled rows, or None."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "OU":
        X = pd.DataFrame(X.reshape(len(X), -1), dtype=object, copy=False)
    if not isinstance(X, pd.DataFrame):
        return None
    longest, most_characters = None, 0
    for name, column in X.items():
        if column.dtype.kind in "OU" and name not in without:
            characters = sum(map(len, set(filter(_is_long, column.iloc[sample]))))
            if characters > most_characters:
                longest, most_characters = column, characters
    return longest


def _with_the_same_ends(queries: list[str], cells: NDArray[Any]) -> list[str]:
    """Return the texts that begin or end as a query does, and only a few for each such end.

    A small change seldom touches both ends, and this is far quicker than reading every word.
    """
    starts, ends = {text[:_END] for text in queries}, {text[-_END:] for text in queries}
    found = defaultdict(list)
    for cell in cells.tolist():
        if isinstance(cell, str):
            if cell[:_END] in starts:
                found[cell[:_END]].append(cell)
            if cell[-_END:] in ends:
                found[cell[-_END:]].append(cell)
    return [text for texts in found.values() for text in texts[: _MOST_COPIES + 2]]


def _similarities(queries: list[str], texts: list[str]) -> NDArray[np.float64]:
    """Return (queries, texts) cosines between pairs of words, which are weighted by their rarity.

    A pair that is in every text has no weight, so a shared template does not make texts similar.
    """
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.preprocessing import normalize

    half = _LONGEST // 2
    cut = [text if len(text) <= _LONGEST else f"{text[:half]} {text[-half:]}" for text in texts]
    pairs = HashingVectorizer(
        token_pattern=WORD.pattern, ngram_range=(2, 2), binary=True, norm=None
    ).transform(cut)
    pairs.data = np.log(len(texts) / np.bincount(pairs.indices)[pairs.indices])
    pairs = normalize(pairs)
    return np.asarray((pairs[[texts.index(query) for query in queries]] @ pairs.T).toarray())
