"""From a user's network and data to a job that may be certified, or to a refusal."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from genbound.certificates import recipes, sigmas
from genbound.certificates.evaluation import Evaluator
from genbound.certificates.job import UNREACHED, CertificateJob
from genbound.certificates.noisy import dense_layers
from genbound.certificates.options import CertifyOptions
from genbound.certificates.partition import Partition, make_partition, stream
from genbound.certificates.preprocessing import Preprocessing, fit_preprocessing
from genbound.certificates.records import Design
from genbound.certificates.subject import Subject, feed_for, tensor_rows
from genbound.certificates.validation import check_network
from genbound.data.dataset import Dataset, take_rows
from genbound.errors import GenboundError
from genbound.learners.pretrained import fitted_parts
from genbound.learners.torch.inputs import row_shape
from genbound.learners.torch.learner import TorchLearner
from genbound.learners.torch.problem import Problem, starts_with_embedding
from genbound.learners.torch.resolved import NetworkLearner
from genbound.runs.losses import Loss, LossFunction, default_scale

MODELS = ("fcnn", "lenet", "tabular-net", "resnet50-frozen")
_PROBED_ROWS = 16


@dataclass(frozen=True)
class Prepared:
    job: CertificateJob
    pretrained: bool


def prepare(
    given: Any,
    learner: NetworkLearner,
    dataset: Dataset,
    loss: Loss,
    loss_function: LossFunction | None,
    options: CertifyOptions,
) -> Prepared:
    """`given` is what the user passed as the network, and `learner` is it bound to the data."""
    problem = learner.problem
    _refuse_unsuitable(problem, dataset, options.method)
    X = learner.fixed_features(dataset.X) if hasattr(learner, "fixed_features") else dataset.X
    encodes = _encodes(problem, X)
    standardizes = dataset.classes is None and problem.preset is not None
    partition = make_partition(
        len(dataset),
        n=options.n,
        seed=options.seed,
        split=options.split,
        prior_share=options.prior_share if options.method == "self" else None,
        learns=encodes or standardizes or loss.scale_from_data,
    )
    free = partition.free
    preprocessing = fit_preprocessing(
        take_rows(X, free) if encodes else None, dataset.targets[free] if standardizes else None
    )
    if loss.scale_from_data:  # from rows outside the bound, so that there is no choice to pay for
        loss = Loss(loss.name, scale=default_scale(dataset.targets[free]))
    X = preprocessing.features(X)

    subject, pretrained = _checked_subject(
        problem, preprocessing, X, partition, learner.device, options
    )
    noisy, _ = subject.start()
    recipe = problem.recipe
    if not isinstance(given, TorchLearner):
        rows, classifies = partition.prior_rows or partition.n, dataset.classes is not None
        recipe = recipes.default_recipe(
            options.method, noisy.network, rows, options.epochs, classifies=classifies
        )
    recipe = replace(
        recipe,
        epochs=options.epochs or recipe.epochs,
        checkpoints=options.checkpoints or recipe.checkpoints,
    )
    subject = replace(subject, problem=replace(problem, recipe=recipe))

    weights = noisy.vector()
    sigma = options.sigma
    if options.method == "published":
        grid = 1 if sigma else len(sigmas.three_decades(1))
    else:
        sigma = sigma or recipes.default_sigma(weights)
        grid = len(sigmas.around(sigma))
    if not problem.preset:
        noisy, feed = replace(subject, dense=()).start()
        some = tensor_rows(take_rows(X, partition.everything[:_PROBED_ROWS]), feed)
        probe = Evaluator(subject, noisy, feed, some, np.asarray)
        if not probe.noise_reaches_weights(weights, sigma or recipes.default_sigma(weights)):
            raise GenboundError(f"This network cannot be certified. {UNREACHED}")
    design = Design(
        options.method,
        len(partition.training),
        len(weights),
        options.delta,
        grid,
        len(recipe.stored_epochs),
        zero_one=loss.name == "zero_one" and not loss.own,
    )
    job = CertificateJob(
        subject, replace(dataset, X=X), partition, design, loss, loss_function, options.seed,
        options.split, sigma, options.sigma_threshold, not isinstance(given, str),
    )  # fmt: skip
    return Prepared(job, pretrained or problem.preset == "resnet50-frozen")


def _refuse_unsuitable(problem: Problem, dataset: Dataset, method: str) -> None:
    if problem.preset not in (None, *MODELS):
        raise GenboundError(
            f"{problem.preset} has batch norm, whose statistics are learned state outside the "
            f"Gaussians. Certify {', '.join(MODELS)}, or a network of your own."
        )
    if dataset.groups is not None:
        raise GenboundError(
            "These rows come in groups, and a certificate needs independent rows. "
            "Keep one row of each group."
        )
    if problem.recipe.patience or (
        problem.recipe.target_loss is not None and method != "published"
    ):
        raise GenboundError(
            "The recipe stops early, and the prior may not copy a stopping time that depends on "
            "the coins. Use checkpoints instead: the certificate takes the best, and pays for it."
        )


def _encodes(problem: Problem, X: Any) -> bool:
    if problem.preset:
        return problem.encodes(X)
    return isinstance(X, pd.DataFrame) and not starts_with_embedding(problem.network(()))


def _checked_subject(
    problem: Problem,
    preprocessing: Preprocessing,
    X: Any,
    partition: Partition,
    device: str,
    options: CertifyOptions,
) -> tuple[Subject, bool]:
    reinitialized = problem.preset is not None and options.method != "published"
    seed = stream(options.seed, "initial weights")
    subject = Subject(problem, preprocessing, row_shape(X), seed, reinitialized, device)
    network = subject.build(seed)
    feed = feed_for(network)
    rows = np.resize(partition.everything, _PROBED_ROWS)
    batch = feed.batch(tensor_rows(take_rows(X, rows), feed))
    subject.check_outputs(network, batch)
    held = [] if problem.preset else fitted_parts(problem.build)
    pretrained = check_network(subject.build, batch, held=held, stated=options.pretrained_elsewhere)
    return replace(subject, dense=dense_layers(network, batch)), pretrained
