"""Without labels too, a guarantee is withheld if the rows or the learner would make it false."""

import pickle

import numpy as np
import pandas as pd
import pytest
import wordy
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity
from support import summary

from genbound.data.checks import check_rows
from genbound.data.source import as_dataset

X = np.random.default_rng(0).normal(size=(300, 2))
SCALED = {"loss_scale": 8, "supersamples": 1}


def doubts(learner, rows, **options):
    guarantee = summary(learner, rows, **SCALED | options).heldout_guarantee
    assert (guarantee.risk is None) == bool(guarantee.doubts)
    return guarantee.doubts


def signs(rows):
    dataset = as_dataset(rows, None, task="unsupervised", unpack=False)
    return [each.name for each in check_rows(dataset) if each.doubts_guarantee]


class Noisy:
    """A model whose loss is a random estimate, as a variational autoencoder's is."""

    def __init__(self, density):
        self.density = density

    def losses(self, rows):
        return 0.1 * np.random.normal(size=len(rows)) - self.density.score_samples(rows)  # noqa: NPY002


@pytest.mark.parametrize("bandwidth", [0.05, 0.5, 50])
def test_an_honest_fit_function_keeps_its_guarantee(bandwidth):
    assert not doubts(lambda X, y, seed: KernelDensity(bandwidth=bandwidth).fit(X), X)


def test_a_learner_that_fails_on_copies_of_one_row_has_read_them():
    def fit(X, y, seed):
        np.linalg.cholesky(np.cov(X.T) - 1e-9 * np.eye(2))
        return Noisy(GaussianMixture().fit(X))

    assert not doubts(fit, X)


@pytest.mark.parametrize("wrap", [lambda model: model, Noisy])
def test_a_learner_that_loads_a_model_of_these_rows_gets_no_guarantee(tmp_path, wrap):
    path = tmp_path / "model.pickle"
    path.write_bytes(pickle.dumps(GaussianMixture().fit(X)))

    def fit(X, y, seed):
        return wrap(pickle.loads(path.read_bytes()))

    assert doubts(fit, X) == ["ignores_rows"]
    assert not doubts(fit, X, pretrained_elsewhere=True)


def test_a_learner_that_keeps_its_rows_gets_no_guarantee(tmp_path):
    path = tmp_path / "seen.npy"
    np.save(path, np.empty((0, 2)))

    def fit(X, y, seed):
        np.save(path, np.unique(np.vstack([np.load(path), X]), axis=0))
        return KernelDensity(bandwidth=0.02).fit(np.load(path))

    assert "carried_state" in doubts(fit, X)


def test_a_loss_that_depends_on_the_other_rows_gets_no_guarantee():
    class Centred:
        def losses(self, rows):
            return np.square(rows - rows.mean(axis=0)).sum(axis=1)

    assert "predictions_not_rowwise" in doubts(lambda X, y, seed: Centred(), X)


def test_the_rounding_of_a_batch_is_no_dependence_on_other_rows():
    class Rounded:
        def __init__(self, centre):
            self.centre = centre

        def losses(self, rows):
            return 6 + 0.01 * np.abs(rows[:, 0] - self.centre) + 1e-6 * np.sin(rows.sum())

    assert not doubts(lambda X, y, seed: Rounded(X[:, 0].mean()), X)


def test_copies_withhold_the_guarantee():
    rows = np.random.default_rng(0).permutation(np.vstack([X, X[:60]]))
    assert doubts(KernelDensity(), rows) == ["duplicate_rows"]
    assert signs(wordy.texts(100) + wordy.texts(20)) == ["duplicate_rows"]


@pytest.mark.parametrize("name", ["patient_id", "unnamed"])
def test_rows_of_one_source_are_found_by_their_features(name):
    generator = np.random.default_rng(0)
    source = generator.integers(80, size=400)
    # A named ID needs only a slight likeness.
    strength = 0.5 if name == "patient_id" else 2
    rows = strength * generator.normal(size=(80, 4))[source] + generator.normal(size=(400, 4))
    assert signs(pd.DataFrame(rows).assign(**{name: source})) == ["possible_groups"]
    assert not signs(pd.DataFrame(rows).assign(**{name: generator.permutation(source)}))


def test_texts_of_one_author_are_found_by_their_words():
    generator = np.random.default_rng(0)
    authors = generator.integers(40, size=200)
    texts = [
        f"{text} habit{who} quirk{who}" for text, who in zip(wordy.texts(), authors, strict=True)
    ]
    assert signs(pd.DataFrame({"text": texts, "author": authors})) == ["possible_groups"]
    assert not signs(pd.DataFrame({"text": texts, "author": generator.permutation(authors)}))


@pytest.mark.slow
def test_independent_rows_seldom_lose_their_guarantee():
    alarms = 0
    for seed in range(50):
        generator = np.random.default_rng(seed)
        table = pd.DataFrame(
            generator.normal(size=(200, 3)) + 4 * generator.integers(3, size=(200, 1))
        )
        table["user_id"], table["age"] = generator.integers(60, size=(2, 200))
        table["date"] = pd.Timestamp("2020") + pd.to_timedelta(np.arange(200), "D")
        alarms += bool(signs(table)) + bool(signs(wordy.texts(seed=seed)))
    assert alarms <= 2
