"""SGLD's gradient bound: against exact problems and a plain loop, and wherever it must refuse."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
from scipy import integrate, stats

import genbound

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from genbound.learners import SGLD, TorchLearner  # noqa: E402
from genbound.papers.langevin import published_curve, published_formula  # noqa: E402

RATE, BETA = 0.1, 2.0
LANGEVIN = partial(SGLD, lr=RATE, inverse_temperature=BETA)
SMALL = {"supersamples": 1, "splits": 2, "jobs": 1, "progress": False}
X = np.random.default_rng(0).normal(size=(40, 3))
Y = (X[:, 0] > 0.5).astype(int)


def at_zero():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def drift(outputs, targets):
    """With inputs of 1, a row's gradient is minus its target, whatever the weight."""
    return -(outputs * targets).mean()


def drifting(z, n, **recipe):
    learner = TorchLearner(at_zero, optimizer=LANGEVIN, loss=drift, **recipe)
    return genbound.measure(learner, np.ones((len(z), 1)), z, n=n, task="regression", **SMALL)


def information_of_a_shift(shift):
    """Between a fair sign and a standard normal that it moves by ±shift."""

    def density(x):
        return stats.norm.pdf(x - shift) * (math.log(2) - np.logaddexp(0, -2 * shift * x))

    return integrate.quad(density, -12, 12)[0]


def test_one_gaussian_step_against_its_exact_information_and_gap():
    n, z = 6, np.random.default_rng(1).normal(size=12)
    run = drifting(z, n, epochs=1, batch_size=n)
    (trainings,) = run.evidence()
    pairs, noise = z[trainings.rows].reshape(n, 2), math.sqrt(2 * RATE / BETA)
    exact = [information_of_a_shift(RATE * abs(a - b) / (2 * n * noise)) for a, b in pairs]
    for found in trainings.gradients:  # for a small shift it is nearly an equality
        assert (found >= exact).all()
        assert found == pytest.approx(exact, rel=0.01)

    # The worst loss at this supersample: 1 where the weight's sign favours the pair's other row.
    centre, gaps = pairs.mean(), []
    for coins in itertools.product((0, 1), repeat=n):
        trained, other = pairs[range(n), coins], pairs[range(n), 1 - np.array(coins)]
        above = stats.norm.cdf(RATE * (trained.mean() - centre) / noise)
        gaps.append(np.mean(np.sign(trained - other)) * (2 * above - 1))
    bound = run.summary().bounds["gradient"]
    assert bound.gap == pytest.approx(np.sqrt(2 * np.array(exact)).mean(), rel=0.01)
    assert 0.75 * bound.gap < np.mean(gaps) < bound.gap
    assert (bound.kind, bound.standard_error) == ("estimate", None)


def test_the_published_formula_is_below_an_exact_gap_unless_16_is_8():
    """Rows are fair signs, so V = 1. One step on all n; the loss is 1 if w has the other sign."""
    n = 100
    others = 2 * np.arange(n) - (n - 1)
    right = stats.norm.cdf(RATE * (1 + others) / n / math.sqrt(2 * RATE / BETA))
    gap = stats.binom.pmf(np.arange(n), n - 1, 0.5) @ right - 0.5
    published = published_formula(RATE * BETA, n, n)
    assert 1.1 * published < gap < math.sqrt(2) * published
    ours = 0.5 * math.sqrt(2 * RATE * BETA * 2**2 / (16 * n**2))  # half the pairs differ, by 2
    assert gap < ours == pytest.approx(math.sqrt(2) * published, rel=0.011)


def test_the_published_curve_sums_the_variance_of_a_rows_gradient():
    def first_logit():
        return nn.Linear(1, 2, bias=False)

    z = np.random.default_rng(2).normal(size=(50, 1))
    learner = TorchLearner(
        first_logit,
        optimizer=LANGEVIN,
        loss=lambda out, _: out[:, 0].mean(),
        epochs=4,
        batch_size=2,
    )
    curve = published_curve(learner, (z, np.arange(50) % 2), 50, "cpu")
    total = 4 * 25 * RATE * BETA * z.var()
    assert curve[4] == pytest.approx(math.sqrt(50 / (16 * 2 * 49**2) * total), rel=0.1)


def test_each_step_counts_with_its_own_rate_temperature_and_batch():
    """Seven rows in batches of four and three: which a pair falls into is the training's secret."""
    z = np.random.default_rng(3).normal(size=14)
    learner = TorchLearner(
        at_zero,
        optimizer=partial(SGLD, lr=RATE, inverse_temperature=lambda step: 1.0 + step),
        schedule=lambda step, epoch: 0.7**step,
        loss=drift,
        epochs=2,
        batch_size=4,
        checkpoints=[1],
    )
    run = genbound.measure(learner, np.ones((14, 1)), z, task="regression", **SMALL)
    (last,) = run.evidence()
    squares, first = np.diff(z[last.rows].reshape(7, 2))[:, 0] ** 2, last.earlier[0].gradients
    for step, sums in ((0, first), (2, last.gradients - first)):
        each = [RATE * 0.7**t * (1 + t) / (16 * b**2) for t, b in ((step, 4), (step + 1, 3))]
        for line in sums / squares:
            assert sorted(line) == pytest.approx(sorted([each[0]] * 4 + [each[1]] * 3), rel=1e-4)
    by_epoch = [at["bounds"]["gradient"]["gap"] for at in run.summary().to_dict()["by_epoch"]]
    assert by_epoch == pytest.approx(
        [np.sqrt(2 * g.mean(0)).mean() for g in (first, last.gradients)]
    )
    assert run.summary().plot("epochs").lines[-1].get_ydata() == pytest.approx(by_epoch)


