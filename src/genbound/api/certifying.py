"""certify: train a network, and bound its risk."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

from genbound.api.certificate import Certificate
from genbound.api.inputs import as_dataset, as_loss
from genbound.api.placement import placed
from genbound.api.request import COMMAND
from genbound.api.run import Destination, PathLike
from genbound.certificates.options import CertifyOptions
from genbound.data.checks import check_rows
from genbound.data.dataset import TaskKind
from genbound.data.fingerprint import data_fingerprint
from genbound.errors import GenboundError
from genbound.execution.folder import library_versions
from genbound.execution.store import Store
from genbound.learners.fingerprint import describe
from genbound.learners.loading import LoadedObject
from genbound.learners.recognition import is_network
from genbound.learners.resolve import load_learner
from genbound.report.progress import ProgressReport
from genbound.runs.losses import LossFunction, choose_loss
from genbound.runs.needs import certificate_needs


def certify(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    method: Literal["paired", "published", "self"] = "paired",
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
    import genbound.learners.torch  # noqa: F401  (says what to install)
    from genbound.certificates.issuing import issue
    from genbound.certificates.preparation import MODELS, prepare
    from genbound.certificates.procedure import training_keys
    from genbound.learners.torch.learner import as_epochs

    options = CertifyOptions(
        method=method,
        delta=delta,
        n=n,
        seed=seed,
        split=split,
        epochs=epochs,
        checkpoints=as_epochs(checkpoints),
        sigma=sigma,
        sigma_threshold=sigma_threshold,
        prior_share=prior_share,
        pretrained_elsewhere=pretrained_elsewhere,
    )
    is_file = isinstance(model, str) and ".py" in model
    loaded, given_loss = load_learner(model) if is_file else model, as_loss(loss)
    value = loaded.value if isinstance(loaded, LoadedObject) else loaded
    if not is_network(value, "the model"):
        raise GenboundError(
            f"A certificate is for a PyTorch network, and {getattr(value, '__name__', value)!r} "
            f"is none. For --model or model=, give {', '.join(MODELS)}, or a function without "
            "arguments that builds an nn.Module (file.py:function)."
        )
    observer = ProgressReport(shown=progress, what="tasks")
    with placed(jobs, cluster, observer) as placement:
        dataset = as_dataset(X, y, task=task or given_loss.task)
        resolved = placement.resolve(
            loaded,
            dataset,
            learner_id=learner_id,
            pretrained_elsewhere=pretrained_elsewhere,
            need_fingerprint=out is not None,
            device=device,
        )
        learner: Any = resolved.learner
        chosen_loss = choose_loss(
            given_loss.name, loss_scale, dataset, own=bool(given_loss.function)
        )
        prepared = prepare(value, learner, dataset, chosen_loss, given_loss.function, options)
        job, recipe = prepared.job, prepared.job.subject.problem.recipe
        own_recipe = hasattr(value, "_recipe")
        manifest = {
            "identity": {
                "model": resolved.fingerprint,
                # A user's recipe is in the model's fingerprint.
                "recipe": None if own_recipe else describe(vars(recipe)),
                "epochs": list(recipe.stored_epochs),
                "data": data_fingerprint(dataset),
                "classes": None if dataset.classes is None else list(dataset.classes),
                "rows_set_aside": len(job.partition.aside),
                "prior_rows": job.partition.prior_rows,
                "design": asdict(job.design),
                "loss": asdict(job.loss),
                "loss_function": given_loss.fingerprint(learner_id, needed=out is not None),
                "pretrained": prepared.pretrained,
                "sigma": job.sigma,
                "sigma_threshold": options.sigma_threshold,
                "seed": options.seed,
                "split": options.split,
            },
            "model_name": resolved.name,
            "data_name": dataset.name,
            "notes": list(dataset.notes),
            "cautions": [
                asdict(c) for c in (*resolved.cautions, *dataset.cautions, *check_rows(dataset))
            ],
            "command": COMMAND.get(),
            "versions": library_versions(),
        }
        destination = Destination(out)
        source = None if prior_from is None else Destination(prior_from).path
        needs = certificate_needs(
            job.dataset.X,
            parameters=job.design.parameters,
            checkpoints=job.design.checkpoints,
            trainings=len(training_keys(job)),
            finished=Store(destination.path / "trainings", owner="").count(),
        )
        placement.reserve(needs, destination.path, learner)
        executor = placement.executor(learner)
        with (
            observer,
            issue(destination.path, manifest, job, executor, observer, prior_from=source),
        ):
            certificate = Certificate(destination, value)
            if not destination.temporary:
                certificate._save(destination.path)
    return certificate
