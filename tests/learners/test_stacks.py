"""Many networks at once: the same steps as one at a time, whatever their neighbours."""

from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from genbound.data.source import as_dataset  # noqa: E402
from genbound.errors import GenboundError  # noqa: E402
from genbound.learners import SGLD, TorchLearner  # noqa: E402
from genbound.learners.protocol import TrainingPath, TrainingSet  # noqa: E402
from genbound.learners.resolve import resolve_learner  # noqa: E402
from genbound.learners.torch import devices, stacks  # noqa: E402
from genbound.learners.torch.loop import own_dropout_masks  # noqa: E402
from genbound.learners.torch.optimizers import ELEMENTWISE  # noqa: E402
from genbound.learners.torch.presets import PRESETS  # noqa: E402

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 4))
Y = (X[:, 0] + RANDOM.normal(size=120) > 0).astype(int)
IMAGES = RANDOM.integers(0, 256, (120, 28, 28, 1), dtype=np.uint8)


def dense(middle=nn.Identity, outputs=2):
    return nn.Sequential(nn.Linear(4, 8), middle(), nn.ReLU(), nn.Linear(8, outputs)).double()


def recipe(build=dense, **changes):
    return TorchLearner(build, **{"epochs": 4, "batch_size": 8, "checkpoints": [2]} | changes)


def resolve(learner, X=X, y=Y, **options):
    task = "regression" if y.dtype.kind == "f" else "classification"
    return resolve_learner(learner, as_dataset(X, y, task=task, groups=None), **options).learner


def thirds(X=X, y=Y):
    return [TrainingSet(X[seed::3][:20], y[seed::3][:20], seed) for seed in range(3)]


def outputs(learner, at_once, X=X, y=Y, trainings=None, device="cpu"):
    path = TrainingPath("vmap" if at_once > 1 else "loop", at_once, device)
    found = {}
    for index, epoch, model in (
        resolve(learner, X, y).on_path(path).fit_many(trainings or thirds(X, y))
    ):
        assert (index, epoch) not in found
        answer = model.answer(X[:20], scores=True)
        found[index, epoch] = answer.predictions if answer.scores is None else answer.scores
    return found


def assert_same(left, right, tolerance=1e-9):
    assert left.keys() == right.keys()
    for key in left:
        np.testing.assert_allclose(left[key], right[key], rtol=0, atol=tolerance)


@pytest.fixture
def finished(monkeypatch):
    """The number of networks in each epoch that was completed."""
    sizes, original = [], stacks._start_loop

    def epochs(trainings):
        for epoch in original(trainings):
            sizes.append(len(trainings))
            yield epoch

    monkeypatch.setattr(stacks, "_start_loop", epochs)
    return sizes


def tied():
    layer = nn.Linear(4, 4)
    other = nn.Linear(4, 4)
    other.weight = layer.weight
    return nn.Sequential(layer, nn.Tanh(), other, nn.Linear(4, 2).requires_grad_(False)).double()


STACKABLE = {
    **{
        kind.__name__: recipe(optimizer=partial(kind, lr=0.02))
        for kind in sorted(ELEMENTWISE, key=str)
        if kind is not SGLD
    },
    "sgld": recipe(
        optimizer=partial(SGLD, lr=0.02, inverse_temperature=lambda step: 10.0 + step),
        schedule=lambda step, epoch: 0.9**step,
    ),
    "dropout": recipe(partial(dense, nn.Dropout)),
    "batch norm": recipe(
        partial(dense, partial(nn.BatchNorm1d, 8)), optimizer=partial(torch.optim.SGD, lr=0.1)
    ),
    "tied and frozen": recipe(tied),
    "dropout and stopping": recipe(partial(dense, nn.Dropout), epochs=6, patience=1),
    "own loss": recipe(loss=nn.CrossEntropyLoss(label_smoothing=0.2)),
    "early stopping": recipe(epochs=9, patience=1, optimizer=partial(torch.optim.Adam, lr=0.1)),
    "target": recipe(epochs=9, target_loss=0.2, optimizer=partial(torch.optim.Adam, lr=0.03)),
}


@pytest.mark.parametrize("name", STACKABLE)
def test_a_stack_takes_the_steps_of_the_loop(name, finished):
    stacked = outputs(STACKABLE[name], 3)
    assert set(finished) == {3}
    assert_same(stacked, outputs(STACKABLE[name], 1))