def dense(*middle):
    return nn.Sequential(nn.Linear(3, 5), *middle, nn.ReLU(), nn.Linear(5, 2))


class Unused(nn.Sequential):
    """Gives a layer a second name."""

    def forward(self, rows):
        return rows


@pytest.mark.parametrize("stacked", [True, False])
def test_a_network_against_a_plain_loop(stacked, monkeypatch):
    """Without noise to speak of and with one batch, the steps can be taken again by hand."""
    if not stacked:
        monkeypatch.setattr("genbound.learners.torch.stacks._CPU_STACK", 1)

    def same_start():
        network = dense()
        network.add_module("again", Unused(network[0]))
        for weight in network.parameters():
            weight.data = torch.arange(weight.numel()).sin().view_as(weight)
        return network

    def two_groups(weights):
        return SGLD([{"params": weights[:2]}, {"params": weights[2:], "lr": 0.3}], 0.1, 1e14)

    learner = TorchLearner(same_start, optimizer=two_groups, epochs=3)
    (trainings,) = genbound.measure(learner, X, Y, n=8, **SMALL).evidence()
    rows, labels = torch.tensor(X[trainings.rows]).float(), torch.tensor(Y[trainings.rows])
    for trained, found in zip(trainings.trained, trainings.gradients, strict=True):
        network, rates, sums = same_start(), (0.1, 0.1, 0.3, 0.3), np.zeros(8)

        def gradient(which, network=network):
            loss = nn.functional.cross_entropy(network(rows[which]), labels[which])
            return torch.autograd.grad(loss, list(network.parameters()))

        for _ in range(3):
            for pair in range(8):
                parts = zip(rates, gradient([2 * pair]), gradient([2 * pair + 1]), strict=True)
                sums[pair] += sum(r * float((a - b).square().sum()) for r, a, b in parts)
            for rate, weight, step in zip(
                rates, network.parameters(), gradient(trained), strict=True
            ):
                weight.data -= rate * step
        assert found == pytest.approx(sums * 1e14 / (16 * 8**2), rel=1e-3)


def test_watching_changes_no_training(monkeypatch):
    learner = TorchLearner(
        lambda: dense(nn.Dropout(0.3)), optimizer=LANGEVIN, epochs=2, batch_size=6
    )
    (watched,) = genbound.measure(learner, X, Y, **SMALL).evidence()
    monkeypatch.setattr(
        "genbound.learners.torch.gradients.GradientWatcher.__call__", lambda *_: None
    )
    (unwatched,) = genbound.measure(learner, X, Y, **SMALL).evidence()
    assert watched.gradients.all()
    assert unwatched.gradients is None
    assert np.array_equal(watched.scores.columns, unwatched.scores.columns)


def test_the_weight_of_a_rare_class_is_seen():
    y, loss = np.arange(200) < 12, nn.CrossEntropyLoss(torch.tensor([1.0, 50.0]))
    for seed in range(3):
        run = genbound.measure(case(loss=loss, epochs=1), np.tile(X, (5, 1)), y, seed=seed, **SMALL)
        assert MIXED in run.summary().to_dict()["not_applicable"]["gradient"]


def test_a_figure_far_below_the_gap_is_withheld(monkeypatch):
    monkeypatch.setattr(SGLD, "sharpness", lambda _: [1e-9])
    noise = np.random.default_rng(5).normal(size=(200, 300))
    optimizer = partial(SGLD, lr=0.5, inverse_temperature=1e9)
    learner = case(partial(nn.Linear, 300, 2), optimizer=optimizer, batch_size=50)
    summary = genbound.measure(learner, noise, np.arange(200) % 2, **SMALL).summary().to_dict()
    assert "below the measured gap" in summary["not_applicable"]["gradient"]


def test_many_pairs_are_sampled_with_a_standard_error():
    n, z = 1600, np.random.default_rng(4).normal(size=3200)
    run = drifting(z, n, epochs=1, batch_size=n)
    (trainings,) = run.evidence()
    roots = np.abs(np.diff(z[trainings.rows].reshape(n, 2))) * math.sqrt(RATE * BETA / 8) / n
    bound = run.summary().bounds["gradient"]
    assert bound.standard_error == pytest.approx(roots.std() * math.sqrt(1 / 400 - 1 / n), rel=0.1)
    assert abs(bound.gap - roots.mean()) < 3 * bound.standard_error


