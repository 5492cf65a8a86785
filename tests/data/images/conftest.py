"""These fixtures keep the tests of images off the network, and write small IDX files."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from genbound.data.published import NAMED_SETS
from genbound.data.source import ReadOptions


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """No test can reach a set's real home or the user's own cache."""
    for name, published in NAMED_SETS.items():
        monkeypatch.setitem(NAMED_SETS, name, replace(published, homes=()))
    folder = tmp_path / "cache"
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: folder)
    return folder


@pytest.fixture(scope="session")
def idx_bytes():
    def encode(array):
        sizes = struct.pack(f">{array.ndim}I", *array.shape)
        return bytes([0, 0, 8, array.ndim]) + sizes + array.astype(np.uint8).tobytes()

    return encode


@pytest.fixture(scope="session")
def sized():
    return lambda side: ReadOptions(image_size=side)