def test_stacks_for_regression_and_of_the_cnn_take_the_steps_of_the_loop(finished):
    cnn = recipe(lambda: PRESETS["cnn"].build((1, 28, 28), 2).double(), epochs=2, batch_size=20)
    for learner, rows, y in ((recipe(partial(dense, outputs=1)), X, X[:, 0]), (cnn, IMAGES, Y)):
        finished.clear()
        stacked = outputs(learner, 3, rows, y)
        assert set(finished) == {3}
        assert_same(stacked, outputs(learner, 1, rows, y), 1e-7)


@pytest.mark.parametrize("name", ["Adam", "sgld", "dropout", "batch norm", "early stopping"])
def test_a_network_does_not_depend_on_its_neighbours(name):
    first, *others = thirds()
    changed = [TrainingSet(10 * each.X, 1 - each.y, each.seed + 7) for each in others]
    usual, other = (outputs(STACKABLE[name], 3, trainings=[first, *t]) for t in (others, changed))
    assert all(np.array_equal(usual[key], other[key]) == (key[0] == 0) for key in usual)


def test_each_stacked_network_has_its_own_dropout_masks(finished):
    one_row = np.repeat(X[:1], 8, axis=0), np.zeros(8, int)  # so that the order changes nothing
    trainings = [TrainingSet(*one_row, seed) for seed in (0, 1, 0)]
    for middle, alike in ((nn.Dropout, False), (nn.Identity, True)):
        found = outputs(recipe(dense(middle)), 3, trainings=trainings)
        assert np.allclose(found[0, 4], found[1, 4], rtol=0, atol=1e-12) == alike
        np.testing.assert_allclose(found[0, 4], found[2, 4])
    assert set(finished) == {3}


def test_dropout_drops_its_share_and_keeps_the_mean():
    network = nn.Sequential(nn.Dropout(0.25))
    with own_dropout_masks(network, [torch.Generator().manual_seed(0)]):
        result = network(torch.ones(100_000))
        assert network[0].training
        assert network.eval()(torch.ones(100)).eq(1).all()
    assert (result == 0).double().mean().item() == pytest.approx(0.25, abs=0.01)
    assert result.mean().item() == pytest.approx(1, abs=0.01)


class Branching(nn.Module):
    def forward(self, rows):
        return rows if rows.sum() > 0 else rows / 2


class Noisy(nn.Module):
    def forward(self, rows):
        return nn.functional.dropout(rows, training=self.training)


class LooseTensor(nn.Module):
    def __init__(self):
        super().__init__()
        self.signs = torch.randn(8).sign()

    def forward(self, rows):
        return rows * self.signs


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = 0

    def forward(self, rows):
        self.steps += self.training
        return rows * (1 + self.steps)


class Assigning(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(8))

    def forward(self, rows):
        if self.training:
            self.mean = rows.detach().mean(dim=0)
        return rows - self.mean


def clipping(parameters):
    optimizer = torch.optim.SGD(parameters, lr=0.5)

    def clip(*_):
        nn.utils.clip_grad_norm_(parameters, 0.1)

    optimizer.register_step_pre_hook(clip)
    return optimizer


def hooked():
    network = dense()
    network[0].weight.register_hook(lambda gradient: gradient / gradient.norm())
    return network


UNSTACKABLE = {
    **{
        layer.__name__: recipe(partial(dense, layer))
        for layer in (Branching, Noisy, LooseTensor, Counting, Assigning)
    },
    "adafactor": recipe(optimizer=torch.optim.Adafactor),
    "clipping": recipe(optimizer=clipping),
    "gradient hook": recipe(hooked),
    "augment": recipe(augment=lambda batch: batch + torch.randn_like(batch)),
}


@pytest.mark.parametrize("name", UNSTACKABLE)
def test_what_a_stack_would_change_falls_back_to_the_loop(name, finished):
    assert resolve(UNSTACKABLE[name], device="cpu").choose_path(X, 20).method == "loop"
    asked_to_stack = outputs(UNSTACKABLE[name], 3)
    assert set(finished) == {1}
    assert_same(asked_to_stack, outputs(UNSTACKABLE[name], 1), 0)


def test_trainings_of_different_sizes_share_a_task(finished):
    trainings = [TrainingSet(X[:rows], Y[:rows], rows) for rows in (20, 30, 20)]
    mixed = outputs(recipe(), 3, trainings=trainings)
    assert set(finished) == {1, 2}
    assert_same(mixed, outputs(recipe(), 1, trainings=trainings))