class Centred(nn.Module):
    def forward(self, rows):
        return rows - rows.mean(dim=0) if self.training else rows


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, rows):
        if self.training:
            self.seen = [rows.detach()]
        return rows


class StartsFromRows(nn.Linear):
    def forward(self, rows):
        if not self.bias.any():
            self.bias.data = rows.detach().mean(dim=0)
        return super().forward(rows)

    def reset_parameters(self):
        super().reset_parameters()
        nn.init.zeros_(self.bias)


class Branching(nn.Module):
    def forward(self, rows):
        return rows if rows.sum() > -1e9 else -rows


class FirstScale(nn.Module):
    scale = None

    def forward(self, rows):
        self.scale = self.scale or float(rows.detach().abs().max()) or 1.0
        return rows / self.scale


class Box:
    rows = None


class Boxed(nn.Module):
    def __init__(self):
        super().__init__()
        self.box = Box()

    def forward(self, rows):
        self.box.rows = rows.detach() if self.training else self.box.rows
        return rows


class Shared(nn.Module):
    def forward(self, rows):
        Shared.last = rows.detach().mean()
        return rows


class Alternating(nn.Module):
    odd = False

    def forward(self, rows):
        self.odd ^= self.training
        return rows


class Complex(nn.Linear):
    def forward(self, rows):
        return super().forward(rows.to(torch.cfloat)).abs()


def warming_up():
    state = {"weight": 0.0}

    def schedule(step, epoch):
        state["weight"] = min(1, 0.01 + step)
        return 1

    def loss(outputs, targets):
        return state["weight"] * nn.functional.cross_entropy(outputs, targets)

    return case(schedule=schedule, loss=loss)


class Clipped(SGLD):
    pass


def hooked():
    network = dense()
    network[0].weight.register_hook(lambda gradient: gradient / gradient.norm())
    return network


def case(build=dense, **recipe):
    return TorchLearner(build, **{"optimizer": LANGEVIN, "epochs": 2, "batch_size": 8} | recipe)


MIXED = "not the mean of its rows' own"
REFUSED = {
    "batch norm": (case(lambda: dense(nn.BatchNorm1d(5))), {}, "Batch norm"),
    "class weights": (case(loss=nn.CrossEntropyLoss(torch.tensor([1.0, 3.0]))), {}, MIXED),
    "a summed loss": (case(loss=nn.CrossEntropyLoss(reduction="sum")), {}, MIXED),
    "centring": (case(lambda: dense(Centred())), {}, MIXED),
    "a memory": (case(lambda: dense(Remembering())), {}, "changes '1.seen'"),
    "a start from rows": (case(lambda: nn.Sequential(StartsFromRows(3, 3))), {}, "initial weights"),
    "a scale from rows": (case(lambda: dense(FirstScale())), {}, "changes '1.scale'"),
    "a helper's memory": (case(lambda: dense(Boxed())), {}, "changes '1.box'"),
    "a class's memory": (case(lambda: dense(Shared())), {"learner_id": "a"}, "changes 'Shared'"),
    "state that returns": (case(lambda: dense(Alternating()), checkpoints=[1]), {}, "'1.odd'"),
    "a loss that changes": (warming_up(), {}, "'loss='"),
    "centring one row": (case(lambda: dense(Centred()), batch_size=1), {}, MIXED),
    "complex weights": (case(lambda: Complex(3, 2, dtype=torch.cfloat)), {}, "complex"),
    "a branch": (case(lambda: dense(Branching())), {}, "torch.func"),
    "a hook": (case(hooked), {}, "A hook"),
    "a subclass": (case(optimizer=partial(Clipped, lr=0.1, inverse_temperature=1)), {}, "subclass"),
    "no noise": (case(optimizer=partial(LANGEVIN, inverse_temperature=math.inf)), {}, "Infinite"),
    "patience": (case(patience=1), {}, "stops early"),
    "a target": (case(target_loss=0), {}, "stops early"),
    "augment": (case(augment=torch.tanh), {}, "augment="),
    "bfloat16": (case(precision="bfloat16"), {}, "bfloat16"),
    "a preset": (TorchLearner.preset("tabular-net", optimizer=LANGEVIN, epochs=1), {}, "fits its"),
    "one seed": (case(), {"fixed_seed": True}, "share a seed"),
    "groups": (case(), {"groups": np.arange(40) // 2}, "not a group"),
    "Adam": (case(optimizer=torch.optim.Adam), {}, "whose optimizer is SGLD"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_where_an_assumption_fails_it_is_named_and_there_is_no_figure(name):
    learner, options, words = REFUSED[name]
    shown = genbound.measure(learner, X, Y, **SMALL, **options).summary()
    summary = shown.to_dict()
    assert words in summary["not_applicable"]["gradient"]
    assert ("gradient bound does not apply" in " ".join(str(shown).split())) == (name != "Adam")
    assert not any("gradient" in at["bounds"] for at in (summary, *summary["by_epoch"]))
