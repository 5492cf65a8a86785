"""Folders that release 264a112 wrote resume, unless a fix has changed what their work gives.

Running this file with that release on the path wrote `fixtures/`. Never write them again. Reports
were then deleted, and the paths of the encoders made relative.
"""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import certify, run, snapshot

import genbound
from genbound import GenboundError

torch = pytest.importorskip("torch")
pytest.importorskip("sentence_transformers")

import tiny_models  # noqa: E402
from tiny_models import PIXELS, TEXTS  # noqa: E402
from torch import nn  # noqa: E402

from genbound.learners import TorchLearner  # noqa: E402

FIXTURES = Path(__file__).with_name("fixtures")
X, Y = PIXELS[:, 0, 0] / 255, np.arange(24) % 2


def layer(change=lambda made: None, dtype=torch.float32):
    from torch import nn  # a network's function may do this, and was seeded all the same

    made = nn.Linear(3, 2, dtype=dtype)
    change(made)
    return made


def slice_weight(made):
    made.weight = nn.Parameter(torch.randn(2, 6)[:, :3])


def share_memory(made):
    made.bias = nn.Parameter(made.weight.data[0, :2])


class Counter:
    calls = 0

    def __call__(self, outputs, targets):
        self.calls += 1
        return nn.functional.cross_entropy(outputs, targets) / self.calls


def imports_torch(X, y, seed):
    import torch

    label = int(torch.randint(2, ()))
    return lambda rows: np.full(len(rows), label)


def head():
    return nn.Linear(tiny_models.WIDTH, 2)


def network(*arguments, **recipe):
    return TorchLearner(partial(layer, *arguments), epochs=2, **recipe)


BFLOAT16 = (lambda made: None, torch.bfloat16)
# For each folder: the learner, the rows, the encoder, and why it cannot resume.
RUNS = {
    "float32": (network(), X, None, None),
    "bfloat16-rmsprop": (network(*BFLOAT16, optimizer=torch.optim.RMSprop), X, None, "16 bits"),
    "vit": ("linear", PIXELS, "vit", None),
    "bfloat16": (network(*BFLOAT16), X, None, "fused optimizer"),
    "slice": (network(slice_weight), X, None, "fused optimizer"),
    "shared-memory": (network(share_memory), X, None, "share their memory"),
    "stateful-loss": (network(loss=Counter()), X, None, "state of a loss"),
    "imports-torch": (imports_torch, X, None, "did not seed PyTorch"),
    "vit-mae": ("linear", PIXELS, "vit_mae", "ViT-MAE"),
    "text": ("linear", TEXTS, "bert", "cut them at the token limit"),
}
CERTIFICATES = {"vit": PIXELS, "bert": TEXTS}


def measure(name, out, **options):
    learner, rows, model, _ = RUNS[name]
    encoder = model and FIXTURES / "models" / model
    # The name stands for the learner, whose bytecode changes with Python's version.
    options |= {"supersamples": 1, "splits": 2, "learner_id": name, "thumbnails": False}
    return run(learner, rows, Y, encoder=encoder, out=out, **options)


def certified(model, out):
    encoder = FIXTURES / "models" / model
    return certify(
        head, CERTIFICATES[model], Y, encoder=encoder, epochs=1, learner_id="head", out=out
    )


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "cache")


@pytest.mark.parametrize(
    "network",
    [
        nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last),
        nn.ParameterList([torch.ones(2, 3).T]),
        nn.LazyLinear(2).double(),
        nn.GRU(2, 2),
    ],
)
def test_no_fix_bears_on_ordinary_weights(network):
    from genbound.learners.torch.learner import _weight_corrections  # which the release lacks

    assert _weight_corrections(network) == []


@pytest.mark.parametrize("name", RUNS)
def test_an_old_run_opens_and_resumes_only_if_no_fix_bears_on_it(name, tmp_path):
    folder = shutil.copytree(FIXTURES / "runs" / name, tmp_path / "old")
    heldout, reason = genbound.load(folder).summary().heldout_loss, RUNS[name][-1]
    (folder / "trainings/s0-split1.npz").unlink()
    if reason is None:
        assert measure(name, folder).summary().heldout_loss == heldout
        return
    before = snapshot(folder)
    with pytest.raises(GenboundError, match=f"cannot be resumed.*{reason}"):
        measure(name, folder)
    assert snapshot(folder) == before
    first, again = (measure(name, tmp_path / "new").summary() for _ in range(2))
    assert first.heldout_loss == again.heldout_loss


def old_certificate(model, tmp_path):
    """Copy the certificate, and point it to where its encoder now is."""
    folder = shutil.copytree(FIXTURES / "certificates" / model, tmp_path / "old")
    manifest = json.loads((folder / "certificate.json").read_text())
    manifest["encoder"]["model"] = str(FIXTURES / "models" / model)
    (folder / "certificate.json").write_text(json.dumps(manifest))
    return genbound.load(folder, model=head)


def test_an_old_certificate_for_texts_opens_but_neither_predicts_nor_resumes(tmp_path):
    old = old_certificate("bert", tmp_path)
    assert old.train_loss is not None
    with pytest.raises(GenboundError, match=r"cannot predict.*cut them at the token limit"):
        old.predict(TEXTS)
    with pytest.raises(GenboundError, match=r"cannot be resumed.*cut them at the token limit"):
        certified("bert", old.path)
    certified("bert", tmp_path / "new")
    assert len(genbound.load(tmp_path / "new", model=head).predict(TEXTS)) == len(TEXTS)


def test_an_old_certificate_for_images_predicts_from_the_features_that_it_had(tmp_path):
    assert len(old_certificate("vit", tmp_path).predict(PIXELS)) == len(PIXELS)
    (computed,) = (tmp_path / "cache/features").iterdir()
    with np.load(computed) as new, np.load(FIXTURES / "features" / computed.name) as old:
        np.testing.assert_allclose(new["features"], old["features"], atol=1e-5)


@pytest.mark.parametrize("name", ["text", "vit-mae", "vit"])
def test_old_features_are_reused_only_if_no_fix_bears_on_them(name, tmp_path, capfd):
    shutil.copytree(FIXTURES / "features", tmp_path / "cache/features")
    measure(name, None, progress=True, device="cpu")
    is_encoded_again = "Encoding" in capfd.readouterr().err
    assert is_encoded_again == (RUNS[name][-1] is not None)


def write_fixtures():
    os.environ["XDG_CACHE_HOME"] = str(FIXTURES / "cache")
    for model in ("bert", "vit", "vit_mae"):
        getattr(tiny_models, model)(FIXTURES / "models" / model)
    for name in RUNS:
        measure(name, FIXTURES / "runs" / name)
    for model in CERTIFICATES:
        certified(model, FIXTURES / "certificates" / model)
    (FIXTURES / "cache/genbound/features").rename(FIXTURES / "features")
    shutil.rmtree(FIXTURES / "cache")


if __name__ == "__main__":
    write_fixtures()
