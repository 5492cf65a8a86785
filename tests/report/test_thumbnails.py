"""A run keeps small copies of a few images, for its page of rows."""

import base64
import io
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import genbound
from genbound.display.html import html
from genbound.runs.thumbnails import MOST_ROWS, read_thumbnails, store_thumbnails


@pytest.fixture
def pictured(made, tmp_path):
    return genbound.load(shutil.copytree(made.root / "images", tmp_path / "run"))


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)))


def test_each_listed_row_shows_its_own_image(made):
    source = (made.root / "images/rows.html").read_text(encoding="utf-8")
    shown = re.findall(r'<img src="data:image/png;base64,([^"]+)" alt="row (\d+)"', source)
    assert len(shown) == source.count('data-heading="row"') >= 12
    for encoded, row in shown:
        np.testing.assert_array_equal(pixels(base64.b64decode(encoded)), made.images[int(row)])


def test_a_large_set_takes_bounded_room(pictured):
    X = np.broadcast_to(np.uint8(200), (100_000, 96, 96, 3))
    store_thumbnails(pictured._folder, X, range(len(X)))
    assert (pictured.path / "thumbnails.npz").stat().st_size < 3.2e6
    assert len(read_thumbnails(pictured._folder)) == MOST_ROWS


def test_standardized_images_with_channels_first(pictured):
    X = np.full((2, 3, 5, 8), -1.5)
    X[1, 0, 2, 7], X[1, 1, 0, 0] = 2.5, np.nan
    store_thumbnails(pictured._folder, X, [0, 1])
    expected = np.zeros((5, 8, 3))
    expected[2, 7] = 255, 0, 0
    np.testing.assert_array_equal(pixels(read_thumbnails(pictured._folder)[1]), expected)


@pytest.mark.parametrize("X", [None, np.zeros((120, 5))], ids=["declined", "a table"])
def test_without_images_none_are_kept(pictured, X):
    store_thumbnails(pictured._folder, X, [0, 1])
    assert not (pictured.path / "thumbnails.npz").exists()
    assert b"<img" not in html(pictured.summary()._page())


def test_damaged_thumbnails_cost_only_the_pictures(pictured):
    (pictured.path / "thumbnails.npz").write_bytes(b"PK")
    page = html(pictured.summary()._page())
    assert b"The most memorized" in page
    assert b"<img" not in page
