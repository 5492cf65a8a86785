"""Define `certify`, which trains one model and bounds its risk."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from genbound.api.certificate import Certificate
from genbound.api.preparation import Inputs, arguments_for, read_inputs
from genbound.api.result import Destination, PathLike
from genbound.certificates.folder import CertificateFolder
from genbound.certificates.methods import METHODS, find_method
from genbound.certificates.methods.holdout import saved_model_hash
from genbound.certificates.spec import CertificateManifest, CertificateSpec, Identity
from genbound.certificates.work import Request
from genbound.data import mnist
from genbound.data.dataset import Features, TaskKind
from genbound.data.fingerprint import data_fingerprint
from genbound.data.source import as_features
from genbound.errors import GenboundError
from genbound.execution.files import make_folder
from genbound.execution.folder import library_versions
from genbound.execution.ownership import Protection
from genbound.execution.placement import open_executor
from genbound.learners.loading import LoadedObject, require_not_saved_model
from genbound.learners.resolve import load_learner
from genbound.report.progress import ProgressReport
from genbound.runs.losses import LossFunction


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
        n: half the number of rows to use. By default as many rows as possible are used.
        epochs: how long a network trains, in place of what its recipe says. For "self", this is
            the length of the prior's training.
        checkpoints: further epochs to certify. The best is taken, and the bound accounts for
            that choice.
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
    settings = arguments_for(CertificateSpec, locals())
    settings["cluster"] = cluster is not None
    settings["prior_from"] = _absolute(prior_from)
    settings["save_model"] = _absolute(save_model)
    spec = CertificateSpec(**settings)
    destination = Destination(out, [model, X, loss, encoder], overwrite=overwrite)
    protection = destination.protection
    folder = CertificateFolder(destination.path, protection)
    observer = ProgressReport(shown=progress, what="tasks")
    with open_executor(jobs, cluster, observer.note) as executor:
        require_not_saved_model(model)
        loaded = load_learner(model)
        model = loaded.value if isinstance(loaded, LoadedObject) else loaded
        chosen = find_method(method, loaded, already_fitted=spec.already_fitted)
        # An option that only another method takes is refused, and not ignored.
        all_options = {name for each in METHODS.values() for name in each.takes}
        spec.refuse(all_options - set(chosen.takes), f"the {chosen.name} method")

        inputs = read_inputs(loaded, X, y, task=task, loss=loss, groups=groups, encoder=encoder)
        inputs = inputs.with_features(device, observer.note)
        # The method completes these two calls: the first gives the learner to train, and the second
        # the record that a later call must match to resume the folder.
        resolve = partial(
            inputs.resolve_learner,
            executor,
            device=device,
            precision=precision,
            learner_id=learner_id,
            pretrained_elsewhere=pretrained_elsewhere,
            need_fingerprint=not destination.temporary,
        )
        identity = partial(
            Identity,
            data=data_fingerprint(inputs.dataset),
            classes=None if inputs.dataset.classes is None else list(inputs.dataset.classes),
            loss_function=inputs.loss.fingerprint(learner_id, needed=not destination.temporary),
            sigma_threshold=spec.sigma_threshold,
            seed=spec.seed,
            split=spec.split,
            encoder=inputs.encoded.fingerprint if inputs.encoded else msgspec.UNSET,
        )
        # A resumed network must get the features that its stored trainings had.
        as_categories = folder.exists() and folder.manifest.text_as_categories
        steps = _steps_to_features(X, inputs)
        request = Request(
            spec,
            model,
            inputs.features,
            inputs.loss,
            resolve,
            identity,
            as_categories,
            steps,
            protection,
            device,
        )
        # The method checks the request and plans its work. Nothing is trained or written yet.
        work = chosen.prepare(request)
        # Training settings that were tuned on MNIST have already seen its rows.
        mnist_recipe = work.identity.recipe is not None or work.resolved.learner.developed_on_mnist
        manifest = CertificateManifest(
            identity=work.identity,
            model_name=work.resolved.name,
            independent_rows=bool(independent_rows),
            developed_on_rows=mnist.developed_on(inputs.dataset) if mnist_recipe else "no",
            versions=library_versions(),
            text_as_categories=as_categories,
            encoder=inputs.encoded.encoder if inputs.encoded else None,
            **inputs.manifest_fields(work.resolved),
        )

        resumes = folder.earlier(manifest) is not None
        destination.reports.require_replaceable(Certificate.FILES)
        if spec.save_model:
            _require_place_for_model(spec.save_model, folder, protection, resumes=resumes)
        executor.reserve(work.needs, folder.path)

        with observer, folder.resume(manifest) as earlier:
            if earlier is None:
                folder.write_manifest(manifest)
            make_folder(folder.store.folder)
            if spec.prior_from:
                folder.borrow(spec.prior_from, work.prior_keys)
            outcome = work.carry_out(folder.store, executor, observer)
            executor.close()  # The rest may need the workers' memory.
            folder.finish(manifest, outcome)
            certificate = Certificate(destination, model, outcome.model)
            if not destination.temporary:
                certificate._save(destination.reports)
    destination.warn(certificate.warnings)
    return certificate


def _steps_to_features(X: Any, inputs: Inputs) -> list[Callable[[Features], Features]]:
    """Return the steps that turned the user's X into features. New rows need the same steps."""
    if inputs.encoded:
        return [inputs.encoded.encoder.transform]
    if not inputs.unpacked or not hasattr(X, "shape"):
        return []
    has_vectors_or_images = as_features(X).shape != as_features(X, unpack=False).shape
    return [as_features] if has_vectors_or_images else []


def _require_place_for_model(
    path: Path, folder: CertificateFolder, protection: Protection, *, resumes: bool
) -> None:
    """Refuse a file for the model that is the user's, or that the certificate needs itself."""
    reserved = ("certificate.json", *folder.STORED_FILES, *Certificate.FILES)
    place = folder.path.resolve()
    if path.resolve() in [place, *(place / name for name in reserved)]:
        raise GenboundError(f"{path} is needed for the certificate. Save the model elsewhere.")
    protection.require_replaceable(path, [saved_model_hash(folder.store)] if resumes else [])


def _absolute(path: PathLike | None) -> Path | None:
    """Return the absolute path now, since a learner may change the working directory."""
    return None if path is None else Path(path).expanduser().absolute()
