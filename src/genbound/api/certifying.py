"""certify: train a model, and bound its risk."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from genbound.api.certificate import Certificate
from genbound.api.result import Destination, PathLike
from genbound.certificates.folder import CertificateFolder
from genbound.certificates.methods import METHODS
from genbound.certificates.methods.method import Request
from genbound.certificates.spec import CertificateSpec, Identity, Manifest
from genbound.data.checks import check_rows
from genbound.data.dataset import TaskKind
from genbound.data.fingerprint import data_fingerprint
from genbound.data.source import as_dataset
from genbound.errors import COMMAND, GenboundError
from genbound.execution.files import make_folder
from genbound.execution.folder import library_versions
from genbound.execution.placement import placed
from genbound.learners.loading import LoadedObject
from genbound.learners.resolve import load_learner
from genbound.report.progress import ProgressReport
from genbound.runs.folder import DataFingerprint
from genbound.runs.losses import GivenLoss, LossFunction


def certify(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    method: str = "paired",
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
    task: TaskKind | None = None,
    loss: str | LossFunction | None = None,
    loss_scale: float | None = None,
    learner_id: str | None = None,
    pretrained_elsewhere: bool = False,
    device: str = "auto",
    out: PathLike | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> Certificate:
    """Train a network on (X, y), and return a bound on its risk.

    Args:
        model: a function without arguments that builds an nn.Module, a preset's name,
            "file.py:object", or a TorchLearner, whose recipe then replaces the method's.
        method: "paired"; "self", which holds no rows out; or "published", which gives only an
            estimate of a bound on the held-out loss.
        delta: the chance that the guarantee fails.
        n: 2n rows are used. As many as there are by default.
        epochs: in place of the recipe's. For "self", of the prior's training.
        checkpoints: further epochs to certify. The best is taken, and paid for.
        sigma: the weight noise to train under. For "published", it fixes both σ.
        sigma_threshold: for "published", how much σ may change the loss.
        prior_share: for "self", the share of the rows that the prior learns from.
        split: which draw of the coins to use. The prior is the same for all.
        prior_from: a certificate that differs only in `split`, whose prior need not train again.

    The other arguments are those of `measure`.

    Raises:
        GenboundError: with the cause and the remedy. Finished trainings stay in `out`.
    """
    spec = CertificateSpec(
        delta=delta, n=n, seed=seed, split=split, epochs=epochs, checkpoints=checkpoints,
        sigma=sigma, sigma_threshold=sigma_threshold, prior_share=prior_share,
        loss_scale=loss_scale, pretrained_elsewhere=pretrained_elsewhere,
    )  # fmt: skip
    if method not in METHODS:
        raise GenboundError(f"method is {method!r}. Choose {', '.join(METHODS)}.")
    destination, observer = Destination(out), ProgressReport(shown=progress, what="tasks")
    folder, kept = CertificateFolder(destination.path), out is not None
    with placed(jobs, cluster, observer) as placement:
        loaded, given = load_learner(model), GivenLoss.of(loss)
        value = loaded.value if isinstance(loaded, LoadedObject) else loaded
        dataset = as_dataset(X, y, task=task or given.task)
        resolve = partial(
            placement.resolve, loaded, dataset, learner_id=learner_id, need_fingerprint=kept,
            pretrained_elsewhere=pretrained_elsewhere, device=device,
        )  # fmt: skip
        identity = partial(
            Identity,
            data=msgspec.convert(data_fingerprint(dataset), DataFingerprint),
            classes=None if dataset.classes is None else list(dataset.classes),
            loss_function=given.fingerprint(learner_id, needed=kept),
            sigma_threshold=spec.sigma_threshold,
            seed=spec.seed,
            split=spec.split,
        )
        as_before = folder.exists() and folder.manifest.text_as_categories
        work = METHODS[method].prepare(
            Request(spec, value, dataset, given, resolve, identity, as_before)
        )
        manifest = Manifest(
            identity=work.identity,
            model_name=work.resolved.name,
            data_name=dataset.name,
            notes=list(dataset.notes),
            cautions=[*work.resolved.cautions, *dataset.cautions, *check_rows(dataset)],
            command=COMMAND.get(),
            versions=library_versions(),
            text_as_categories=as_before,
        )
        trainer, finished = work.resolved.learner, folder.earlier(manifest) and folder.store.count()
        placement.reserve(work.needs(finished or 0), folder.path, trainer)
        with observer, folder.resume(manifest) as earlier:
            if earlier is None:
                folder.write_manifest(manifest)
            make_folder(folder.store.folder)
            if prior_from is not None:
                folder.borrow(Path(prior_from), work.prior_keys)
            outcome = work.carry_out(folder.store, placement.executor(trainer), observer)
            folder.finish(manifest, outcome)
            certificate = Certificate(destination, value)
            if kept:
                certificate._save(folder.path)
    return certificate
