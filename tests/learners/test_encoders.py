"""Pretrained encoders, on tiny models with random weights. Nothing is downloaded."""

import json
import shutil
import stat
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.neighbors import KNeighborsClassifier
from support import certify, run, warned

from genbound import GenboundError
from genbound.data.source import as_dataset
from genbound.learners import encoders
from genbound.learners.encoders import cache

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
sentence_transformers = pytest.importorskip("sentence_transformers")

import huggingface_hub  # noqa: E402
import tiny_models  # noqa: E402
from sentence_transformers import SentenceTransformer  # noqa: E402
from sentence_transformers.sentence_transformer import modules  # noqa: E402
from tiny_models import LIMIT, PIXELS, TEXTS, WIDTH  # noqa: E402
from transformers.models.auto.image_processing_auto import AutoImageProcessor  # noqa: E402

TWO = {"supersamples": 1, "splits": 2}
KINDS = np.arange(len(TEXTS)) % 2
TABLE = pd.DataFrame({"size": 1.0, "thing": TEXTS})


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def bert(tmp_path):
    return tiny_models.bert(tmp_path / "bert")


def encoded(X, model):
    return encoders.encode_dataset(as_dataset(X, np.arange(len(X)) % 2, task=None), model)


def features(X, model):
    return encoded(X, model).dataset.X


def each_alone(folder, texts):
    model = SentenceTransformer(str(folder), local_files_only=True)
    model.tokenizer.pad_token = model.tokenizer.pad_token or model.tokenizer.eos_token
    return model.encode(texts, batch_size=1)


def sentence_model(base, pooling="mean", after=(), include_prompt=True, **settings):
    pool = modules.Pooling(WIDTH, pooling, include_prompt=include_prompt)
    layers = [modules.Transformer(str(base)), pool, *after]
    folder = base.with_name("sentences")
    model = SentenceTransformer(modules=layers, local_files_only=True, **settings)
    model.save(str(folder), create_model_card=False)
    return folder


PROMPT = {"prompts": {"kind": "red dog "}, "default_prompt_name": "kind"}
SENTENCE_MODELS = {
    "first token": lambda base: sentence_model(base, "cls"),
    "last token": lambda base: sentence_model(base, "lasttoken"),
    "largest": lambda base: sentence_model(base, "max"),
    "dense": lambda base: sentence_model(base, after=[modules.Dense(WIDTH, 3)]),
    "unit length": lambda base: sentence_model(base, after=[modules.Normalize()]),
    "prompt": lambda base: sentence_model(base, **PROMPT),
    "prompt left out of the mean": lambda base: sentence_model(base, "mean", (), False, **PROMPT),
    "fewer dimensions": lambda base: sentence_model(base, truncate_dim=4),
    "no settings": lambda base: base,
}


@pytest.mark.parametrize("name", SENTENCE_MODELS)
def test_texts_get_the_features_of_sentence_transformers(name, bert):
    folder, texts = SENTENCE_MODELS[name](bert), [*TEXTS, "", "cat " * (LIMIT - 4)]
    np.testing.assert_allclose(features(texts, folder), each_alone(folder, texts), atol=1e-5)


@pytest.mark.parametrize("build", [tiny_models.gpt2, tiny_models.t5, tiny_models.clip])
def test_other_architectures_encode_text(build, tmp_path):
    folder = build(tmp_path / "model")
    found = features([*TEXTS, "", "cat " * 100], folder)
    np.testing.assert_allclose(found[:-2], each_alone(folder, TEXTS), atol=1e-5)
    assert np.isfinite(found).all()


def test_a_text_without_tokens_gets_zeros(tmp_path):
    made = encoded(TEXTS, tiny_models.gpt2(tmp_path / "model")).encoder
    np.testing.assert_array_equal(made.transform(["", ""]), np.zeros((2, WIDTH)))
    assert made.transform(np.array([], object)).shape == (0, WIDTH)


