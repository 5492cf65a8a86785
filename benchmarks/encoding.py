"""Time genbound's encoding of short texts against `SentenceTransformer.encode`.

Both load MiniLM, which is downloaded once. genbound also hashes the model and caches the features.
"""

import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sentence_transformers import SentenceTransformer

from benchmarks.harness import Ratio, timed
from genbound.data.source import as_dataset
from genbound.learners.encoders.encoder import encode_dataset

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = 2000


def run() -> list[Ratio]:
    """Return genbound's time over the library's, for made-up texts of 5 to 25 words."""
    generator = np.random.default_rng(0)
    vocabulary = SentenceTransformer(MODEL).tokenizer.get_vocab()
    words = sorted(word for word in vocabulary if word.isalpha() and word.isascii())
    texts = [" ".join(generator.choice(words, size)) for size in generator.integers(5, 26, TEXTS)]
    dataset = as_dataset(pd.DataFrame({"text": texts}), np.arange(TEXTS) % 2, task=None)
    theirs = timed(lambda: SentenceTransformer(MODEL).encode(texts))
    with (
        tempfile.TemporaryDirectory() as empty,
        mock.patch("platformdirs.user_cache_path", return_value=Path(empty)),
    ):
        ours = timed(lambda: encode_dataset(dataset, MODEL))
    detail = f"{ours:.1f} s against {theirs:.1f} s"
    return [Ratio(f"{TEXTS:,} texts, time over the library's", ours / theirs, "≤ 1.2", detail)]
