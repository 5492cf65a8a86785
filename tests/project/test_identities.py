"""The same call gives the same identity and the same trainings, so stored folders resume.

The stored folders among the fixtures cover few learners and methods, and these calls cover more.
fixtures/identities.json holds what the first release gave for them. Never write it again.
"""

import json
from functools import partial
from pathlib import Path

import msgspec
import pytest
from support import blobs, certify, line, run, table

STORED = json.loads((Path(__file__).parents[1] / "fixtures" / "identities.json").read_text())


def towns(rows):
    return table(rows).assign(town=["Oslo", "Lima", "Pune", "Oslo"] * (rows // 4))


def pictures():
    X, y = blobs(40, 28 * 28, shift=0.5)
    return (128 + 30 * X).clip(0, 255).astype("uint8").reshape(-1, 28, 28), y


measure = partial(run, splits=4)
certify_network = partial(certify, "tabular-net", epochs=2)
WORK = {
    "forest": partial(measure, "forest", towns(80), "label", supersamples=1),
    "flips": partial(measure, "knn", *blobs(), flips=2, keep_scores=True, vc_dimension=40),
    "regression": partial(measure, "linear", *line(), groups=[row // 3 for row in range(120)]),
    "exact": partial(measure, "knn", *line(), n=4, exact=True, splits=None, supersamples=1),
    "drawn": partial(measure, "linear", *blobs(), draw_labels=True, coins="independent", seed=3),
    "stacked": partial(measure, "tabular-net", towns(80), "label", epochs=3, checkpoints=[1]),
    "lenet": partial(measure, "lenet", *pictures(), epochs=1, supersamples=1, splits=2),
    "paired": partial(certify_network, towns(400), "label", epochs=4, checkpoints=[2]),
    "self": partial(certify_network, *line(300), method="self"),
    "published": partial(certify_network, *blobs(200), method="published", sigma=0.05),
}
NETWORKS = ("stacked", "lenet", "paired", "self", "published")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] if name in NETWORKS else []) for name in WORK],
)
def test_the_identity_and_the_losses_are_as_stored(name, tmp_path):
    result, stored = WORK[name](out=tmp_path), STORED[name]
    identity = msgspec.json.encode(result._folder.manifest.identity)
    assert json.loads(identity) == stored["identity"]

    report = json.loads((tmp_path / "summary.json").read_text())
    for key, expected in stored["figures"].items():
        figure = report[key]["mean"] if isinstance(report[key], dict) else report[key]
        # Processors round a network's sums differently.
        assert figure == pytest.approx(expected, rel=2e-3 if name in NETWORKS else 1e-6), key
