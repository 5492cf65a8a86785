"""The ResNet presets, with a small network of the same class in place of the download."""

import sys
from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from genbound.data.source import as_dataset  # noqa: E402
from genbound.errors import GenboundError  # noqa: E402
from genbound.learners import SGLD, TorchLearner  # noqa: E402
from genbound.learners.resolve import resolve_learner  # noqa: E402
from genbound.learners.torch import resnet  # noqa: E402
from genbound.papers.langevin import published_curve  # noqa: E402

IMAGES = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), dtype=np.uint8)
Y = np.arange(10) % 2


def resolve(name, X=IMAGES, **options):
    dataset = as_dataset(X, Y, task="classification", groups=None)
    return resolve_learner(name, dataset, device="cpu", **options)


@pytest.fixture(autouse=True)
def body(monkeypatch, tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
    network = transformers.ResNetModel(config).eval()
    monkeypatch.setattr(resnet, "pretrained", lambda: network)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path)
    return network


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_rows_features_depend_on_that_row_alone(channels):
    images = IMAGES[..., [0, 1, 2, 0][:channels]]
    learner = resolve("resnet50-frozen", images, epochs=2).learner
    features = learner.fixed_features(images)
    np.testing.assert_allclose(learner.fixed_features(images[3:4])[0], features[3], atol=1e-5)
    assert learner.choose_path(features, 5).device == "cpu"
    assert learner.fit(features, Y, seed=0).scores(features).shape == (10, 2)


def test_the_published_curve_can_take_its_gradients_row_by_row():
    optimizer = partial(SGLD, lr=0.01, inverse_temperature=100)
    learner = TorchLearner.preset("resnet50", side=16, optimizer=optimizer, epochs=2)
    curve = published_curve(learner, (IMAGES, Y), 10, "cpu")
    assert 0 < curve[1] < curve[2]


def test_features_are_cached_by_content_and_damage_is_mended(monkeypatch, tmp_path):
    computed, compute = [], resnet._compute
    monkeypatch.setattr(resnet, "_compute", lambda *given: computed.append(1) or compute(*given))
    monkeypatch.setattr("genbound.learners.encoders.cache._IMAGES_IN_A_FILE", 5)
    features = resolve("resnet50-frozen").learner.fixed_features
    first = features(IMAGES)
    assert np.array_equal(features(IMAGES.copy()), first)
    assert len(computed) == 2
    cut, flipped = tmp_path.rglob("*.npz")
    cut.write_bytes(cut.read_bytes()[:100])
    content = bytearray(flipped.read_bytes())
    content[300] ^= 1
    flipped.write_bytes(content)
    assert np.array_equal(features(IMAGES), first)
    assert len(computed) == 4
    changed = IMAGES.copy()
    changed[9, 0, 0, 0] ^= 255
    assert not np.array_equal(features(changed), first)
    assert len(computed) == 5


def test_features_of_one_device_are_not_used_for_another(monkeypatch):
    def compute(images, side, device):
        return np.full((len(images), 1), device.type == "cuda", np.float32)

    monkeypatch.setattr(resnet, "_compute", compute)
    found = [resnet.features(IMAGES, torch.device(kind)).mean() for kind in ("cpu", "cuda")]
    assert found == [0, 1]


def test_fine_tuning_trains_a_copy_and_names_the_pretraining(body):
    before = next(body.parameters()).clone()
    resolved = resolve("resnet50", epochs=1)
    model = resolved.learner.fit(IMAGES, Y, seed=0)
    assert torch.equal(next(body.parameters()), before)
    assert not torch.equal(next(model.network.parameters()), before)
    assert [caution.name for caution in resolved.cautions] == ["pretrained"]
    assert resolved.learner.fixed_features(IMAGES) is IMAGES


def test_mistakes_name_their_remedy(monkeypatch):
    with pytest.raises(GenboundError, match="needs images"):
        resolve("resnet50-frozen", IMAGES.reshape(10, -1))
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(GenboundError, match=r'pip install "\.\[resnet\]"'):
        resolve("resnet50")


def test_the_fine_tuned_network_sees_imagenets_size_unless_told():
    usual, small = resolve("resnet50"), resolve(TorchLearner.preset("resnet50", side=64))
    assert [each.learner.setup.network((3, 8, 8))[0].side for each in (usual, small)] == [224, 64]
    assert usual.fingerprint != small.fingerprint
    with pytest.raises(GenboundError, match="only to resnet50"):
        TorchLearner.preset("cnn", side=64)
