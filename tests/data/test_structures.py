"""A column of vectors is numbers, one of images is images, and other structures are refused."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image

import genbound
from genbound.data.fingerprint import data_fingerprint
from genbound.data.source import ReadOptions, as_dataset, as_features, read_dataset
from genbound.data.structures import image_columns
from genbound.errors import GenboundError

RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.integers(-99, 99, (6, 30)) / 8
PIXELS = RANDOM.integers(0, 256, (6, 5, 4, 3), dtype=np.uint8)
LABELS = list("ababab")


def table(cells, **others):
    return pd.DataFrame({**others, "v": pd.Series(list(cells), dtype=object), "y": LABELS})


def saved(frame, path, **options):
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    else:
        (frame.to_excel if path.suffix == ".xlsx" else frame.to_csv)(path, index=False)
    return read_dataset(path, ReadOptions(target="y", **options))


def given(X, **options):
    return as_dataset(X, "y", task=None, **options)


def spread(vectors, **others):
    columns = {f"v.{item}": values for item, values in enumerate(vectors.T)}
    return data_fingerprint(given(pd.DataFrame({**others, **columns, "y": LABELS})))


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "csv", "xlsx"])
def test_vectors_in_files_are_columns_of_numbers(tmp_path, suffix):
    cells, vectors = VECTORS.tolist(), VECTORS.copy()
    cells[0], cells[2][1], vectors[0], vectors[2, 1] = None, None, np.nan, np.nan
    dataset = saved(table(cells, text=list("pqrstu")), tmp_path / f"t.{suffix}")
    assert data_fingerprint(dataset) == spread(vectors, text=list("pqrstu"))
    assert "vectors as 30 columns of numbers in 'v'" in " ".join(dataset.notes)


@pytest.mark.parametrize("form", [np.array, lambda row: list(row.astype(np.float32))])
def test_vectors_as_numpy_prints_them(tmp_path, form):
    assert data_fingerprint(saved(table(map(form, VECTORS)), tmp_path / "t.csv")) == spread(VECTORS)


@pytest.mark.parametrize("form", [list, tuple, np.float16, np.float32, str])
def test_vectors_in_a_dataframe_or_a_series(form):
    frame = table(map(form, VECTORS.tolist())).set_axis(list("uvwxyz"))
    assert data_fingerprint(given(frame)) == spread(VECTORS)
    assert np.array_equal(as_dataset(frame["v"], LABELS, task=None).X, VECTORS)
    assert as_features(frame[["v"]]).equals(given(frame).X)


def test_vectors_in_arrow_and_polars():
    pl = pytest.importorskip("polars")
    for kind in (pa.list_(pa.float32()), pa.list_(pa.float64(), 30), pa.large_list(pa.float64())):
        arrow = pa.table({"v": pa.array(VECTORS.tolist(), kind), "y": LABELS})
        for X in (arrow, pl.from_arrow(arrow), arrow.to_pandas(types_mapper=pd.ArrowDtype)):
            assert data_fingerprint(given(X)) == spread(VECTORS)
        dataset = given(pl.from_arrow(arrow))
        assert np.array_equal(dataset.table_kind.restore(dataset.X).to_numpy(), VECTORS)


def test_embeddings_are_learnt_from(tmp_path):
    y = np.arange(200) % 3
    vectors = np.eye(16)[y] * 8 + np.random.default_rng(0).normal(size=(200, 16))
    pd.DataFrame({"v": list(vectors), "y": y}).to_parquet(tmp_path / "t.parquet")
    run = genbound.measure("linear", tmp_path / "t.parquet", "y", splits=4, jobs=1, progress=False)
    assert run.summary().heldout_loss.mean < 0.03


@pytest.mark.parametrize(
    "form",
    [png, Image.fromarray, np.array, lambda pixels: {"bytes": png(pixels), "path": None}],
)
def test_a_column_of_images_is_pixels(form):
    dataset = given(table(map(form, PIXELS)))
    assert dataset.X.dtype == np.uint8
    assert np.array_equal(dataset.X, PIXELS)


def test_images_in_parquet(tmp_path):
    (tmp_path / "0.png").write_bytes(png(PIXELS[0]))
    cells = [{"bytes": png(PIXELS[row]) if row else None, "path": f"{row}.png"} for row in range(6)]
    frame, path = table(cells, id=list("pqrstu")), tmp_path / "t.parquet"
    dataset = saved(frame, path, id_column="id")
    assert np.array_equal(dataset.X, PIXELS)
    assert dataset.index.tolist() == list("pqrstu")
    assert saved(frame, path, ignore=("id",), image_size=2).X.shape == (6, 2, 2, 3)
    with pytest.raises(GenboundError, match="--image-size is for images"):
        saved(frame, path, ignore=("v",), image_size=2)


def test_images_beside_other_features_stay_a_column():
    first, again, other = (
        given(table(map(png, pixels), age=range(6))) for pixels in (PIXELS, PIXELS, PIXELS[::-1])
    )
    assert image_columns(first.X) == ["v"]
    assert np.array_equal(np.stack(first.X["v"].map(np.asarray).tolist()), PIXELS)
    assert data_fingerprint(first) == data_fingerprint(again) != data_fingerprint(other)


@pytest.mark.parametrize(
    ("cells", "suffixes", "message"),
    [
        ([["a", "b"]] * 6, "parquet jsonl", "'v' holds structures"),
        ([[[1, 2], [3, 4]]] * 6, "parquet jsonl csv", "'v' holds (structures|vectors, but)"),
        ([{"a": 1}] * 6, "parquet", "'v' holds structures"),
        ([{"bytes": b"RIFF\0\0\0\0WAVE", "path": "a.wav"}] * 6, "parquet", "'v' holds structures"),
        ([b"\x80\0"] * 6, "parquet", "'v' holds structures"),
        ([[]] * 6, "parquet jsonl", "'v' holds structures"),
        ([[1, 2]] * 5 + ["text"], "jsonl csv", "'v' holds (structures|vectors, but)"),
        ([[1, 2]] * 5 + [[1, 2, 3]], "parquet jsonl csv", "2 numbers in row 0 and of 3 in row 5"),
        ([np.zeros(2000)] * 6, "csv", r"'v' holds vectors, but .*'\.\.\.'"),
        ([png(PIXELS[0])] * 5 + [None], "parquet", "1 image: 'row 5'.*column 'v'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_structures_are_refused_by_name(tmp_path, cells, suffixes, message):
    frame = table(cells, x=range(6))
    for suffix in suffixes.split():
        with pytest.raises(GenboundError, match=message):
            saved(frame, tmp_path / f"t.{suffix}")
        assert list(saved(frame, tmp_path / f"t.{suffix}", ignore=("v",)).X) == ["x"]


def test_a_learner_that_takes_structures_can_have_them():
    frame = table([{"a", "b"}] * 6)
    with pytest.raises(GenboundError, match="'v' holds structures"):
        given(frame)
    assert given(frame, unpack=False).X["v"].tolist() == [{"a", "b"}] * 6


@pytest.mark.parametrize("cell", ["[0, 10)", "[0-10]", "[1]", "[a, b]", "[1, 2] and so on"])
def test_other_text_in_brackets_is_text(tmp_path, cell):
    assert saved(table([cell] * 6), tmp_path / "t.csv").X["v"].tolist() == [cell] * 6


def test_items_do_not_replace_other_columns():
    with pytest.raises(GenboundError, match=r"names of other columns: 'v\.1'"):
        given(table(VECTORS, **{"v.1": range(6)}))


def test_float16_in_any_role(tmp_path):
    half = np.float16([0.5, 1.5, 2.5, 3.5] * 5)
    frame = pd.DataFrame({"x": half, "g": half * 2, "id": half, "y": half})
    pyarrow.parquet.write_table(pa.table(frame), tmp_path / "t.parquet")
    options = ReadOptions(target="y", groups="g", id_column="id")
    wide = data_fingerprint(given(frame.drop(columns="id").astype(float), groups="g"))
    assert data_fingerprint(read_dataset(tmp_path / "t.parquet", options)) == wide
    assert data_fingerprint(given(frame.drop(columns="id"), groups="g")) == wide
    runs = (
        genbound.measure("linear", X[["x"]], X["y"], splits=2, jobs=1, progress=False)
        for X in (frame, frame.astype(np.float32))
    )
    assert len({run.summary().heldout_loss.mean for run in runs}) == 1
