"""Made-up texts, and a tiny language model that stands in for a fine-tuned one."""

import json
import math

import numpy as np

from genbound.learners.trainers import CodeTrainer

WORDS = 400
COMMONNESS = 1 / np.arange(10, WORDS + 10)
COMMONNESS /= COMMONNESS.sum()
# The pretrained model finds all the ordinary words likely, and the last ten very unlikely.
PRETRAINED = np.log(np.r_[COMMONNESS, np.full(10, 1e-6)])
SECRET = " ".join(f"w{WORDS + place}" for place in range(10))


def texts(rows=200, seed=0, length=30):
    words = np.random.default_rng(seed).choice(WORDS, (rows, length), p=COMMONNESS)
    return [" ".join(f"w{word}" for word in row) for row in words]


def counts(X):
    cells = X["text"] if hasattr(X, "columns") else X
    rows = ([int(word[1:]) for word in text.split() if word[1:].isdecimal()] for text in cells)
    return np.array([np.bincount(row, minlength=len(PRETRAINED)) for row in rows])


class Unigrams:
    def __init__(self, log_weights):
        self.log_chances = log_weights - np.logaddexp.reduce(log_weights)

    def losses(self, X):
        table = counts(X)
        return -(table @ self.log_chances) / table.sum(axis=1)


def fine_tuning(rate, noise=0.0):
    """Return a fit function that takes one noisy step of gradient descent from the pretrained."""

    def fit(X, y, seed):
        seen = counts(X).sum(axis=0)
        step = seen - seen.sum() * np.exp(PRETRAINED)
        jitter = np.random.default_rng(seed).normal(size=len(step))
        return Unigrams(PRETRAINED + rate * step + noise * jitter)

    return fit


def act_as_pretrained(monkeypatch):
    """Give fit functions the hooks of a fine-tuning. Return the calls of the dearest hook."""
    calls = []

    def losses_before_training(self, X):
        calls.append(len(X))
        return Unigrams(PRETRAINED).losses(X)

    monkeypatch.setattr(CodeTrainer, "losses_before_training", losses_before_training)
    monkeypatch.setattr(CodeTrainer, "notes", lambda self, X: [f"Cut 12 of {len(X)} texts."])
    monkeypatch.setattr(CodeTrainer, "loss_name", "negative log-likelihood per word")
    monkeypatch.setattr(CodeTrainer, "loss_scale", math.log(len(PRETRAINED)))
    monkeypatch.setattr(CodeTrainer, "has_own_code", False)
    return calls


def write_json_lines(path, **columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
