"""IDX files are read with their labels, and a damaged file is refused by name."""

import gzip
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError

X = np.random.default_rng(0).integers(0, 256, (6, 3, 2), dtype=np.uint8)
Y = np.array([0, 1, 7, 0, 1, 7])
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def read(path):
    return read_dataset(path, ReadOptions())


@pytest.fixture
def pair(tmp_path, idx_bytes):
    (tmp_path / IMAGES).write_bytes(idx_bytes(X))
    (tmp_path / LABELS).write_bytes(idx_bytes(Y))
    return tmp_path


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "names",
    [
        (IMAGES + ".gz", LABELS),
        ("t10k-images.idx3-ubyte", "t10k-labels.idx1-ubyte.gz"),
        ("images.idx", "labels.idx"),
    ],
)
def test_a_file_or_its_folder(tmp_path, idx_bytes, names, pack):
    for name, array in zip(names, (X, Y), strict=True):
        (tmp_path / name).write_bytes(pack(idx_bytes(array)))
    for data in (read(tmp_path), read(tmp_path / names[0])):
        assert np.array_equal(data.X, X[..., None])
        assert (list(data.y), data.classes) == (list(Y), (0, 1, 7))


def test_colour_with_wide_labels_recognised_by_content(tmp_path, idx_bytes, sized):
    colour = np.broadcast_to([10, 20, 30], (4, 2, 2, 3))
    (tmp_path / "images.bin").write_bytes(idx_bytes(colour))
    (tmp_path / "labels.bin").write_bytes(b"\0\0\x0c\x01" + struct.pack(">5i", 4, 300, 1, 300, 1))
    data = read_dataset(tmp_path / "images.bin", sized(5))
    assert np.array_equal(data.X, np.broadcast_to([10, 20, 30], (4, 5, 5, 3)))
    assert data.classes == (1, 300)


def test_a_folder_gives_its_training_pair(pair, idx_bytes):
    (pair / "t10k-images-idx3-ubyte").write_bytes(idx_bytes(X[:4]))
    (pair / f"{IMAGES}.gz").write_bytes(gzip.compress(idx_bytes(X)))
    assert len(read(pair)) == 6
    (pair / f"other-{IMAGES}").write_bytes(idx_bytes(X))
    with pytest.raises(GenboundError, match="several IDX files"):
        read(pair)


def test_labels_named_mismatched_or_missing(pair, idx_bytes):
    with pytest.raises(GenboundError, match="Name the file of images"):
        read(pair / LABELS)
    (pair / LABELS).write_bytes(idx_bytes(Y[:5]))
    with pytest.raises(GenboundError, match=f"6 images but '{LABELS}' has 5"):
        read(pair)
    (pair / LABELS).unlink()
    with pytest.raises(GenboundError, match=f"{IMAGES}' has no labels"):
        read(pair)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_truncation_is_named(pair, idx_bytes, pack):
    whole = pack(idx_bytes(X))
    for length in range(len(whole)):
        (pair / IMAGES).write_bytes(whole[:length])
        with pytest.raises(GenboundError, match=IMAGES):
            read(pair)


@pytest.mark.parametrize(
    ("shape", "body"), [((2**32 - 1,) * 3, 36), ((6, 4000, 4000), 36), ((6, 3, 2), 20_000_000)]
)
def test_memory_is_bounded_by_both_header_and_content(pair, shape, body):
    content = b"\0\0\x08\x03" + struct.pack(">3I", *shape) + bytes(body)
    (pair / IMAGES).write_bytes(gzip.compress(content, 1))
    tracemalloc.start()
    try:
        with pytest.raises(GenboundError, match=f"{IMAGES}.*in its header"):
            read(pair)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    name=st.sampled_from([IMAGES, LABELS]),
    packed=st.booleans(),
    edits=st.lists(
        st.tuples(st.integers(0, 80), st.integers(0, 2), st.binary(max_size=2)), max_size=3
    ),
)
def test_damaged_bytes_are_named_or_read_as_written(pair, idx_bytes, name, packed, edits):
    files = {IMAGES: idx_bytes(X), LABELS: idx_bytes(Y)}
    damaged = bytearray(gzip.compress(files[name], mtime=0) if packed else files[name])
    for place, removed, added in edits:
        start = place % (len(damaged) + 1)
        damaged[start : start + removed] = added
    for file, content in (files | {name: damaged}).items():
        (pair / file).write_bytes(content)
    try:
        data, message = read(pair), ""
    except GenboundError as error:
        data, message = None, str(error)
    if data is None:
        assert name in message
    else:  # gzip's checksum lets no change through; a plain file has none
        written = files if packed else files | {name: damaged}
        assert data.X.tobytes() == written[IMAGES][16:]
        assert list(data.y) == list(written[LABELS][8:])
