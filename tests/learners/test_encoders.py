import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression
from support import certify, run, warned

from genbound import GenboundError
from genbound.data.source import as_dataset
from genbound.learners import encoders

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXT, IMAGES = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"
TWO = {"supersamples": 1, "splits": 2}
# No word is used twice, so only a model that knows their meaning can tell the classes.
THINGS = [
    *("brown dog", "red apple", "grey wolf", "ripe banana", "wild horse", "sweet mango"),
    *("young tiger", "juicy peach", "big lion", "sour lemon", "furry cat", "fresh strawberry"),
    *("swift fox", "green pear", "polar bear", "dark cherry", "old elephant", "dried apricot"),
    *("spotted leopard", "purple plum", "tall giraffe", "sliced pineapple"),
    *("striped zebra", "seedless grapes"),
]
KINDS = np.array(["animal", "fruit"] * 12)
TABLE = pd.DataFrame({"size": 1.0, "thing": THINGS, "shop": ["a", "a", "b", "b"] * 6})


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.getbasetemp() / "encoded"
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: folder)


def encoded(X, model):
    try:
        return encoders.encode_dataset(as_dataset(X, np.arange(len(X)) % 2, task=None), model)
    except GenboundError as error:
        if "Cannot load" in str(error) and model in (TEXT, IMAGES):
            pytest.skip(str(error))
        raise


def test_text_gets_the_model_cards_features_whatever_its_neighbours():
    result = encoded(TABLE, TEXT)
    X = result.dataset.X
    assert "first 256 tokens" in result.dataset.notes[-1]
    assert list(X) == ["size", *(f"thing.{item}" for item in range(384)), "shop"]
    tokens = transformers.AutoTokenizer.from_pretrained(TEXT)(
        THINGS, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        states = transformers.AutoModel.from_pretrained(TEXT)(**tokens).last_hidden_state
    sums = (states * tokens["attention_mask"][..., None]).sum(1)
    np.testing.assert_allclose(X.filter(like="thing"), sums / sums.norm(dim=1)[:, None], atol=1e-5)
    others = TABLE[2:5].assign(thing=["word " * 900, THINGS[3], None])
    pd.testing.assert_series_equal(
        result.encoder.transform(others).loc[3], X.loc[3], check_exact=True
    )


def test_a_run_is_encoded_once_and_resumes_with_the_same_model_alone(tmp_path, monkeypatch):
    stored = encoded(TABLE, TEXT).encoder
    monkeypatch.setattr(encoders, "_load", None)

    def measured(encoder):
        return run("linear", TABLE, KINDS, encoder=encoder, out=tmp_path / "run", **TWO).summary()

    result = measured(TEXT)
    assert (
        result.heldout_loss.mean
        < 0.15
        < run("linear", TABLE, KINDS, **TWO).summary().heldout_loss.mean
    )
    assert TEXT in warned(result)["pretrained"]
    copy = shutil.copytree(encoders._folder(TEXT, stored.revision), tmp_path / "copy")
    assert measured(copy).heldout_loss == result.heldout_loss
    with pytest.raises(GenboundError, match="encoder"):
        measured(None)
    monkeypatch.undo()
    (copy / "sentence_bert_config.json").write_text('{"max_seq_length": 3}')
    with pytest.raises(GenboundError, match="encoder"):
        measured(copy)


def test_a_certificate_encodes_new_rows_and_counts_the_encoder_as_pretrained(tmp_path):
    encoded(TABLE, TEXT)
    made = certify(LogisticRegression(C=100), THINGS, KINDS, encoder=TEXT, out=tmp_path / "made")
    assert TEXT in warned(made)["pretrained"]
    assert made.predict(["a goat", "some oranges"]).tolist() == ["animal", "fruit"]


def test_images_in_an_array_or_a_column_get_the_models_pooled_features():
    pixels = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    result = encoded(pixels, IMAGES)
    processor = transformers.AutoImageProcessor.from_pretrained(IMAGES)
    with torch.no_grad():
        inputs = processor(Image.fromarray(pixels[1]), return_tensors="pt")
        expected = transformers.AutoModel.from_pretrained(IMAGES)(**inputs).pooler_output[0]
    np.testing.assert_allclose(result.dataset.X[1], expected, atol=1e-4)
    np.testing.assert_array_equal(result.encoder.transform(pixels / 255), result.dataset.X)
    column = pd.DataFrame({"size": 1.0, "photo": list(pixels)})
    np.testing.assert_array_equal(encoded(column, IMAGES).dataset.X.iloc[:, 1:], result.dataset.X)
    with pytest.raises(GenboundError, match="from 0 to 255"):
        result.encoder.transform(pixels - 0.5)


@pytest.mark.parametrize(
    ("X", "model", "message"),
    [
        (TABLE, IMAGES, "has no images"),
        (np.eye(4), TEXT, "no column of free text"),
        (TABLE, ".", "lacks config.json"),
        (TABLE, "no such folder/x/y", "Cannot load"),
    ],
)
def test_what_cannot_be_encoded(X, model, message):
    with pytest.raises(GenboundError, match=message):
        encoded(X, model)


def test_the_cache_tells_keys_and_rows_apart_and_mends_damage(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    computed = []

    def lengths(rows, key):
        def compute(chunk):
            computed.append(len(chunk))
            return np.float32([[len(text)] for text in chunk])

        return encoders.cached_features(np.array(rows, object), compute, key=key).ravel().tolist()

    assert lengths(["ab", "c"], "cpu") == lengths(["ab", "c"], "cpu") == [2, 1]
    assert computed == [2]
    assert lengths(["a", "bc"], "cpu") == lengths(["a", "bc"], "cuda") == [1, 2]
    for file in tmp_path.rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:-30])
    assert lengths(["ab", "c"], "cpu") == [2, 1]
    assert computed == [2] * 4