def test_one_diverged_network_in_a_stack_is_reported():
    trainings = [*thirds(X, X[:, 0]), TrainingSet(X[:20], 1e200 * X[:20, 0], 0)]
    with pytest.raises(GenboundError, match="diverged"):
        outputs(recipe(partial(dense, outputs=1)), 4, X, X[:, 0], trainings)


@pytest.mark.parametrize("from_epoch", [0, 3])  # before and after a checkpoint
def test_running_out_of_memory_halves_the_stack(from_epoch, finished, monkeypatch):
    trainings = [TrainingSet(X[seed::6], Y[seed::6], seed) for seed in range(6)] * 2
    expected, original = outputs(recipe(), 12, trainings=trainings), stacks._start_loop

    def epochs(stack):
        for epoch in original(stack):
            if len(stack) > 4 and epoch > from_epoch:
                raise torch.OutOfMemoryError
            yield epoch

    monkeypatch.setattr(stacks, "_start_loop", epochs)
    assert_same(outputs(recipe(), 12, trainings=trainings), expected)
    assert finished[-16:] == [3] * 16


class Cramped(nn.Module):
    def forward(self, rows):
        if len(rows) > 8:
            raise torch.OutOfMemoryError
        return rows


def test_short_memory_shrinks_the_batches_of_predictions_but_never_of_steps():
    assert_same(outputs(recipe(partial(dense, Cramped)), 1), outputs(recipe(), 1))
    with pytest.raises(GenboundError, match=r"memory.*batch_size"):
        outputs(recipe(partial(dense, Cramped), batch_size=9), 3)


@pytest.mark.parametrize(
    ("name", "rows", "on_cpu", "on_gpu"),
    [
        ("tabular-net", X, 25, 30),
        ("cnn", IMAGES, 1, 30),
        ("fcnn", IMAGES, 1, 30),
        ("cnn-wide", IMAGES, 1, 10),
    ],
)
def test_the_path_follows_the_size_and_the_device(name, rows, on_cpu, on_gpu, monkeypatch):
    learner = resolve(name, rows)
    for gpu, device, at_once in ((False, "cpu", on_cpu), (True, "cuda", on_gpu)):
        monkeypatch.setattr(devices, "has_gpu", lambda gpu=gpu: gpu)
        path = learner.choose_path(rows, 60)
        method = "vmap" if at_once > 1 else "loop"
        assert path == TrainingPath(method, at_once, device)
        placed = learner.on_path(path)
        assert (placed.trainings_at_once, placed.max_workers) == (at_once, 1 if gpu else None)
        assert placed.describe() == learner.describe()


def test_stacks_shrink_where_the_rows_are_many_or_wide():
    learner = resolve("tabular-net", device="cpu")
    assert [learner.choose_path(X, n).at_once for n in (10**5, 5 * 10**5, 10**7)] == [25, 5, 1]
    assert learner.choose_path(np.zeros((120, 2048)), 60).at_once == 1


def test_a_path_from_a_gpu_is_kept_on_a_machine_without_one(finished, monkeypatch):
    monkeypatch.setattr(devices, "has_gpu", lambda: False)
    assert_same(outputs(recipe(), 3, device="cuda"), outputs(recipe(), 3), 0)
    assert set(finished) == {3}
    with pytest.raises(GenboundError, match="no GPU"):
        resolve(recipe(), device="cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["Adam", "batch norm", "own loss", "early stopping", "target"])
@pytest.mark.parametrize("at_once", [1, 3])
def test_a_gpu_agrees_with_the_cpu(name, at_once):
    assert_same(outputs(STACKABLE[name], at_once, device="cuda"), outputs(STACKABLE[name], 1), 1e-7)


@pytest.mark.gpu
@pytest.mark.parametrize("at_once", [1, 3])
def test_a_gpu_agrees_with_the_cpu_on_the_cnn(at_once):
    cnn = TorchLearner.preset("cnn", epochs=2, optimizer=partial(torch.optim.SGD, lr=0.01))
    assert_same(outputs(cnn, at_once, IMAGES, device="cuda"), outputs(cnn, 1, IMAGES), 1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["sgld", "dropout"])
def test_both_paths_draw_the_same_noise_on_a_gpu(name):
    assert_same(*(outputs(STACKABLE[name], count, device="cuda") for count in (1, 3)), 1e-7)
