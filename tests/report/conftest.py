"""One small folder of each kind, made once. A test that changes a folder copies it first."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import SMALL, blobs, line, nearest, run

import genbound
from genbound.api.result import Destination

LABELS = [
    '<img src=x onerror="window.ran=1">',
    "</td></table><script>window.ran=1</script>",
    r"$\nosuch{x}$ to $5",
    "[bold red]\x1b[2J[/nosuch]",
    "=1+1",
    "@" + "W" * 120,
]


def constant(X, y, seed):
    return lambda rows: np.full(len(rows), y[0])


def nearest_image(X, y, seed):
    predict = nearest(X.reshape(len(X), -1), y, seed)
    return lambda rows: predict(rows.reshape(len(rows), -1))


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("reports")
    generator = np.random.default_rng(0)
    X, y = blobs(120, shift=1)
    plain = run(nearest, X, y, splits=20, out=root / "plain")
    other = run(constant, X, y, splits=20, out=root / '<b onclick="x">other')
    (root / "comparison").mkdir()
    genbound.compare(plain, other)._save(Destination(root / "comparison").reports)

    ids = [f"+<i>patient-{row}</i>" for row in range(120)]
    hostile = pd.DataFrame(X, index=ids), np.array(LABELS * 20)
    run(
        nearest,
        *hostile,
        splits=20,
        slices=pd.Series(hostile[1], name="kind"),
        out=root / "hostile",
    )

    images = generator.integers(256, size=(120, 6, 6), dtype=np.uint8)
    run(nearest_image, images, y, out=root / "images")

    genbound.sweep(nearest, X, y, n=[10, 30, 60], out=root / "sweep", **SMALL)
    run(nearest, *line(8), exact=True, splits=None, out=root / "exact")
    run(nearest, X, y, flips=4, out=root / "flips")

    shutil.copytree(plain.path, root / "unfinished")
    max((root / "unfinished/trainings").iterdir()).unlink()
    genbound.load(root / "unfinished").summary()._save(Destination(root / "unfinished").reports)
    return SimpleNamespace(root=root, X=X, y=y, images=images, labels=LABELS)


@pytest.fixture(scope="session")
def sliced(made):
    """A tree that gives probabilities. At the noisy site, labels are coin tosses."""
    generator = np.random.default_rng(1)
    X, y = blobs(400, shift=3)
    site = np.repeat(["clean", "noisy", LABELS[0], LABELS[2]], [160, 160, 40, 40])
    y = np.where(site == "noisy", generator.integers(2, size=400), y)
    columns = pd.DataFrame({
        "<site>": site,
        "income": generator.uniform(1e4, 9e4, 400).round(2),
        "who": [f"patient{row}" for row in range(400)],
        "town": ["Smallville"] + ["east"] * 149 + ["west"] * 250,
    })  # fmt: skip
    tree = DecisionTreeClassifier(min_samples_leaf=2)
    labels = np.array(["=no", "yes"])[y]
    summary = run(tree, X, labels, splits=20, out=made.root / "slices").summary(slices=columns)
    summary._save(Destination(made.root / "slices").reports)
    run(DecisionTreeRegressor(), X, 1e5 * X[:, 0] + 1e4 * y, out=made.root / "regression")
    return summary


@pytest.fixture(scope="session")
def audits(made):
    """A tree with test rows, with none, and with shifted ones. Its rows' IDs are hostile."""
    X, y = blobs(700, shift=0.7)
    X = pd.DataFrame(X, index=[f"+<i>patient-{row}</i>" for row in range(700)], columns=list("abc"))
    train = X[:500], np.array(LABELS[:2])[y[:500]]
    model, labels = (
        ExtraTreesClassifier(5, random_state=0).fit(*train),
        np.array(LABELS[:2])[y[500:]],
    )
    options = {"slices": "a", "references": 20, "jobs": 1, "progress": False}
    tests = {"audit": (X[500:], labels), "no-test": (), "shifted": (X[500:] + 1, labels)}
    for name, test in tests.items():
        genbound.audit(model, *train, *test, out=made.root / name, **options)
    return made


@pytest.fixture(scope="session")
def networks(made):
    quick = {"epochs": 2, "checkpoints": [1], "jobs": 1, "progress": False}
    run("tabular-net", made.X, made.y, supersamples=1, splits=2, out=made.root / "epochs", **quick)
    for method in ("paired", "published", "self"):
        genbound.certify(
            "tabular-net", made.X, made.y, method=method, n=30, out=made.root / method, **quick
        )
    return made
