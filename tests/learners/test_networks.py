"""Networks as learners: recipes, stopping, presets and mistakes."""

import copy
import json
import subprocess
import sys
from functools import partial

import cloudpickle
import numpy as np
import pandas as pd
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import genbound  # noqa: E402
from genbound.data.source import as_dataset  # noqa: E402
from genbound.errors import GenboundError  # noqa: E402
from genbound.learners import SGLD, TorchLearner  # noqa: E402
from genbound.learners.protocol import TrainingSet  # noqa: E402
from genbound.learners.resolve import load_learner, resolve_learner  # noqa: E402
from genbound.learners.torch.loop import train_network  # noqa: E402
from genbound.learners.torch.model import InputFormat  # noqa: E402
from genbound.learners.torch.presets import PRESETS, flip_and_crop  # noqa: E402
from genbound.learners.torch.recipe import Examples  # noqa: E402

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(129, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
IMAGES = RANDOM.integers(0, 256, (12, 28, 28, 1), dtype=np.uint8)
CPU = InputFormat(torch.device("cpu"))
FAST = partial(torch.optim.Adam, lr=0.05)


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def resolve(learner, X=X, y=Y, task="classification", **options):
    return resolve_learner(learner, as_dataset(X, y, task=task, groups=None), **options)


def fit(learner, X=X, y=Y, task="classification", seed=0, **options):
    return resolve(learner, X, y, task, device="cpu", **options).learner.fit(X, y, seed=seed)


def weights(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


class Spy(nn.Module):
    """Records the first feature of the rows that it trains on, and of those that it only sees."""

    def __init__(self):
        super().__init__()
        self.layer, self.batches, self.seen = nn.Linear(4, 2), [], set()

    def forward(self, rows):
        (self.batches.append if self.training else self.seen.update)(rows[:, 0].tolist())
        return self.layer(rows)


@pytest.mark.parametrize(
    ("name", "outputs", "count"),
    [("fcnn", 10, 837_610), ("lenet", 10, 431_080), ("lenet", 2, 427_072)],
)
def test_parameter_counts_are_the_published_ones(name, outputs, count):
    assert len(weights(PRESETS[name].build((1, 28, 28), outputs))) == count


@pytest.mark.parametrize(("name", "scale"), [("cnn", 1), ("cnn-wide", 4)])
def test_the_cnn_has_the_published_layers(name, scale):
    batch, shapes = torch.zeros(2, 1, 28, 28), []
    for layer in PRESETS[name].build((1, 28, 28), 2):
        batch = layer(batch)
        if isinstance(layer, nn.ReLU):
            shapes.append((batch.shape[1] // scale, *batch.shape[2:]))
    assert shapes == [(32, 14, 14), (32, 7, 7), (64, 3, 3), (256, 1, 1), (128,)]


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_is_known_by_its_name(name):
    assert load_learner(name) == name


def test_images_stay_8_bit_and_are_scaled_by_constants():
    colour = RANDOM.integers(0, 256, (5, 6, 7, 3), dtype=np.uint8)
    rows = CPU.rows(colour)
    assert (rows.dtype, rows.shape) == (torch.uint8, (5, 3, 6, 7))
    assert torch.equal(rows, CPU.rows(colour.transpose(0, 3, 1, 2)))
    expected = (colour / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(CPU.batch(rows).permute(0, 2, 3, 1), expected, atol=1e-5)
    assert CPU.rows(np.arange(4)).dtype == torch.float32
    assert InputFormat(CPU.device, keep_integers=True).rows(np.arange(4)).dtype == torch.int64


def test_the_cnn_takes_the_steps_of_a_plain_loop():
    y, start = np.arange(12) % 2, PRESETS["cnn"].build((1, 28, 28), 2).double()
    sgd = partial(torch.optim.SGD, lr=0.1, momentum=0.9)
    schedule = lambda step, epoch: 1 / (1 + step)  # noqa: E731
    model = fit(TorchLearner(start, epochs=3, optimizer=sgd, schedule=schedule), IMAGES, y)
    plain, batch = copy.deepcopy(start), CPU.batch(CPU.rows(IMAGES)).double()
    optimizer = sgd(plain.parameters())
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    for _ in range(3):
        optimizer.zero_grad()
        nn.functional.cross_entropy(plain(batch), torch.tensor(y)).backward()
        optimizer.step()
        scheduler.step()
    torch.testing.assert_close(weights(model.network), weights(plain), rtol=0, atol=1e-10)
    np.testing.assert_allclose(model.scores(IMAGES), plain.eval()(batch).softmax(1).detach())


@pytest.mark.parametrize("name", ["cnn", "cnn-wide", "lenet", "fcnn", "tabular-net"])
def test_a_preset_fits_images_and_travels_to_a_worker(name):
    y = np.array(["a", "b", "c"] * 4)
    resolved = resolve(name, IMAGES, y, epochs=1, device="cpu")
    model = cloudpickle.loads(cloudpickle.dumps(resolved.learner)).fit(IMAGES, y, seed=0)
    assert not model.network.training
    assert list(model.predict(IMAGES)) == list(y[model.scores(IMAGES).argmax(axis=1)])
    assert (resolved.name, resolved.cautions) == (name, ())


def test_outputs_follow_the_datas_classes_where_a_training_lacks_one():
    y = np.where(Y, 7, 2)
    y[0] = 0
    learner = resolve("tabular-net", X, y, epochs=40).learner
    model = learner.fit(X[1:], y[1:], seed=0)
    assert list(model.classes) == [0, 2, 7]
    assert (model.predict(X[1:]) == y[1:]).mean() > 0.9


def test_tabular_net_takes_text_and_gaps_and_regresses_in_the_targets_units():
    table = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1] > 0, "p", "q")})
    table.loc[0, "size"] = np.nan
    y = 5000 + 1000 * X[:, 0] + 500.0 * (X[:, 1] > 0)
    model = fit("tabular-net", table, y, "regression", epochs=40)
    assert np.std(model.predict(table)[1:] - y[1:]) < 0.2 * y.std()
    odd = pd.DataFrame({"size": [1e300], "kind": ["unseen"]})
    assert np.isfinite(model.predict(odd)).all()
    np.testing.assert_allclose(model.predict(table[:3]), model.predict(table)[:3], rtol=1e-5)


def test_hypotheses_differ_where_only_the_preprocessing_does():
    whole = np.round(X[:128] * 4).astype(float)
    same, again, shifted = (
        fit("tabular-net", rows, Y[:128], epochs=1) for rows in (whole, whole, whole + 64)
    )
    assert torch.equal(weights(same.network), weights(shifted.network))
    assert same.hypothesis_digest() == again.hypothesis_digest() != shifted.hypothesis_digest()


def test_the_copy_trains_and_the_original_is_unchanged():
    network = small()
    before = weights(network)
    groups = [{"params": network[0].parameters(), "lr": 0.0}, {"params": network[2].parameters()}]
    learner = TorchLearner(network, optimizer=torch.optim.SGD(groups, lr=0.5), epochs=2)
    model = fit(learner)
    assert torch.equal(weights(network), before)
    assert torch.equal(model.network[0].weight, network[0].weight)
    assert not torch.equal(model.network[2].weight, network[2].weight)
    assert fit(learner).hypothesis_digest() == model.hypothesis_digest()


def test_weights_that_existed_before_are_named_and_never_trained_in_place():
    body = nn.Linear(4, 8)
    before = weights(body)

    def build():
        return nn.Sequential(body, nn.Linear(8, 2))

    def own_loop(X, y, seed):
        return lambda rows: body(rows).argmax(1)

    for learner in (TorchLearner(small()), small(), build, own_loop):
        (caution,) = resolve(learner).cautions
        assert (caution.name, caution.doubts_guarantee) == ("fitted_part", True)
        (caution,) = resolve(learner, pretrained_elsewhere=True).cautions
        assert (caution.name, caution.doubts_guarantee) == ("pretrained", False)
    fit(build, epochs=1)
    assert torch.equal(weights(body), before)
    assert resolve(small).cautions == ()


def test_a_lone_last_row_trains_with_batch_norm():
    def build():
        return nn.Sequential(nn.BatchNorm1d(4, affine=False, momentum=1.0), Spy())

    model = fit(TorchLearner(build, epochs=1, batch_size=128))
    assert [len(batch) for batch in model.network[1].batches] == [129]


def test_early_stopping_sets_training_rows_aside_and_keeps_the_best_weights():
    noise = RANDOM.integers(0, 2, len(X))
    options = {"optimizer": FAST, "patience": 3, "validation_share": 0.25}
    learner = resolve(TorchLearner(Spy, epochs=500, **options), X, noise).learner
    spy = learner.fit(X[:80], noise[:80], seed=0).network
    trained = set(spy.batches[0])
    assert len(trained) == 60
    assert all(set(batch) == trained for batch in spy.batches)
    assert trained | spy.seen == set(X[:80, 0].tolist())
    best = len(spy.batches)
    assert best < 100
    shorter = resolve(TorchLearner(Spy, epochs=best, **options), X, noise).learner
    assert torch.equal(weights(shorter.fit(X[:80], noise[:80], seed=0).network), weights(spy))


def test_training_stops_at_the_first_epoch_that_meets_the_target():
    options = {"epochs": 30, "optimizer": partial(torch.optim.Adam, lr=0.02)}
    whole = resolve(TorchLearner(small, checkpoints=range(1, 30), **options)).learner
    path = [
        ((model.predict(X) != Y).mean(), model.hypothesis_digest())
        for _, _, model in whole.fit_many([TrainingSet(X, Y, 0)])
    ]
    first = next(hypothesis for error, hypothesis in path if error <= 0.1)
    assert first not in (path[0][1], path[-1][1])
    assert fit(TorchLearner(small, target_loss=0.1, **options)).hypothesis_digest() == first


def test_a_checkpoint_is_the_shorter_training_and_leaves_the_longer_as_it_is():
    learner = TorchLearner(small, augment=lambda batch: batch + torch.randn_like(batch))
    stored = resolve(learner, epochs=4, checkpoints=[2], device="cpu").learner
    found = {}
    for _, epoch, model in stored.fit_many([TrainingSet(X, Y, 0)]):
        found[epoch] = model.hypothesis_digest()
        torch.rand(3)
    assert found == {epoch: fit(learner, epochs=epoch).hypothesis_digest() for epoch in (2, 4)}
    assert found[4] != fit(small, epochs=4).hypothesis_digest()


@pytest.mark.parametrize(("curvature", "beta"), [(1.0, 4.0), (3.0, 100.0)])
def test_sgld_reaches_the_stationary_variance_of_a_quadratic(curvature, beta):
    torch.manual_seed(0)
    weight, rate = torch.zeros(20_000, requires_grad=True), 0.1
    optimizer = SGLD([weight], rate, lambda step: 1.0 if step < 20 else beta)
    for _ in range(100):
        weight.grad = curvature * weight.detach()
        optimizer.step()
    # The fixed point of v = (1 − ηa)²v + 2η/β.
    exact = 1 / (beta * curvature * (1 - rate * curvature / 2))
    assert weight.detach().var().item() == pytest.approx(exact, rel=0.04)


def test_flip_and_crop_gives_windows_of_the_image():
    torch.manual_seed(0)
    image = torch.arange(2 * 32 * 32.0).reshape(1, 2, 32, 32)
    found = set()
    for crop in flip_and_crop(image.expand(500, -1, -1, -1)):
        mirrored = bool(crop[0, 0, 0] > crop[0, 0, 1])
        crop = crop.flip(2) if mirrored else crop
        top, left = divmod(int(crop[0, 0, 0]), 32)
        assert torch.equal(crop, image[0, :, top : top + 28, left : left + 28])
        found.add((top, left, mirrored))
    assert len(found) == 5 * 5 * 2


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(1, 3, 5, 4), nn.LazyLinear(2)

    def forward(self, images):
        return self.head(self.convolution(images).view(len(images), -1))


def test_networks_with_views_lazy_layers_embeddings_or_a_closure_train():
    y = np.arange(12) % 2
    model = fit(TorchLearner(Viewing, epochs=20), IMAGES / 255, y)
    assert model.predict(IMAGES / 255).shape == (12,)
    assert (fit(Viewing, IMAGES, y, epochs=60).predict(IMAGES) == y).all()

    def lookup():
        return nn.Sequential(nn.Embedding(12, 2, sparse=True), nn.Flatten())

    ids, sgd = np.arange(12)[:, None], partial(torch.optim.SGD, lr=20)
    assert (fit(TorchLearner(lookup, epochs=9, optimizer=sgd), ids, y).predict(ids) == y).all()
    lbfgs = partial(torch.optim.LBFGS, max_iter=5)
    assert (fit(TorchLearner(small, epochs=2, optimizer=lbfgs)).predict(X) == Y).mean() > 0.9


def test_lbfgs_trains_a_convolution():
    def build():
        return nn.Sequential(
            nn.Conv2d(1, 2, 5, 4), nn.Conv2d(2, 2, 3), nn.Flatten(), nn.LazyLinear(2)
        )

    y, lbfgs = np.arange(12) % 2, partial(torch.optim.LBFGS, line_search_fn="strong_wolfe")
    model = fit(TorchLearner(build, epochs=1, optimizer=lbfgs), IMAGES, y)
    assert (model.predict(IMAGES) == y).all()


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, partial(torch.optim.LBFGS, max_iter=3)])
def test_two_sides_follow_their_mean_loss_under_the_same_draws(optimizer):
    rows, targets = torch.tensor(X[:40]).double(), torch.tensor(Y[:40])
    sides = [Examples(*side) for side in zip(rows.chunk(2), targets.chunk(2), strict=True)]
    learner = TorchLearner(small, epochs=2, batch_size=10, optimizer=partial(optimizer, lr=0.3))
    network, inputs = small().double(), InputFormat(CPU.device, torch.float64)
    plain = copy.deepcopy(network)

    torch.manual_seed(1)
    epochs = train_network(
        resolve(learner).learner.setup,
        network,
        inputs,
        sides,
        order=torch.Generator().manual_seed(2),
        forward=lambda batch: network(batch + torch.randn_like(batch)),
    )
    assert list(epochs) == [1, 2]

    def closure(which, noise):
        plain.zero_grad()
        both = torch.cat([which, which + 20])
        loss = nn.functional.cross_entropy(plain(rows[both] + noise.repeat(2, 1)), targets[both])
        loss.backward()
        return loss.detach()

    torch.manual_seed(1)
    order, steps = torch.Generator().manual_seed(2), optimizer(plain.parameters(), lr=0.3)
    for _ in range(2):
        for which in torch.randperm(20, generator=order).chunk(2):
            steps.step(partial(closure, which, torch.randn(10, 4, dtype=torch.float64)))
    torch.testing.assert_close(weights(network), weights(plain), rtol=0, atol=1e-9)


