"""From a user's network and data to a PAC-Bayes certificate's tasks, or to a refusal."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from genbound.certificates import checks, ledger, recipes
from genbound.certificates.ledger import Vector
from genbound.certificates.methods.method import Request, Tensors, Work
from genbound.certificates.methods.pac_bayes import Measured, PacBayes, StoredNetwork
from genbound.certificates.network import Evaluator, NetworkBuilder
from genbound.certificates.partition import Partition, Rows, make_partition, stream
from genbound.certificates.predictor import stored_network
from genbound.certificates.spec import CertificateSpec, Design
from genbound.data.dataset import Dataset, take_rows
from genbound.data.mnist import tuning_cautions
from genbound.errors import GenboundError
from genbound.execution.tasks import Results, Task
from genbound.learners.featurizer import certificate_featurizer
from genbound.learners.fingerprint import describe
from genbound.learners.loading import copier
from genbound.learners.resolve import is_network
from genbound.learners.seeding import seeded
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import fixed_state, starts_with_embedding
from genbound.learners.torch.learner import NetworkLearner, TorchLearner
from genbound.learners.torch.loop import Examples, train_network
from genbound.learners.torch.model import DivergedError, row_shape
from genbound.learners.torch.presets import PRESETS
from genbound.learners.torch.recipe import Setup, as_epochs
from genbound.runs.losses import (
    Loss,
    LossFunction,
    asks_for_probabilities,
    default_scale,
    own_losses,
    require_rowwise,
)
from genbound.runs.needs import certificate_needs
from genbound.runs.trainings import blamed_on_learner

_MODELS = ", ".join(name for name, preset in PRESETS.items() if not preset.batch_norm)
_FIRST_PROBED_ROWS = 16
_PROBED_ROWS = 500
_BOUND_STEPS = 500
_BOUND_LEARNING_RATE = 0.02
_STATE_CARRIED = (
    "State is carried between trainings: after this one, a new network starts, predicts or learns "
    "otherwise than before it, so held-out rows could reach the posterior. Keep nothing in a file, "
    "a class or a module, and draw random numbers from PyTorch's global generator."
)


def prepare(method: type[PacBayes], request: Request) -> Work:
    spec, dataset, given = request.spec, request.dataset, request.model
    if not is_network(given, "the model"):
        raise GenboundError(
            f"The {method.name} method is for a PyTorch network, and "
            f"{getattr(given, '__name__', given)!r} is none. For --model or model=, give "
            f"{_MODELS}, or a function without arguments that builds an nn.Module. The holdout "
            "method takes any learner."
        )
    resolved = request.resolve()
    learner = resolved.learner
    assert isinstance(learner, NetworkLearner)
    setup, loss = learner.setup, request.loss.chosen(spec.loss_scale, dataset)
    _refuse_unsuitable(method, setup, request)

    # Whatever is fitted beside the weights is fitted on rows outside the bound.
    X = learner.fixed_features(dataset.X)
    if setup.built_in:
        encodes = setup.encodes(X)
    else:
        encodes = isinstance(X, pd.DataFrame) and not starts_with_embedding(setup.network(()))
    standardizes = dataset.classes is None and setup.built_in is not None
    rows = make_partition(
        len(dataset),
        n=spec.n,
        seed=spec.seed,
        split=spec.split,
        prior_share=None if method.holds_rows_out else spec.prior_share,
        learns=encodes or standardizes or loss.scale_from_data,
    )
    featurizer, targets = None, dataset.targets[rows.free]
    if encodes:
        free = take_rows(X, rows.free)
        featurizer = certificate_featurizer(free, only_categories=request.text_as_categories)
        X = featurizer.transform(X)
    if loss.scale_from_data:
        loss = Loss(loss.name, scale=default_scale(targets))
    builder = NetworkBuilder(
        setup,
        featurizer,
        (float(targets.mean()), float(targets.std()) or 1.0) if standardizes else (0.0, 1.0),
        row_shape(X),
        stream(spec.seed, "initial weights"),
        reinitialized=setup.built_in is not None and method.trains_under_noise,
        device=learner.device,
    )

    probe = builder.evaluator(take_rows(X, np.resize(rows.everything, _FIRST_PROBED_ROWS)))
    network, batch = probe.noisy.network, probe.noisy.inputs.batch(probe.rows)
    weights = probe.noisy.vector() if probe.noisy.weights else np.empty(0)
    pretrained = checks.check_network(builder, batch, stated=spec.pretrained_elsewhere)
    sigma = spec.sigma or recipes.default_sigma(weights)
    if not checks.noise_reaches_weights(probe, weights, sigma):
        raise GenboundError(f"This network cannot be certified. {checks.UNREACHED}")

    if own_recipe := isinstance(given, TorchLearner):
        recipe = setup.recipe
    elif method.trains_under_noise:
        size, classifies = rows.prior_rows or rows.n, dataset.classes is not None
        recipe = recipes.default_recipe(
            network, size, spec.epochs, method.sgd, classifies=classifies
        )
        cautions = dict.fromkeys([*resolved.cautions, *tuning_cautions(dataset)])
        resolved = replace(resolved, cautions=tuple(cautions))
    else:
        recipe = TorchLearner.preset("fcnn").recipe
    checkpoints = as_epochs(spec.checkpoints) or recipe.checkpoints
    recipe = replace(recipe, epochs=spec.epochs or recipe.epochs, checkpoints=checkpoints)
    dense = checks.dense_layers(builder.build(builder.seed), batch)
    builder = replace(builder, setup=replace(setup, recipe=recipe), dense=dense)

    noise = sigma if method.trains_under_noise else spec.sigma
    design = Design(
        method.name, len(rows.training), len(weights), spec.delta, len(method.sigmas(noise)),
        len(recipe.stored_epochs), zero_one=loss.name == "zero_one" and not loss.own,
    )  # fmt: skip
    job = CertificateJob(
        method(design), spec, builder, replace(dataset, X=X), rows, loss, request.loss.function,
        noise, own_code=learner.has_own_code or not setup.built_in,
    )  # fmt: skip
    identity = request.identity(
        model=resolved.fingerprint,
        recipe=None if own_recipe else describe(vars(recipe)),
        epochs=list(recipe.stored_epochs),
        rows_set_aside=len(rows.aside),
        prior_rows=rows.prior_rows,
        design=design,
        loss=loss,
        pretrained=pretrained or bool(setup.built_in and setup.built_in.pretrained),
        sigma=noise,
    )
    trainings = job.method.trainings(rows)
    sizes = {"parameters": len(weights), "checkpoints": design.checkpoints}
    return Work(
        identity,
        resolved,
        lambda done: certificate_needs(X, **sizes, trainings=len(trainings), finished=done),
        partial(job.method.carry_out, job),
        [key for key in trainings if key != "posterior"],
        default_recipe=not own_recipe,
    )


def _refuse_unsuitable(method: type[PacBayes], setup: Setup, request: Request) -> None:
    if setup.built_in and setup.built_in.batch_norm:
        raise GenboundError(
            f"{setup.preset} has batch norm, whose statistics are learned state outside the "
            f"Gaussians. Certify {_MODELS}, or a network of your own; or use the holdout method."
        )
    if request.dataset.groups is not None:
        raise GenboundError(
            f"These rows come in groups, and the {method.name} method needs independent rows. "
            "Keep one row of each group, or use the holdout method."
        )
    if asks_for_probabilities(request.loss.function):
        raise GenboundError(
            f"The loss {request.loss.name} needs class probabilities, and the {method.name} method "
            "scores labels. Choose another loss, or the holdout method."
        )
    if setup.recipe.patience or (
        setup.recipe.target_loss is not None and method.trains_under_noise
    ):
        raise GenboundError(
            "The recipe stops early, and the prior may not copy a stopping time that depends on "
            "the coins. Use checkpoints instead: the certificate takes the best, and pays for it."
        )


@dataclass(frozen=True)
class CertificateJob:
    method: PacBayes
    spec: CertificateSpec
    builder: NetworkBuilder
    dataset: Dataset  # with X as the network gets it
    partition: Partition
    loss: Loss
    loss_function: LossFunction | None
    sigma: float | None  # None where the method finds it after training
    own_code: bool  # whether the network or the recipe is the user's

    def __call__(self, task: Task) -> Results:
        # A recipe's loss may keep state, which must not pass from the prior to the posterior.
        if (copy := copier(self.builder)) is None:
            raise GenboundError(
                "The network's function or its recipe cannot be copied, so state could pass from "
                "one training to the next. Create locks and the like inside the function."
            )
        (key,), started, job = task.keys, time.process_time(), replace(self, builder=copy())
        with blamed_on_learner(key), seeded(self.blind_seed(f"{key} globals")):
            before = self._behaviour(copy(), learning=not task.inputs)
            if not task.inputs:
                result = job._train(key)
            else:
                result = (
                    job._draw(**task.inputs) if key == "draw" else job._measure(key, **task.inputs)
                )
            after = self._behaviour(copy(), learning=not task.inputs)
            if not all(map(np.array_equal, before, after)):
                raise GenboundError(_STATE_CARRIED)
        result["seconds"] = time.process_time() - started
        return {key: {name: np.asarray(value) for name, value in result.items()}}

    def blind_seed(self, name: str) -> int:
        """The same for every split."""
        return stream(self.spec.seed, name)

    def noise_seed(self, name: str) -> int:
        """For draws from the posterior. Splits that shared them would understate their spread."""
        return self.blind_seed(f"{name} {self.spec.split}" if self.spec.split else name)

    def evaluator(self, rows: Rows, weights: Vector | None = None) -> Evaluator:
        on = self.builder.evaluator(take_rows(self.dataset.X, rows), weights)
        return replace(on, losses_of=partial(self._losses, rows))

    def stored(
        self, vectors: dict[str, Vector], *, real_draws: bool
    ) -> tuple[StoredNetwork, Tensors]:
        builder = replace(self.builder, dense=()) if real_draws else self.builder
        return stored_network(builder, self.dataset.X, vectors)

    def _losses(self, rows: Rows, said: NDArray[Any]) -> NDArray[np.float64]:
        rows = rows[: len(said)]
        if self.loss_function is None:
            return self.loss.clip(self.loss.of_predictions(self.dataset.targets[rows], said))
        classes = self.builder.setup.classes
        pair = self.dataset.y[rows], said if classes is None else classes[said]
        require_rowwise(self.loss_function, self.loss, *pair)
        return self.loss.clip(own_losses(self.loss_function, self.loss, *pair))

    def _examples(self, on: Evaluator, rows: Rows) -> Examples:
        inputs = on.noisy.inputs
        targets = torch.tensor(self.dataset.targets[rows], device=inputs.device)
        if self.dataset.classes is None:
            centre, spread = self.builder.target_scale
            targets = ((targets - centre) / spread).to(inputs.dtype)
        return Examples(inputs.rows(take_rows(self.dataset.X, rows)).to(inputs.device), targets)

    def _train(self, key: str) -> dict[str, Any]:
        """The weights at each checkpoint, (checkpoints, parameters).

        The prior gets the posterior's seed, and so its noise, masks and order of pairs. That is
        what keeps a paired prior near.
        """
        sides, setup = self.method.trainings(self.partition)[key], self.builder.setup
        seed = self.blind_seed("training" if key in ("prior", "posterior") else key)
        on, sigma = self.evaluator(sides[0]), (self.sigma or 0) * self.method.trains_under_noise
        noisy, stored, target = on.noisy, setup.recipe.stored_epochs, setup.recipe.target_loss
        before, kept = fixed_state(noisy.network), []
        epochs = train_network(
            setup,
            noisy.network,
            noisy.inputs,
            [self._examples(on, rows) for rows in sides],
            order=torch.Generator().manual_seed(seed),
            forward=partial(noisy, sigma=sigma),
            train_mode=partial(checks.start_training, noisy.network),
        )
        with seeded(seed ^ 1):
            for epoch in epochs:
                if target is not None and on.loss() <= target:
                    break
                if epoch in stored:
                    kept.append(noisy.vector())
        checks.require_unchanged(noisy.network, before)
        return {"weights": _finite(np.stack(kept + [noisy.vector()] * (len(stored) - len(kept))))}

    def train_on_bound(self, prior: Vector, confidence_term: float, seed: int) -> Vector:
        """From the prior, descend on (√(p + c) + √c)², c = (K + term) / 2n, over all the rows.

        That is the self-certified bound relaxed, with a smooth loss in [0, 1] for p.
        """
        assert self.sigma is not None
        on, sigma, n = (
            self.evaluator(self.partition.part_a[:1], prior),
            self.sigma,
            self.method.design.n,
        )
        noisy, side = on.noisy, self._examples(on, self.partition.everything)
        error_scale = (self.loss.scale or 1) / self.builder.target_scale[1]
        weights, before = list(noisy.weights.values()), fixed_state(noisy.network)
        anchors = [weight.detach().clone() for weight in weights]
        steps = min(_BOUND_STEPS, 5 * self.builder.setup.recipe.epochs * -(-len(side.rows) // 256))
        schedule = recipes.DownToZero(steps)
        checks.start_training(noisy.network)
        with seeded(seed), torch.enable_grad(), repeatable(noisy.inputs.device):
            for step in range(steps):
                chosen = torch.randint(len(side.rows), (256,), device=noisy.inputs.device)
                outputs, targets = (
                    noisy(noisy.inputs.batch(side.rows[chosen]), sigma),
                    side.targets[chosen],
                )
                if self.dataset.classes is None:
                    p = ((outputs.flatten() - targets).abs() / error_scale).clamp_max(1).mean()
                else:
                    p = recipes.softened_cross_entropy(outputs, targets, power=0.5) * 0.5
                gradients = torch.autograd.grad(
                    p, weights, allow_unused=True, materialize_grads=True
                )
                with torch.no_grad():
                    distance = sum(
                        float(torch.dist(*both)) ** 2 for both in zip(weights, anchors, strict=True)
                    )
                    c = (distance / (2 * sigma**2) + confidence_term) / (2 * n)
                    root, rate = math.sqrt(float(p) + c), _BOUND_LEARNING_RATE * schedule(step, 0)
                    by_p = 1 + math.sqrt(c) / root
                    by_c = by_p * (1 + root / math.sqrt(c))
                    # K's step is implicit, since a small σ would make an explicit one overshoot.
                    pull = 1 - 1 / (1 + rate * by_c / (2 * n * sigma**2))
                    for weight, gradient, anchor in zip(weights, gradients, anchors, strict=True):
                        weight.add_(gradient, alpha=-rate * by_p).lerp_(anchor, pull)
        checks.require_unchanged(noisy.network, before)
        return _finite(noisy.vector())

    def _measure(self, key: str, prior: Vector, posterior: Vector | None = None) -> dict[str, Any]:
        result: dict[str, Any] = {}
        if posterior is None:
            posterior = result["posterior"] = self.method.refine(self, key, prior)
        for dense in dict.fromkeys([self.builder.dense, ()]):
            job = replace(self, builder=replace(self.builder, dense=dense))
            training = job.evaluator(self.partition.training, posterior)
            sigma, prior_sigma, *trained = self.method.choose(job, key, training, posterior, prior)
            if checks.noise_reaches_weights(training, posterior, sigma):
                break
        else:
            raise GenboundError(checks.UNREACHED)
        if (target := self.builder.setup.recipe.target_loss) is not None:
            result["missed_target"] = training.loss() > target
        tested = self.method.test(job, key, posterior, prior, sigma)
        values = sigma, prior_sigma, ledger.squared_distance(posterior, prior), *trained, *tested
        result |= zip(Measured.__struct_fields__[1:], values, strict=True)
        return result | {"real_draws": dense != self.builder.dense}

    def _draw(self, draw: Vector) -> dict[str, Any]:
        on = self.evaluator(self.partition.training, draw)
        if faults := checks.prediction_faults(
            on.noisy.network, on.noisy.inputs.batch(on.rows[:16])
        ):
            raise GenboundError(faults[0])
        result = {"draw": draw, "train_loss": on.loss()}
        if self.method.holds_rows_out:
            result["heldout_loss"] = self.evaluator(self.partition.heldout, draw).loss()
        return result

    def _behaviour(self, builder: NetworkBuilder, *, learning: bool) -> list[NDArray[Any]]:
        """What a new network says, and what it learns in one step. No task may change either."""
        if not self.own_code:
            return []
        recipe = replace(builder.setup.recipe, epochs=1, checkpoints=(), augment=None)
        setup, found = replace(builder.setup, recipe=recipe), []
        job = replace(self, builder=replace(builder, device="cpu"))  # where sums repeat exactly
        with seeded(0), suppress(Exception):  # a loss need not take such a batch
            on = job.evaluator(self.partition.everything[:_PROBED_ROWS])
            found.append(on.outputs(self.sigma or 0.1).double().nan_to_num().numpy())
            if learning:  # with made-up labels, so that this step could itself leak none
                noisy, side = on.noisy, job._examples(on, self.partition.everything[:2])
                side.targets = (torch.arange(2) % len(self.dataset.classes or "01")).to(
                    side.targets
                )
                order = torch.Generator().manual_seed(0)
                next(
                    train_network(
                        setup,
                        noisy.network,
                        noisy.inputs,
                        [side],
                        order=order,
                        forward=partial(noisy, sigma=0),
                    )
                )
                found.append(np.nan_to_num(noisy.vector()))
        return found


def _finite(weights: Vector) -> Vector:
    if not np.isfinite(weights).all():
        raise DivergedError("its weights are not finite")
    return weights
