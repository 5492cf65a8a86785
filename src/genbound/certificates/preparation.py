"""This module turns a user's network and data into a PAC-Bayes certificate's job, or refuses.

A preset is one of genbound's ready-made networks. A recipe is a network's training settings, such
as its epochs and its optimizer. The prior is the reference training that the certified network is
compared with, and σ is the standard deviation of the noise on the weights.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from genbound.certificates import checks, recipes
from genbound.certificates.job import CertificateJob
from genbound.certificates.network import NetworkBuilder
from genbound.certificates.partition import Partition, make_partition, seed_for
from genbound.certificates.spec import Design, Identity
from genbound.certificates.work import Request
from genbound.data.dataset import Features, take_rows
from genbound.data.mnist import tuning_cautions
from genbound.errors import GenboundError
from genbound.evidence.loss import Loss
from genbound.learners.featurizer import certificate_featurizer
from genbound.learners.fingerprint import describe
from genbound.learners.resolve import ResolvedLearner, is_network
from genbound.learners.torch.layers import starts_with_embedding
from genbound.learners.torch.learner import NetworkLearner, TorchLearner
from genbound.learners.torch.model import row_shape
from genbound.learners.torch.presets import PRESETS
from genbound.learners.torch.recipe import Setup, as_epochs
from genbound.runs.losses import asks_for_probabilities, default_scale

_SUITABLE_PRESETS = ", ".join(name for name, preset in PRESETS.items() if not preset.batch_norm)
_PROBED_ROWS = 16  # the rows on which the network is checked before any training


def prepare_job(
    request: Request,
    method: str,
    *,
    holds_rows_out: bool,
    sgd: tuple[float, float] | None,
    sigmas: int,
) -> tuple[CertificateJob, Identity, ResolvedLearner]:
    """Check the network, and return its job, the certificate's identity, and the learner.

    The job trains and measures the network. The identity is what a later command must match to
    resume the folder. `setup.built_in` is the preset, or None for a user's network.

    Args:
        method: the method's name.
        holds_rows_out: whether coins hold half of the rows out. If not, the prior trains on
            some of the rows (part A), and the bound uses the others.
        sgd: the highest learning rate and the momentum of the default recipe, for a method that
            trains under weight noise. With None, the network trains without noise, and the default
            recipe is that of Hellström and Durisi (2021).
        sigmas: the number of candidates for the prior's σ.
    """
    spec = request.spec
    if not is_network(request.model, "the model"):
        raise GenboundError(
            f"The {method} method is for a PyTorch network, and "
            f"{getattr(request.model, '__name__', request.model)!r} is not one. For --model or "
            f"model=, give {_SUITABLE_PRESETS}, or a function without arguments that builds an "
            "nn.Module. The holdout method takes any learner."
        )
    resolved = request.resolve()
    learner = resolved.learner
    assert isinstance(learner, NetworkLearner)
    setup = learner.setup
    _require_suitable(request, setup, method, has_noise=sgd is not None)
    rows, X, loss, builder = _fit_preprocessing(request, learner, holds_rows_out=holds_rows_out)
    # A preset that trains under noise gets initial weights large enough to outweigh that noise.
    builder = replace(builder, reinitialized=bool(setup.built_in and sgd))

    # The checks try the untrained network on a few rows.
    probe = builder.evaluator(take_rows(X, np.resize(rows.everything, _PROBED_ROWS)))
    batch = probe.noisy.inputs.batch(probe.rows)
    pretrained = checks.check_network(builder, batch, stated=spec.pretrained_elsewhere)
    weights = probe.noisy.vector()
    sigma = spec.sigma or recipes.default_sigma(weights)
    if not checks.noise_reaches_weights(probe, weights, sigma):
        raise GenboundError(f"This network cannot be certified. {checks.UNREACHED}")

    n, has_own_recipe = len(rows.training), isinstance(request.model, TorchLearner)
    if has_own_recipe:
        recipe = setup.recipe
    elif sgd:
        size, classifies = len(rows.part_a) or n, setup.classes is not None
        recipe = recipes.default_recipe(
            probe.noisy.network, size, spec.epochs, sgd, classifies=classifies
        )
        # This recipe was tuned on MNIST's test images, so warn if these rows are those images.
        cautions = dict.fromkeys([*resolved.cautions, *tuning_cautions(request.dataset)])
        resolved = replace(resolved, cautions=tuple(cautions))
    else:
        recipe = TorchLearner.preset("fcnn").recipe  # that of Hellström and Durisi (2021)
    checkpoints = as_epochs(spec.checkpoints) or recipe.checkpoints
    recipe = replace(recipe, epochs=spec.epochs or recipe.epochs, checkpoints=checkpoints)
    # These layers can add their noise to their outputs, which is faster than drawing weights.
    dense = checks.dense_layers(builder.build(builder.seed), batch)
    builder = replace(builder, setup=replace(setup, recipe=recipe), dense=dense)

    has_own_code = learner.has_own_code or not setup.built_in
    dataset, noise = replace(request.dataset, X=X), sigma if sgd else 0
    job = CertificateJob(
        spec, builder, dataset, rows, loss, request.loss.function, noise, has_own_code
    )
    epochs, zero_one = list(recipe.stored_epochs), loss == Loss("zero_one")
    identity = request.identity(
        model=resolved.fingerprint,
        recipe=None if has_own_recipe else describe(vars(recipe)),
        epochs=epochs,
        rows_set_aside=len(rows.aside),
        prior_rows=len(rows.part_a),
        design=Design(method, n, len(weights), spec.delta, sigmas, len(epochs), zero_one),
        loss=loss,
        pretrained=pretrained or bool(setup.built_in and setup.built_in.pretrained),
        sigma=sigma if sgd else spec.sigma,
    )
    return job, identity, resolved


def _fit_preprocessing(
    request: Request, learner: NetworkLearner, *, holds_rows_out: bool
) -> tuple[Partition, Features, Loss, NetworkBuilder]:
    """Return the partition, the rows as the network takes them, the loss, and the builder.

    A table's encoding, the targets' scale and the loss's scale are learned from rows, but the bound
    covers only what the weights learn. So they are fitted on rows that the bound does not use.
    """
    spec, dataset, setup = request.spec, request.dataset, learner.setup
    loss = request.loss.chosen(spec.loss_scale, dataset)
    X = learner.fixed_features(dataset.X)
    # Decide whether a featurizer must turn the rows into numbers. A user's network that starts with
    # an embedding takes a table's integers as they are.
    if setup.built_in:
        encodes = setup.encodes(X)
    else:
        encodes = isinstance(X, pd.DataFrame) and not starts_with_embedding(setup.network(()))
    # A preset standardizes the targets of a regression, whose data has no classes.
    standardizes = dataset.classes is None and setup.built_in is not None
    rows = make_partition(
        len(dataset),
        n=spec.n,
        seed=spec.seed,
        split=spec.split,
        prior_share=None if holds_rows_out else spec.prior_share,
        learns=encodes or standardizes or loss.scale_from_data,
    )
    # The bound uses neither the rows that are set aside nor part A, the prior's own rows.
    uncounted = rows.aside if holds_rows_out else rows.part_a
    featurizer, targets = None, dataset.targets[uncounted]
    if encodes:
        sample = take_rows(X, uncounted)
        featurizer = certificate_featurizer(sample, only_categories=request.text_as_categories)
        X = featurizer.transform(X)
    if loss.scale_from_data:
        loss = Loss(loss.name, scale=default_scale(targets))
    scale = setup.target_scale(targets)
    seed = seed_for(spec.seed, "initial weights")
    builder = NetworkBuilder(setup, featurizer, scale, row_shape(X), seed, device=learner.device)
    return rows, X, loss, builder


def _require_suitable(request: Request, setup: Setup, method: str, *, has_noise: bool) -> None:
    """Raise an error if the method's bound would not hold for this network, data, loss or recipe.

    `has_noise` says whether the method adds noise to the weights in training.
    """
    if setup.built_in and setup.built_in.batch_norm:
        raise GenboundError(
            f"{setup.preset} has batch norm, but the bound covers only learned parameters. "
            f"Certify {_SUITABLE_PRESETS} or your own network, or use the holdout method."
        )
    if setup.layout:  # The certificate's folder could not rebuild such a network.
        raise GenboundError(
            f"X is a dictionary of tensors, which the {method} method does not take. Use the "
            "holdout method."
        )
    if request.dataset.groups is not None:
        raise GenboundError(
            f"These rows come in groups, and the {method} method needs independent rows. "
            "Keep one row of each group, or use the holdout method."
        )
    if asks_for_probabilities(request.loss.function):
        raise GenboundError(
            f"The loss {request.loss.name} needs class probabilities, and the {method} method "
            "scores labels. Choose another loss, or the holdout method."
        )
    if setup.recipe.patience or (setup.recipe.target_loss is not None and has_noise):
        raise GenboundError(
            "This method cannot stop early (patience or target_loss), as the stopping time would "
            "reveal which rows trained. Use checkpoints instead, and the best epoch is certified."
        )