class Recurrent(nn.Module):
    def __init__(self, features=3, outputs=2):
        super().__init__()
        self.gru, self.head = nn.GRU(features, 8, batch_first=True), nn.Linear(8, outputs)

    def forward(self, steps):
        return self.head(self.gru(steps)[0][:, -1])


def along_steps():
    return nn.Sequential(nn.LazyConv1d(2, 3), nn.Flatten())


def on_points():
    return nn.Sequential(nn.Linear(3, 2), nn.Flatten(), nn.LazyLinear(2))


class Pooling(nn.Linear):
    """With a channel axis it runs, but its outputs have the wrong shape."""

    def forward(self, steps):
        return super().forward(steps).mean(dim=1)


@pytest.mark.parametrize(
    ("build", "shape"),
    [
        (Recurrent, (5, 3)),
        (along_steps, (5, 3)),
        (partial(Pooling, 3, 2), (5, 3)),
        (on_points, (5, 6, 3)),
    ],
)
def test_a_network_that_rejects_an_images_axes_gets_the_rows_as_they_are(build, shape):
    rows = RANDOM.normal(size=(80, *shape)).astype(np.float32)
    y = (rows.reshape(80, -1, 3)[..., 0].sum(axis=1) > 0).astype(int)
    model = fit(TorchLearner(build, epochs=25, optimizer=FAST), rows, y)
    direct = model.network(torch.tensor(rows)).softmax(dim=1).detach()
    np.testing.assert_allclose(model.scores(rows), direct, atol=1e-6)
    assert (model.predict(rows) == y).mean() > 0.9


