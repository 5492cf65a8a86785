"""certify: train a model, and bound its risk."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from genbound.api.certificate import Certificate
from genbound.api.result import Destination, PathLike
from genbound.certificates.folder import CertificateFolder
from genbound.certificates.methods import METHODS, find_method
from genbound.certificates.methods.holdout import saved_model_hash
from genbound.certificates.methods.method import Request
from genbound.certificates.spec import CertificateSpec, Identity, Manifest
from genbound.data import mnist
from genbound.data.checks import check_rows
from genbound.data.dataset import TaskKind
from genbound.data.fingerprint import data_fingerprint
from genbound.data.source import as_dataset, as_features
from genbound.errors import COMMAND, GenboundError
from genbound.execution.files import make_folder
from genbound.execution.folder import library_versions
from genbound.execution.ownership import Protection
from genbound.execution.placement import placed
from genbound.learners.encoders import encode_dataset
from genbound.learners.loading import LoadedObject, refuse_saved_model
from genbound.learners.resolve import is_network, load_learner, takes_raw_cells, task_of
from genbound.report.progress import ProgressReport
from genbound.runs.losses import GivenLoss, LossFunction


def certify(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    method: str | None = None,
    delta: float = 0.05,
    n: int | None = None,
    seed: int = 0,
    epochs: int | None = None,
    checkpoints: Sequence[int] | None = None,
    sigma: float | None = None,
    sigma_threshold: float = 0.05,
    prior_share: float = 0.5,
    split: int = 0,
    prior_from: PathLike | None = None,
    holdout_share: float = 0.25,
    already_fitted: bool = False,
    save_model: PathLike | None = None,
    groups: Any = None,
    independent_rows: bool = False,
    encoder: PathLike | None = None,
    task: TaskKind | None = None,
    loss: str | LossFunction | None = None,
    loss_scale: float | None = None,
    learner_id: str | None = None,
    pretrained_elsewhere: bool = False,
    device: str = "auto",
    precision: str | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> Certificate:
    """Train a model on (X, y), and return a bound on its risk.

    Args:
        model: any learner that `measure` takes. A TorchLearner's recipe replaces the method's.
        method: "holdout", for one fitted model of any kind; or, for a network with noisy weights,
            "paired"; "self", which holds no rows out; or "published", which gives only an
            estimate. By default "paired" for a network, and otherwise "holdout".
        delta: the chance that the guarantee fails.
        n: 2n rows are used. As many as there are by default.
        epochs: in place of the recipe's. For "self", of the prior's training.
        checkpoints: further epochs to certify. The best is taken, and paid for.
        sigma: the weight noise to train under. For "published", it fixes both σ.
        sigma_threshold: for "published", how much σ may change the loss.
        prior_share: for "self", the share of the rows that the prior learns from.
        split: which draw of the coins to use. The prior is the same for all.
        prior_from: a certificate that differs only in `split` or `sigma_threshold`, whose prior
            need not train again.
        holdout_share: for "holdout", the share of the rows, or of the groups, that is held out.
        already_fitted: states that `model` is fitted, and that no part of it ever saw these rows.
            Nothing is trained, and every row is held out.
        save_model: for "holdout", a file to pickle the model in. Its hash is recorded.

    The other arguments are those of `measure`.

    Raises:
        GenboundError: with the cause and the remedy. Finished trainings stay in `out`.

    Examples:
        >>> import genbound
        >>> from sklearn.datasets import load_wine
        >>> from sklearn.naive_bayes import GaussianNB
        >>> X, y = load_wine(return_X_y=True)
        >>> certificate = genbound.certify(GaussianNB(), X, y, progress=False)
        >>> certificate.risk_bound < 0.2, certificate.model.predict(X[:2]).tolist()
        (True, [0, 0])
    """
    spec = CertificateSpec(
        delta=delta, n=n, seed=seed, split=split, epochs=epochs, checkpoints=checkpoints,
        sigma=sigma, sigma_threshold=sigma_threshold, prior_share=prior_share,
        loss_scale=loss_scale, pretrained_elsewhere=pretrained_elsewhere, precision=precision,
        holdout_share=holdout_share, already_fitted=already_fitted, cluster=cluster is not None,
        prior_from=_absolute(prior_from), save_model=_absolute(save_model),
    )  # fmt: skip
    destination = Destination(out, [model, X, loss, encoder], overwrite=overwrite)
    protection, observer = destination.protection, ProgressReport(shown=progress, what="tasks")
    folder, kept = CertificateFolder(destination.path, protection), out is not None
    with placed(jobs, cluster, observer) as placement:
        refuse_saved_model(model)
        loaded, given = load_learner(model), GivenLoss.of(loss)
        value = loaded.value if isinstance(loaded, LoadedObject) else loaded
        kind = find_method(method, loaded, already_fitted=spec.already_fitted)
        others = {name for each in METHODS.values() for name in each.takes} - set(kind.takes)
        spec.refuse(others, f"the {kind.name} method")
        unpack = encoder is not None or not takes_raw_cells(loaded)
        task = task or task_of(loaded) or given.task
        dataset = taken = as_dataset(X, y, task=task, groups=groups, unpack=unpack)
        encoded = None
        if encoder is not None:
            encoded = encode_dataset(dataset, os.fspath(encoder), device=device, say=observer.note)
            taken, device = encoded.dataset, device if is_network(value, "the model") else "auto"
        resolve = partial(
            placement.resolve, loaded, taken, learner_id=learner_id, need_fingerprint=kept,
            pretrained_elsewhere=pretrained_elsewhere, device=device, precision=precision,
        )  # fmt: skip
        identity = partial(
            Identity,
            data=data_fingerprint(dataset),
            classes=None if dataset.classes is None else list(dataset.classes),
            loss_function=given.fingerprint(learner_id, needed=kept),
            sigma_threshold=spec.sigma_threshold,
            seed=spec.seed,
            split=spec.split,
            encoder=encoded.fingerprint if encoded else msgspec.UNSET,
        )
        # A resumed network must get the features that its stored trainings had.
        as_categories = folder.exists() and folder.manifest.text_as_categories
        steps: list[Callable[[Any], Any]] = [encoded.encoder.transform] if encoded else []
        if (
            unpack
            and not encoded
            and hasattr(X, "shape")
            and as_features(X).shape != as_features(X, False).shape
        ):
            steps = [as_features]  # which spreads out vectors and images
        work = kind.prepare(
            Request(spec, value, taken, given, resolve, identity, as_categories, steps, protection)
        )
        own_recipe = work.default_recipe or work.resolved.learner.developed_on_mnist
        manifest = Manifest(
            identity=work.identity,
            model_name=work.resolved.name,
            data_name=dataset.name,
            notes=list(taken.notes),
            cautions=[*work.resolved.cautions, *taken.cautions, *check_rows(dataset)],
            corrections=[*work.resolved.corrections, *taken.corrections],
            independent_rows=bool(independent_rows),
            developed_on_rows=mnist.developed_on(dataset) if own_recipe else "no",
            command=COMMAND.get(),
            versions=library_versions(),
            text_as_categories=as_categories,
            encoder=encoded.encoder if encoded else None,
        )
        trainer, finished = work.resolved.learner, folder.earlier(manifest) and folder.store.count()
        destination.reports.require_replaceable(Certificate.FILES)
        if spec.save_model:
            _require_place_for_model(spec.save_model, folder, protection, resumes=bool(finished))
        placement.reserve(work.needs(finished or 0), folder.path, trainer)
        with observer, folder.resume(manifest) as earlier:
            if earlier is None:
                folder.write_manifest(manifest)
            make_folder(folder.store.folder)
            if spec.prior_from:
                folder.borrow(spec.prior_from, work.prior_keys)
            outcome = work.carry_out(folder.store, placement.executor(trainer), observer)
            folder.finish(manifest, outcome)
            certificate = Certificate(destination, value, outcome.model)
            if kept:
                certificate._save(destination.reports)
    destination.warn(certificate.warnings)
    return certificate


def _require_place_for_model(
    path: Path, folder: CertificateFolder, protection: Protection, *, resumes: bool
) -> None:
    """Refuse a file for the model that is the user's, or that the certificate needs itself."""
    reserved = ("certificate.json", *folder.STORED_FILES, *Certificate.FILES)
    if path.resolve() in [folder.path.resolve(), *(folder.path.resolve() / n for n in reserved)]:
        raise GenboundError(f"{path} is needed for the certificate. Save the model elsewhere.")
    protection.require_replaceable(path, [saved_model_hash(folder.store)] if resumes else [])


def _absolute(path: PathLike | None) -> Path | None:
    """A learner may change the working directory."""
    return None if path is None else Path(path).expanduser().absolute()
