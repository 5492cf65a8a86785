"""Networks that release 264a112 saved with `save_model=` still load and predict.

Running this file with that release on the path wrote `fixtures/saved`. Never write them again.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import genbound

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

FIXTURES = Path(__file__).with_name("fixtures") / "saved"
Y = np.arange(24) % 2
IMAGES = (np.arange(24 * 8 * 8).reshape(24, 8, 8) ** 2 % 101).astype(np.uint8)
IMAGES[Y == 1, :4] += 150


def own():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Dropout(0.1), nn.Flatten(), nn.Linear(72, 2))


NETWORKS = {"own": own, "scattering": "scattering"}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_saved_network_predicts_as_it_did(name):
    model = pickle.loads((FIXTURES / f"{name}.pkl").read_bytes())
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    assert model.predict(IMAGES).tolist() == expected
    assert set(expected) == {0, 1}


if __name__ == "__main__":
    FIXTURES.mkdir()
    for name, network in NETWORKS.items():
        options = {"method": "holdout", "epochs": 30, "save_model": FIXTURES / f"{name}.pkl"}
        model = genbound.certify(network, IMAGES, Y, **options).model
        (FIXTURES / f"{name}.json").write_text(json.dumps(model.predict(IMAGES).tolist()))
