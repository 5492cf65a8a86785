"""The order of a certificate's work: train, choose and measure, then draw once."""

from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from genbound.certificates import gaussians, ledger
from genbound.certificates.gaussians import Vector
from genbound.certificates.job import CertificateJob
from genbound.certificates.records import Drawn, Measured
from genbound.execution.files import Arrays
from genbound.execution.store import Store
from genbound.execution.tasks import Executor, Observer, Task, complete

MEASURED = tuple(field.name for field in fields(Measured) if field.name != "epoch")


@dataclass(frozen=True)
class Outcome:
    counts: dict[str, Any]
    weights: dict[str, Vector]  # posterior, prior and draw
    real_draws: bool  # where a trained dense layer's noise could not be drawn for each row


def prior_keys(job: CertificateJob) -> list[str]:
    if job.design.method == "published":
        return [f"window-{number}" for number in range(len(job.partition.windows()))]
    return ["prior"]


def training_keys(job: CertificateJob) -> list[str]:
    return prior_keys(job) + ["posterior"] * (job.design.method != "self")


def _measure_keys(job: CertificateJob) -> list[str]:
    return [f"measure-{epoch}" for epoch in job.subject.problem.recipe.stored_epochs]


def discard_stale(job: CertificateJob, store: Store) -> None:
    """Remove what rests on a lost result, which another machine may not repeat exactly."""
    trainings, measurements = training_keys(job), _measure_keys(job)
    if store.survey(trainings)[0] != set(trainings):
        for key in measurements:
            store.path(key).unlink(missing_ok=True)
    if store.survey(measurements)[0] != set(measurements):
        store.path("draw").unlink(missing_ok=True)


def carry_out(job: CertificateJob, store: Store, executor: Executor, observer: Observer) -> Outcome:
    design, epochs = job.design, job.subject.problem.recipe.stored_epochs
    trainings, measurements = training_keys(job), _measure_keys(job)
    complete(job, [Task((key,)) for key in trainings], store, executor, observer)
    priors = sum(store.read(key)["weights"].astype(np.float64) for key in prior_keys(job))
    first = store.read(trainings[0])["weights"]
    priors = np.asarray(priors / len(prior_keys(job)), dtype=first.dtype)
    means: list[Arrays] = [{"prior": prior} for prior in priors]
    if design.method != "self":
        for inputs, posterior in zip(means, store.read("posterior")["weights"], strict=True):
            inputs["posterior"] = posterior

    tasks = [Task((key,), each) for key, each in zip(measurements, means, strict=True)]
    complete(job, tasks, store, executor, observer)
    results = [store.read(task.keys[0]) for task in tasks]
    measured = [
        Measured(epoch, *(float(result[name]) for name in MEASURED))
        for epoch, result in zip(epochs, results, strict=True)
    ]

    place = ledger.chosen_place(design, [ledger.epoch_bound(design, at) for at in measured])
    at, chosen = measured[place], means[place] | results[place]
    posterior, prior = chosen["posterior"], chosen["prior"]
    noise = np.random.default_rng(job.noise_seed("single draw")).standard_normal(len(prior))
    # The loss is stored with the weights that it belongs to, and those are what is shipped.
    complete(
        job, [Task(("draw",), {"draw": posterior + at.sigma * noise})], store, executor, observer
    )
    result = store.read("draw")
    drawn = Drawn(
        gaussians.log_density_ratio(result["draw"], posterior, at.sigma, prior, at.prior_sigma),
        float(result["train_loss"]),
        float(result["heldout_loss"]) if "heldout_loss" in result else None,
    )
    counts = {
        "design": asdict(design),
        "checkpoints": [asdict(each) for each in measured],
        "draw": asdict(drawn),
        "missed_target": bool(chosen.get("missed_target", False)),
    }
    weights = {"posterior": posterior, "prior": prior, "draw": result["draw"]}
    return Outcome(counts, weights, bool(chosen.get("real_draws")))