def test_a_recurrent_network_is_measured_and_its_own_faults_are_named():
    rows = RANDOM.normal(size=(200, 5, 3))
    y, quick = (rows[:, -1, 0] > 0).astype(int), {"jobs": 1, "progress": False}
    learner = TorchLearner(Recurrent, epochs=15, optimizer=FAST)
    run = genbound.measure(learner, rows, y, supersamples=1, splits=2, **quick)
    assert run.summary().heldout_loss.mean < 0.2
    with pytest.raises(GenboundError, match="layer of 2 units"):
        fit(TorchLearner(partial(Recurrent, outputs=1)), rows, y)


@pytest.mark.parametrize(
    "kind", [nn.CrossEntropyLoss, partial(partial, nn.functional.cross_entropy)]
)
def test_class_weights_count_whatever_their_precision(kind):
    loss = kind(weight=torch.tensor(np.array([1.0, 1000.0])))
    model = fit(TorchLearner(small, epochs=10, optimizer=FAST, loss=loss), X, Y[::-1].copy())
    assert model.predict(X).all()


def test_predictions_and_scores_come_from_one_pass():
    model, passes = fit(small, epochs=1), []
    model.network.register_forward_hook(lambda *_: passes.append(1))
    answer = model.answer(X, scores=True)
    assert len(passes) == 1
    assert np.array_equal(answer.predictions, answer.scores.argmax(axis=1))


