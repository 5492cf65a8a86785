"""Small data and learners that several test files share."""

import hashlib

import numpy as np
import pandas as pd

import genbound

SMALL = {"supersamples": 2, "splits": 10, "jobs": 1, "progress": False}


def run(learner, X, y=None, **options):
    return genbound.measure(learner, X, y, **SMALL | options)


def summary(learner, X, y=None, **options):
    return run(learner, X, y, **options).summary()


def warned(result):
    return {caution.name: caution.message for caution in result.warnings}


def blobs(rows=120, columns=3, seed=0, shift=1.5):
    generator = np.random.default_rng(seed)
    y = generator.integers(2, size=rows)
    return generator.normal(size=(rows, columns)) + shift * y[:, None], y


def line(rows=120, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, 2))
    return X, 3 * X[:, 0] + generator.normal(size=rows)


def table(rows=80, seed=0):
    X, y = blobs(rows, seed=seed)
    return pd.DataFrame(X.round(4), columns=list("abc")).assign(label=np.array(["no", "yes"])[y])


def nearest(X, y, seed):
    X = np.asarray(X)
    return lambda rows: y[((np.asarray(rows)[:, None] - X) ** 2).sum(axis=2).argmin(axis=1)]


def snapshot(folder):
    return {
        path: (hashlib.sha256(path.read_bytes()).hexdigest(), path.stat().st_mtime_ns)
        for path in folder.rglob("*")
        if path.is_file()
    }


def certify(model, X, y=None, **options):
    return genbound.certify(model, X, y, **{"jobs": 1, "progress": False} | options)


def small_network():
    from torch import nn

    return nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))


def stored_weights(certificate, key):
    with np.load(certificate.path / "trainings" / f"{key}.npz") as result:
        return result["weights"]
