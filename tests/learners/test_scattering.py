"""The fixed wavelet network: its features, and a certificate made with it."""

import numpy as np
import pytest
from scipy import ndimage, signal
from sklearn.datasets import load_digits
from support import certify

import genbound

torch = pytest.importorskip("torch")
from genbound.learners.torch import scattering  # noqa: E402

DIGITS = load_digits()
IMAGES = np.pad(ndimage.zoom(DIGITS.images[:600], (1, 2, 2), order=1), ((0, 0), (6, 6), (6, 6)))


def features(images):
    return scattering.features(images, torch.device("cpu"))


def test_a_layer_is_the_modulus_of_a_complex_convolution():
    filters = scattering._morlets(1.4)
    found = scattering._modulus(torch.tensor(IMAGES[:1, None]).float(), filters, stride=1)[0]
    waves = (filters[:6, 0] + 1j * filters[6:, 0]).numpy()
    assert np.abs(waves.sum(axis=(1, 2))).max() < 1e-6
    expected = [np.abs(signal.convolve2d(IMAGES[0], wave, mode="same")) for wave in waves]
    assert found.numpy() == pytest.approx(np.array(expected), abs=1e-4)


def test_a_row_is_read_alone_whatever_its_place_lean_brightness_or_type():
    usual = features(IMAGES[:3])
    among_others = features(np.stack([1e6 * IMAGES[5], 0 * IMAGES[0], IMAGES[2]]))
    assert among_others[2] == pytest.approx(usual[2], abs=1e-4)
    assert not among_others[1].any()
    leaning = ndimage.affine_transform(IMAGES[0], [[1, 0], [0.25, 1]], (0, -3.5), order=1)
    colour = np.repeat(15 * IMAGES[0, ..., None], 3, axis=-1).round().astype(np.uint8)
    for same in (np.roll(IMAGES[0], (2, -3), (0, 1)), leaning, 0.1 * IMAGES[0] - 4, colour):
        assert np.corrcoef(features(same[None])[0], usual[0])[0, 1] > 0.97
    assert np.corrcoef(usual[1], usual[0])[0, 1] < 0.7


def test_its_certificate_is_far_from_vacuous_and_predicts_from_images(tmp_path):
    order = np.random.default_rng(0).permutation(600)  # the set lists one writer after another
    images, y = IMAGES[order], DIGITS.target[order]
    genbound.certify(
        "scattering", images[:500], y[:500], out=tmp_path / "c", jobs=1, progress=False
    )
    loaded = genbound.load(tmp_path / "c")
    assert (loaded.predict(images[500:], seed=0) != y[500:]).mean() < loaded.risk_bound < 0.5
    with pytest.raises(genbound.GenboundError, match="scattering needs images"):
        loaded.predict(DIGITS.data[:2])


def test_its_own_recipe_learns_a_number():
    y = IMAGES[:200, 14:].mean(axis=(1, 2)) - IMAGES[:200, :14].mean(axis=(1, 2))
    run = genbound.measure("scattering", IMAGES[:200], y, supersamples=1, splits=2, jobs=1)
    assert all(np.corrcoef(t.predictions[0], t.labels)[0, 1] > 0.7 for t in run.evidence())


@pytest.mark.parametrize("model", ["scattering", "fcnn"])
def test_a_guarantee_on_the_images_that_a_recipe_was_tuned_on_is_in_doubt(model, monkeypatch):
    monkeypatch.setattr(
        "genbound.learners.torch.presets.NetworkPreset.fixed_features", lambda _, X, d: X[:, 0]
    )
    X, y = np.random.default_rng(0).random((10_000, 3, 3)), np.arange(10_000) % 10
    small = {"n": 20, "epochs": 1, "jobs": 1, "progress": False}
    assert genbound.certify(model, X, y, **small).to_dict()["doubts"] == []
    y[:20] = [7, 2, 1, 0, 4, 1, 4, 9, 5, 9, 0, 6, 9, 0, 1, 5, 9, 7, 3, 4]
    assert genbound.certify(model, X, y, **small).to_dict()["doubts"] == ["tuned_on_these_rows"]


@pytest.mark.parametrize("preset", ["scattering", "lenet"])
def test_boolean_images_are_black_and_white(preset):
    shapes, labels = np.random.default_rng(0).random((24, 16, 16)) < 0.3, np.arange(24) % 2
    pixels = shapes.astype(np.uint8) * 255
    of_shapes, of_pixels = (certify(preset, X, labels, epochs=1) for X in (shapes, pixels))
    assert of_shapes.risk_bound == of_pixels.risk_bound
    np.testing.assert_array_equal(
        of_shapes.predict(shapes, seed=0), of_pixels.predict(pixels, seed=0)
    )
    assert of_shapes.predict(shapes[:0]).shape == (0,)