def test_a_text_that_names_an_image_stays_text(tmp_path, monkeypatch):
    folder = tiny_models.clip(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    texts = ["cat.png", "dog.png", "fox.png", "red.png"]
    without_files = each_alone(folder, texts)
    for name, pixels in zip(texts, PIXELS, strict=False):
        Image.fromarray(pixels).save(name)
    np.testing.assert_allclose(features(texts, folder), without_files, atol=1e-5)


@pytest.mark.parametrize(("settings", "room"), [({}, LIMIT - 2), (PROMPT, LIMIT - 4)])
def test_a_long_text_is_the_mean_of_its_windows(settings, room, bert):
    folder = sentence_model(bert, "cls", [modules.Dense(WIDTH, 3)], **settings)
    windows = [" ".join([word] * room) for word in ("cat", "dog", "fox")]
    found = features([" ".join(windows), *windows], folder)
    expected = each_alone(folder, windows)
    np.testing.assert_allclose(found, [expected.mean(axis=0), *expected], atol=1e-5)


@pytest.mark.parametrize(
    "text",
    ["cat " * 99, "cat,dog;" * 40, "a " * 60 + "\n" * 900 + "fox", "猫" * 70, "a " * (LIMIT - 1)],
    ids=["words", "no spaces", "uneven", "one token a letter", "one token too many"],
)
def test_windows_cover_a_text_and_each_fits(text, bert, monkeypatch):
    seen, encode = [], SentenceTransformer.encode
    made = encoded(TEXTS, bert).encoder

    def recording(model, texts, **options):
        seen.extend(texts if isinstance(texts, list) else [])
        return encode(model, texts, **options)

    monkeypatch.setattr(SentenceTransformer, "encode", recording)
    made.transform([text])
    assert sorted("".join(seen)) == sorted(text)
    tokens = transformers.AutoTokenizer.from_pretrained(bert)(seen)["input_ids"]
    assert max(map(len, tokens)) <= LIMIT


def test_a_signal_after_the_token_limit_is_learned(bert):
    texts = ["red " * 3 * LIMIT + ("cat ", "dog ")[kind] * (3 + row % 5) for row, kind in
             enumerate(np.arange(60) % 2)]  # fmt: skip
    result = run(KNeighborsClassifier(1), texts, np.arange(60) % 2, encoder=bert, **TWO).summary()
    assert result.heldout_loss.mean < 0.1


def test_a_column_gets_its_features_whatever_its_neighbours(bert):
    result = encoded(TABLE, bert)
    X = result.dataset.X
    assert list(X) == ["size", *(f"thing.{item}" for item in range(WIDTH))]
    others = TABLE[2:5].assign(thing=["cat " * 900, TEXTS[3], None])
    np.testing.assert_allclose(result.encoder.transform(others).loc[3], X.loc[3], atol=1e-6)


def test_a_run_is_encoded_once_and_resumes_with_the_same_model_alone(bert, tmp_path, monkeypatch):
    folder = sentence_model(bert, after=[modules.Dense(WIDTH, 3)])

    def measured(model):
        return run("linear", TABLE, KINDS, encoder=model, out=tmp_path / "run", **TWO).summary()

    result = measured(folder)
    assert folder.name in warned(result)["pretrained"]
    with monkeypatch.context() as patch:
        patch.setattr("genbound.learners.encoders.models.TextModel", None)
        copy = shutil.copytree(folder, tmp_path / "copy")
        assert measured(copy).heldout_loss == result.heldout_loss
    with pytest.raises(GenboundError, match="encoder"):
        measured(None)
    modules.Dense(WIDTH, 3).save(str(copy / "2_Dense"))
    with pytest.raises(GenboundError, match=r"encoder\.sha256"):
        measured(copy)


def test_a_certificate_encodes_new_rows_and_counts_the_encoder_as_pretrained(bert, tmp_path):
    texts = [("cat " if kind else "dog ") * (1 + row % 3) for row, kind in enumerate(KINDS)]
    made = certify(KNeighborsClassifier(1), texts, KINDS, encoder=bert, out=tmp_path / "made")
    assert "bert" in warned(made)["pretrained"]
    assert made.predict(["cat cat", "dog dog"]).tolist() == [1, 0]


@pytest.mark.parametrize("build", [tiny_models.bert, tiny_models.gpt2, tiny_models.t5])
@pytest.mark.parametrize("lost", ["tokenizer*", "tokenizer.json"])
def test_a_folder_without_a_tokenizer_is_refused(build, lost, tmp_path):
    folder = build(tmp_path / "model")
    for file in folder.glob(lost):
        file.unlink()
    with pytest.raises(GenboundError, match="has no tokenizer"):
        encoded(TEXTS, folder)


def test_a_folder_that_lacks_other_parts_is_refused(bert):
    folder = sentence_model(bert, "cls", [modules.Dense(WIDTH, 3)])
    (folder / "2_Dense/model.safetensors").rename(folder / "2_Dense/pytorch_model.bin")
    with pytest.raises(GenboundError, match="2_Dense in a pickle"):
        encoded(TEXTS, folder)
    (folder / "modules.json").write_text('[{"path": "../bert"}]')
    with pytest.raises(GenboundError, match="outside the model's"):
        encoded(TEXTS, folder)
    (folder / "modules.json").unlink()
    with pytest.raises(GenboundError, match=r"no modules\.json"):
        encoded(TEXTS, folder)
    settings = json.loads((bert / "config.json").read_text())
    (bert / "config.json").write_text(json.dumps(settings | {"num_hidden_layers": 2}))
    with pytest.raises(GenboundError, match="lacks weights"):
        encoded(TEXTS, bert)


def in_hubs_cache(folder, tmp_path, known_absent=()):
    """Put a model where the Hub's client would have cached "tiny/model"."""
    home, commit = tmp_path / "hub/models--tiny--model", "a" * 40
    for name, content in [("refs/main", commit)] + [
        (f".no_exist/{commit}/{name}", "") for name in known_absent
    ]:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    return shutil.copytree(folder, home / "snapshots" / commit)


@pytest.mark.parametrize(
    "lost", ["modules.json", "config_sentence_transformers.json", "1_Pooling/config.json"]
)
def test_a_partial_snapshot_is_refused_offline(lost, bert, tmp_path):
    folder = sentence_model(bert, "cls", **PROMPT)
    snapshot = in_hubs_cache(folder, tmp_path)
    np.testing.assert_allclose(features(TEXTS, "tiny/model"), each_alone(folder, TEXTS), atol=1e-5)
    (snapshot / lost).unlink()
    with pytest.raises(GenboundError, match=f"partial: no {lost}"):
        encoded(TEXTS, "tiny/model")


def test_a_snapshot_is_whole_without_files_that_the_model_never_had(bert, tmp_path):
    in_hubs_cache(bert, tmp_path, known_absent=["modules.json"])
    np.testing.assert_allclose(features(TEXTS, "tiny/model"), each_alone(bert, TEXTS), atol=1e-5)


def pixel_values(folder):
    processor = AutoImageProcessor.from_pretrained(folder)
    return processor([Image.fromarray(each) for each in PIXELS], return_tensors="pt")


def test_images_in_an_array_or_a_column_get_the_models_pooled_features(tmp_path):
    folder = tiny_models.vit(tmp_path / "model")
    result = encoded(PIXELS, folder)
    with torch.no_grad():
        outputs = transformers.AutoModel.from_pretrained(folder)(**pixel_values(folder))
    np.testing.assert_allclose(result.dataset.X, outputs.pooler_output, atol=1e-5)
    np.testing.assert_array_equal(result.encoder.transform(PIXELS / 255), result.dataset.X)
    assert result.encoder.transform(PIXELS[:0]).shape == (0, WIDTH)
    column = pd.DataFrame({"size": 1.0, "photo": list(PIXELS)})
    np.testing.assert_array_equal(features(column, folder).iloc[:, 1:], result.dataset.X)
    with pytest.raises(GenboundError, match="from 0 to 255"):
        result.encoder.transform(PIXELS - 0.5)


def test_clip_encodes_images(tmp_path):
    folder = tiny_models.clip(tmp_path / "model")
    network = transformers.CLIPModel.from_pretrained(folder)
    with torch.no_grad():
        pooled = network.vision_model(**pixel_values(folder)).pooler_output
        expected = network.visual_projection(pooled)
    np.testing.assert_allclose(features(PIXELS, folder), expected, atol=1e-5)


def test_vit_mae_sees_every_patch_and_repeats(tmp_path):
    folder = tiny_models.vit_mae(tmp_path / "model")
    found = features(PIXELS, folder)
    unmasked = transformers.ViTMAEModel.from_pretrained(folder, mask_ratio=0.0)
    with torch.no_grad():
        expected = unmasked(**pixel_values(folder)).last_hidden_state[:, 0]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(features(PIXELS[::-1], folder), found[::-1])


def test_a_timm_model_names_the_library_that_it_needs(bert, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    (bert / "config.json").write_text('{"architecture": "resnet18", "pretrained_cfg": {}}')
    with pytest.raises(GenboundError, match=r"requires the timm library.*Install"):
        encoded(PIXELS, bert)


def test_what_cannot_be_encoded(bert, tmp_path):
    for X, model, message in [
        (TABLE, tiny_models.vit(tmp_path / "vit"), "has no images"),
        (np.eye(4), bert, "no column of free text"),
        (TABLE, tmp_path, "lacks config.json"),
        (TABLE, "no such folder/x/y", "Cannot load"),
    ]:
        with pytest.raises(GenboundError, match=message):
            encoded(X, model)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_the_cache_is_for_its_owner_alone_even_if_it_was_left_open(tmp_path):
    folder = tmp_path / "cache/features"

    def modes_after(key):
        cache.cached_features(PIXELS, lambda rows: np.float32(rows[:, 0, 0]), key=key)
        return [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]

    assert modes_after("one") == [0o700, 0o600]
    folder.chmod(0o755)
    assert modes_after("one") == [0o700, 0o600]
    assert modes_after("another") == [0o700, 0o600, 0o600]


def test_the_cache_tells_keys_and_rows_apart_and_mends_damage(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    computed = []

    def lengths(rows, key):
        def compute(chunk):
            computed.append(len(chunk))
            return np.float32([[len(text)] for text in chunk])

        return cache.cached_features(np.array(rows, object), compute, key=key).ravel().tolist()

    assert lengths(["ab", "c"], "cpu") == lengths(["ab", "c"], "cpu") == [2, 1]
    assert computed == [2]
    assert lengths(["a", "bc"], "cpu") == lengths(["a", "bc"], "cuda") == [1, 2]
    for file in tmp_path.rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:-30])
    assert lengths(["ab", "c"], "cpu") == [2, 1]
    assert computed == [2] * 4