def test_the_fingerprint_holds_the_recipe_and_not_the_device():
    def fingerprint(learner, **options):
        return json.dumps(resolve(learner, **options).fingerprint)

    assert fingerprint("fcnn") == fingerprint(TorchLearner.preset("fcnn"), device="cpu")
    assert fingerprint(small, epochs=3) == fingerprint(TorchLearner(small, epochs=3))
    network = small()
    assert fingerprint(network) == fingerprint(copy.deepcopy(network))
    different = [
        fingerprint("fcnn"),
        fingerprint("fcnn", epochs=3),
        fingerprint("fcnn", checkpoints=[3]),
        fingerprint(TorchLearner.preset("fcnn", schedule=None)),
        fingerprint(TorchLearner.preset("fcnn", optimizer=partial(torch.optim.SGD, lr=0.02))),
        fingerprint(TorchLearner.preset("fcnn", precision="bfloat16")),
        fingerprint(small),
        fingerprint(Spy),
        fingerprint(network),
        fingerprint(small()),
        fingerprint(TorchLearner(network, optimizer=torch.optim.SGD(network.parameters(), 0.1))),
        fingerprint(TorchLearner(network, optimizer=torch.optim.SGD(network.parameters(), 0.2))),
        fingerprint(small, learner_id="mine"),
        fingerprint(small, learner_id="mine", epochs=3),
    ]
    assert len(set(different)) == len(different)


