"""A folder of class folders becomes one array of pixels, whatever its images are like."""

import os
import sys

import numpy as np
import pytest
from PIL import Image, ImageFile

from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError

NOISE = np.random.default_rng(0).integers(0, 256, (40, 60, 3), dtype=np.uint8)


def save(path, image=None, **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("L", (6, 4), 100)).save(path, **settings)


def fill(root, classes=("cat", "dog"), image=None):
    for name in classes:
        for number in range(3):
            save(root / name / f"{number}.png", image)
    return root


def read(path, **options):
    return read_dataset(path, ReadOptions(**options))


def test_pixels_labels_and_ids(tmp_path):
    fill(tmp_path, image=Image.fromarray(NOISE))
    save(tmp_path / "cat/indoor/a.PNG", Image.fromarray(255 - NOISE))
    data = read(tmp_path)
    assert list(data.index[2:5]) == ["cat/2.png", "cat/indoor/a.PNG", "dog/0.png"]
    assert list(data.targets) == [0] * 4 + [1] * 3
    assert data.X.dtype == np.uint8
    assert np.array_equal(data.X, [NOISE] * 3 + [255 - NOISE] + [NOISE] * 3)
    assert data.notes == ("Read 7 colour images of 60×40 pixels from 2 folders.",)


def test_clutter_is_no_class_and_shifts_no_label(tmp_path):
    clean = read(fill(tmp_path))
    fill(tmp_path, [".ipynb_checkpoints", "__MACOSX", "cat/.ipynb_checkpoints"])
    save(tmp_path / "overview.png")
    (tmp_path / "ant").mkdir()
    (tmp_path / "bee").mkdir()
    for name in (".DS_Store", "cat/._0.png", "cat/Thumbs.db", "bee/notes.txt", "dog/a.heic"):
        (tmp_path / name).write_text("x")
    data = read(tmp_path)
    assert data.classes == ("cat", "dog")
    assert data.index.equals(clean.index)
    assert np.array_equal(data.targets, clean.targets)
    for told in ("bee/notes.txt", "overview.png"):
        assert told in " ".join(data.notes)
    assert [caution.name for caution in data.cautions] == ["images_left_out"]


