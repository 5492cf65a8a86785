"""From a user's network and data to a job that may be certified, or to a refusal."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from genbound.certificates import checks, recipes
from genbound.certificates.job import CertificateJob
from genbound.certificates.methods.method import Request, Work
from genbound.certificates.methods.pac_bayes import PacBayes
from genbound.certificates.network import NetworkBuilder
from genbound.certificates.partition import make_partition, stream
from genbound.certificates.spec import Design
from genbound.data.dataset import take_rows
from genbound.errors import GenboundError
from genbound.learners.featurizer import certificate_featurizer
from genbound.learners.fingerprint import describe
from genbound.learners.resolve import is_network
from genbound.learners.torch.layers import starts_with_embedding
from genbound.learners.torch.learner import NetworkLearner, TorchLearner
from genbound.learners.torch.model import row_shape
from genbound.learners.torch.presets import PRESETS
from genbound.learners.torch.recipe import Setup, as_epochs
from genbound.runs.losses import Loss, asks_for_probabilities, default_scale
from genbound.runs.needs import certificate_needs

_MODELS = ", ".join(name for name, preset in PRESETS.items() if not preset.batch_norm)
_PROBED_ROWS = 16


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

    probe = builder.evaluator(take_rows(X, np.resize(rows.everything, _PROBED_ROWS)))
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
    else:
        recipe = TorchLearner.preset("fcnn")._recipe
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
        noise, own_code=not isinstance(given, str),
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