def test_only_a_learner_with_the_users_code_can_carry_state():
    scheduled = TorchLearner.preset("fcnn", schedule=lambda step, epoch: 1)
    found = [resolve(each).learner.has_own_code for each in ("fcnn", small(), small, scheduled)]
    assert found == [False, False, True, True]


def test_a_files_builder_is_measured_with_the_default_recipe(tmp_path):
    file = tmp_path / "net.py"
    file.write_text("from torch import nn\ndef build():\n    return nn.Linear(4, 2)\n")
    assert resolve(f"{file}:build").learner.checkpoints == (100,)
    run = genbound.measure(f"{file}:build", X, Y, supersamples=1, splits=2, jobs=1, progress=False)
    assert len(run.summary().rows) == len(X)


def test_a_diverged_run_is_reported():
    learner = TorchLearner(small, optimizer=partial(torch.optim.SGD, lr=1e30), epochs=3)
    with pytest.raises(GenboundError, match=r"diverged.*learning rate"):
        genbound.measure(learner, X, Y, supersamples=1, splits=2, jobs=1, progress=False)
    with pytest.raises(GenboundError, match="diverged"):  # in its very last step
        fit(TorchLearner(small, optimizer=partial(torch.optim.SGD, lr=1e30), epochs=1)).predict(X)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: fit(lambda: nn.Linear(4, 1)), "2 classes. End it with a layer of 2 units"),
        (lambda: fit(small, X, X[:, 0], "regression"), "layer of one unit"),
        (lambda: fit(small, np.where(X > 2, np.nan, X)), "missing or infinite"),
        (lambda: fit(small, pd.DataFrame(X).assign(kind="p")), "text or dates"),
        (lambda: fit("cnn"), "needs images of at least 28×28"),
        (lambda: fit(TorchLearner(lambda: 3)), "returned int"),
        (lambda: resolve(TorchLearner(nn.Flatten)), "no parameter to train"),
        (lambda: fit(TorchLearner(small, optimizer=lambda _: None)), "is no optimizer"),
        (lambda: TorchLearner("cnn"), "TorchLearner.preset"),
        (lambda: TorchLearner(small, optimizer=FAST(small().parameters())), "of its own"),
        (lambda: TorchLearner(small(), optimizer=FAST(small().parameters())), "another network"),
        (lambda: TorchLearner(small, batch_size=0), "batch_size= is 0"),
        (lambda: TorchLearner(small, precision="half"), "float32 or bfloat16"),
        (lambda: TorchLearner(small, loss="mse"), "Give a function"),
        (lambda: TorchLearner(small, checkpoints=5), "list of epochs"),
        (lambda: TorchLearner.preset("vgg"), "no network named"),
        (lambda: SGLD(small().parameters(), 0.1, 0), "inverse_temperature is 0"),
        (lambda: resolve("fcnn", epochs=0), "--epochs is 0"),
        (lambda: resolve("fcnn", epochs=5, checkpoints=[6]), "from 1 to 5"),
        (lambda: resolve("fcnn", device="tpu"), "auto, cpu, cuda"),
        (lambda: resolve("forest", epochs=5), "--epochs is for networks"),
        (lambda: resolve("forest", checkpoints=[5]), "--checkpoints is for networks"),
        (lambda: resolve("forest", device="cuda"), "--device is for networks"),
    ],
)
def test_a_mistake_names_its_remedy(mistake, message):
    with pytest.raises(GenboundError, match=message):
        mistake()


def test_a_preset_refuses_a_keyword_that_no_recipe_has():
    with pytest.raises(TypeError, match="unexpected keyword argument 'lr'"):
        TorchLearner.preset("cnn", lr=1)


def test_without_pytorch_one_line_says_what_to_install():
    script = """
import sys
import genbound, genbound.learners
from genbound.learners.resolve import load_learner
load_learner("forest")
assert "torch" not in sys.modules
sys.modules["torch"] = None
try:
    genbound.learners.TorchLearner
except genbound.errors.GenboundError as error:
    print(error)
"""
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert said.stdout == 'A network needs torch. Install it with: pip install ".[torch]"\n'