def test_every_mode_and_size_gives_one_shape_and_scale(tmp_path):
    grey = Image.new("L", (9, 9), 100)
    deep = Image.fromarray(np.full((20, 30), 100 * 257, np.uint16))
    images = {
        "grey.png": grey,
        "palette.png": grey.convert("P").resize((12, 10)),
        "rgba.png": Image.new("RGBA", (11, 13), (100, 100, 100, 255)),
        "half.png": Image.new("LA", (14, 14), (0, 155)),
        "cmyk.jpg": Image.new("CMYK", (16, 16), (0, 0, 0, 155)),
        "deep.png": deep,
        "deep.tif": deep,
        "deep.pgm": deep,
        "float.tif": Image.new("F", (8, 8), 100 / 255),
    }
    for number, (name, image) in enumerate(images.items()):
        save(tmp_path / "ab"[number % 2] / name, image)
    data = read(tmp_path)
    assert data.X.shape == (9, 14, 14, 3)
    assert np.abs(data.X.astype(int) - 100).max() <= 1
    for told in ("9 images converted to opaque 8-bit colour", "8 images resized"):
        assert told in data.notes[-1]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_exif_rotation_is_applied_once(tmp_path, suffix):
    upright = np.zeros((32, 16), np.uint8)
    upright[:16, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("a/0", "a/1", "b/0", "b/1"):
        save(tmp_path / f"{name}.{suffix}", Image.fromarray(np.rot90(upright)), exif=exif)
    assert np.array_equal(read(tmp_path).X[0, ..., 0] > 128, upright > 128)


def test_twelve_bit_images_get_a_caution(tmp_path):
    fill(tmp_path, image=Image.fromarray(np.full((4, 4), 4095, np.uint16)))
    assert [caution.name for caution in read(tmp_path).cautions] == ["dark_images"]


def test_image_size(tmp_path, sized):
    assert np.array_equal(read_dataset(fill(tmp_path), sized(5)).X, np.full((6, 5, 5, 1), 100))
    with pytest.raises(GenboundError, match="--image-size"):
        read_dataset(tmp_path, sized(0))


def test_lone_folders_above_the_classes(tmp_path):
    fill(tmp_path / "pets/pets")
    data = read(tmp_path)
    assert (data.classes, data.index[0]) == (("cat", "dog"), "pets/pets/cat/0.png")


@pytest.mark.parametrize("parts", [("train", "test"), ("seg_train", "Validation")])
def test_a_ready_made_split_is_refused(tmp_path, parts):
    for part in parts:
        fill(tmp_path / part)
    with pytest.raises(GenboundError, match=f"name '.*{parts[0]}' instead"):
        read(tmp_path)


def test_a_train_is_a_class(tmp_path):
    assert len(read(fill(tmp_path, ["bus", "train", "test_tube", "freight_train"])).classes) == 4


@pytest.mark.parametrize("where", ["", "cat"])
def test_images_without_classes(tmp_path, where):
    with pytest.raises(GenboundError, match="not sorted into classes"):
        read(fill(tmp_path, ["cat"]) / where)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "gif", "webp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_truncated_image_is_named(tmp_path, suffix, kept):
    path = fill(tmp_path) / f"dog/cut.{suffix}"
    save(path, Image.fromarray(NOISE))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(GenboundError, match=f"1 image: 'dog/cut.{suffix}'"):
        read(tmp_path)


def test_values_of_unknown_scale_are_refused(tmp_path):
    save(fill(tmp_path) / "cat/depth.tif", Image.new("F", (6, 4), 700.0))
    with pytest.raises(GenboundError, match=r"depth\.tif.*700"):
        read(tmp_path)


def test_too_large_is_refused_before_decoding(tmp_path, monkeypatch):
    fill(tmp_path)
    monkeypatch.setattr("genbound.capacity.free_memory", lambda: 200)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))
    with pytest.raises(GenboundError, match=r"free memory.*--image-size"):
        read(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs links and names of any bytes")
def test_links_and_odd_names(tmp_path):
    root = fill(tmp_path / "pets")
    (root / "fox").symlink_to(fill(tmp_path / "wild") / "dog")
    (root / "cat/loop").symlink_to(root)
    save(root / "cat" / os.fsdecode(b"caf\xe9.png"))
    data = read(root)
    assert (len(data), data.classes) == (10, ("cat", "dog", "fox"))
    assert "cat/caf\\xe9.png" in data.index


def test_regression_on_folders_named_by_numbers(tmp_path):
    assert list(read(fill(tmp_path, ["10", "2.5"]), task="regression").y[2:4]) == [10, 2.5]
    with pytest.raises(GenboundError, match="needs numbers"):
        read(fill(tmp_path), task="regression")


@pytest.mark.parametrize(
    ("options", "flag"),
    [({"target": "y"}, "--target"), ({"groups": "g"}, "--groups"), ({"header_row": 0}, "-row")],
)
def test_options_for_tables_are_refused(tmp_path, options, flag):
    for source in (fill(tmp_path), "mnist"):
        with pytest.raises(GenboundError, match=flag):
            read(source, **options)


def test_other_sources_are_left_alone(tmp_path):
    (tmp_path / "images_idx3.csv").write_text("a,b\n" + "1,x\n2,y\n" * 2)
    assert read(tmp_path / "images_idx3.csv", target="b").classes == ("x", "y")
    refusals = {tmp_path: "without images", tmp_path / "missing": "no file", "wine": "no column"}
    for source, message in refusals.items():
        with pytest.raises(GenboundError, match=message):
            read(source, target="b")
