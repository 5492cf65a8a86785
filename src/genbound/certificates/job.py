"""A certificate's trainings and evaluations, as tasks."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from genbound.certificates import gaussians, ledger, sigmas
from genbound.certificates.evaluation import Evaluator
from genbound.certificates.gaussians import Vector
from genbound.certificates.partition import Partition, Rows, stream
from genbound.certificates.records import Design
from genbound.certificates.subject import Subject, tensor_rows
from genbound.certificates.training import Side, train, train_on_bound
from genbound.certificates.validation import prediction_faults
from genbound.data.dataset import Dataset, take_rows
from genbound.errors import GenboundError
from genbound.execution.files import Arrays
from genbound.execution.tasks import Results, Task
from genbound.learners.copying import copier
from genbound.learners.remedies import remedy_for
from genbound.learners.seeding import seeded
from genbound.runs.losses import Loss, LossFunction, own_losses, require_rowwise

_ROWS_TO_CHOOSE = 10_000  # choosing σ needs only a rough loss: the final one is measured afresh


@dataclass(frozen=True)
class CertificateJob:
    subject: Subject
    dataset: Dataset  # with X as the network gets it
    partition: Partition
    design: Design
    loss: Loss
    loss_function: LossFunction | None
    seed: int
    split: int
    sigma: float | None  # trained under; for `published`, None unless the user fixed it
    sigma_threshold: float

    def __call__(self, task: Task) -> Results:
        # A recipe's loss may keep state, which must not pass from the prior to the posterior.
        copy = copier(self.subject)
        if copy is None:
            raise GenboundError(
                "The network's function or its recipe cannot be copied, so state could pass from "
                "one training to the next. Create locks and the like inside the function."
            )
        return replace(self, subject=copy())._work(task)

    def noise_seed(self, name: str) -> int:
        """For draws from the posterior. Splits that shared them would understate their spread."""
        return stream(self.seed, f"{name} {self.split}" if self.split else name)

    def _work(self, task: Task) -> Results:
        (key,), started = task.keys, time.process_time()
        kind, _, number = key.partition("-")
        work: dict[str, Any] = {
            "prior": self._prior,
            "window": lambda: self._train([self.partition.windows()[int(number)]], key),
            "posterior": self._posterior,
            "measure": lambda: self._measure(key, **task.inputs),
            "draw": lambda: self._draw(**task.inputs),
        }
        try:
            with seeded(stream(self.seed, f"{key} globals")):
                result = work[kind]()
        except GenboundError as error:
            raise GenboundError(f"In {key}: {error}") from error
        except Exception as error:
            raise GenboundError(
                f"In {key}, the network raised {type(error).__name__}: "
                f"{str(error).rstrip('.')}. {remedy_for(error)}"
            ) from error
        result["seconds"] = time.process_time() - started
        return {key: {name: np.asarray(value) for name, value in result.items()}}

    def _prior(self) -> Arrays:
        """Neither branch reads the coins."""
        if self.design.method == "self":
            return self._train([self.partition.part_a], "training")
        return self._train(list(self.partition.supersample), "training")

    def _posterior(self) -> Arrays:
        return self._train([self.partition.training], "training")

    def _train(self, sides: list[Rows], seed_name: str) -> Arrays:
        first = self._evaluator(sides[0])
        given = [self._side(first, rows) for rows in sides]
        weights = train(
            self.subject,
            first.noisy,
            first.feed,
            given,
            sigma=0.0 if self.design.method == "published" else self.sigma or 0.0,
            seed=stream(self.seed, seed_name),
            training_loss=first.loss,
        )
        return {"weights": weights}

    def _side(self, on: Evaluator, rows: Rows) -> Side:
        targets = torch.tensor(self.dataset.targets[rows], device=on.feed.device)
        if self.dataset.classes is None:
            scale = self.subject.preprocessing
            targets = ((targets - scale.target_centre) / scale.target_spread).to(on.feed.dtype)
        return Side(tensor_rows(take_rows(self.dataset.X, rows), on.feed), targets)

    def _evaluator(self, rows: Rows, weights: Vector | None = None) -> Evaluator:
        noisy, feed = self.subject.start()
        if weights is not None:
            noisy.load(weights)
        tensor = tensor_rows(take_rows(self.dataset.X, rows), feed)
        return Evaluator(self.subject, noisy, feed, tensor, lambda said: self._losses(rows, said))

    def _losses(self, rows: Rows, said: NDArray[Any]) -> NDArray[np.float64]:
        rows = rows[: len(said)]
        if self.loss_function is None:
            return self.loss.clip(self.loss.of_predictions(self.dataset.targets[rows], said))
        classes = self.subject.problem.classes
        pair = self.dataset.y[rows], said if classes is None else classes[said]
        require_rowwise(self.loss_function, self.loss, *pair)
        return self.loss.clip(own_losses(self.loss_function, self.loss, *pair))

    def _measure(self, key: str, prior: Vector, posterior: Vector | None = None) -> dict[str, Any]:
        """Choose the two σ for one checkpoint, and only then measure its losses."""
        result: dict[str, Any] = {}
        if posterior is None:
            posterior = result["posterior"] = self._refine(key, prior)
        distance = gaussians.squared_distance(posterior, prior)
        training = self._evaluator(self.partition.training, posterior)
        if (target := self.subject.problem.recipe.target_loss) is not None:
            result["missed_target"] = training.loss() > target
        if self.design.method == "published":
            result |= self._published(key, training, posterior, prior, distance)
            sigma = result["sigma"]
        else:
            sigma = result["sigma"] = result["prior_sigma"] = self._best_sigma(training, distance)
            measured = training.measure(sigma, self.noise_seed(f"{key} training"))
            result["train_loss"], result["train_count"] = measured
        if self.design.method == "self":
            tested = self._evaluator(self.partition.training, prior).loss(), float(self.design.n)
        else:
            heldout = self._evaluator(self.partition.heldout, posterior)
            tested = heldout.measure(sigma, self.noise_seed(f"{key} held out"), most_passes=1)
        result["heldout_loss"], result["heldout_count"] = tested
        return result | {"squared_distance": distance}

    def _best_sigma(self, training: Evaluator, distance: float) -> float:
        assert self.sigma is not None
        grid, losses = sigmas.around(self.sigma), []
        for sigma in grid:
            with seeded(stream(self.seed, "choosing")):  # the same noise, for a smooth curve
                chunk = min(100, -(-len(training.rows) // 20)) if training.noisy.drawn_size else 500
                losses.append(training.loss(sigma, chunk=chunk, first=_ROWS_TO_CHOOSE))
        kl = gaussians.gaussian_kl(distance, grid, grid, self.design.parameters)
        *_, bound = ledger.chain(self.design, losses, training.sampling()[2], kl).values()
        return float(grid[np.argmin(bound)])

    def _published(
        self, key: str, training: Evaluator, posterior: Vector, prior: Vector, distance: float
    ) -> dict[str, Any]:
        def tolerated(on: Evaluator, mean: Vector, seed: int) -> float:
            base = on.loss()
            return sigmas.largest_tolerated(
                lambda sigma: abs(on.whole_draws(mean, sigma, seed) - base), self.sigma_threshold
            )

        if self.sigma is None:
            sigma = tolerated(training, posterior, self.noise_seed(f"{key} posterior σ"))
            everything = self._evaluator(self.partition.everything, prior)
            blind = stream(self.seed, f"{key} prior σ")  # the same for every split
            grid = sigmas.three_decades(tolerated(everything, prior, blind))
        else:
            sigma, grid = self.sigma, np.array([self.sigma])
        train_loss = training.whole_draws(posterior, sigma, self.noise_seed(f"{key} training"))
        # Both bounds grow with K, so its least value minimizes them.
        kl = gaussians.gaussian_kl(distance, sigma, grid, self.design.parameters)
        prior_sigma = float(grid[np.argmin(kl)])
        return {
            "sigma": sigma,
            "prior_sigma": prior_sigma,
            "train_loss": train_loss,
            "train_count": 5,
        }

    def _refine(self, key: str, prior: Vector) -> Vector:
        assert self.sigma is not None
        start, n = self._evaluator(self.partition.everything[:1], prior), self.design.n
        return train_on_bound(
            self.subject,
            start.noisy,
            start.feed,
            self._side(start, self.partition.everything),
            sigma=self.sigma,
            seed=stream(self.seed, f"{key} refining"),
            n=n,
            confidence_term=math.log(2 * math.sqrt(n) / ledger.ledger(self.design)[0].each),
            error_scale=(self.loss.scale or 1) / self.subject.preprocessing.target_spread,
        )

    def _draw(self, draw: Vector) -> dict[str, Any]:
        drawn = self._evaluator(self.partition.training, draw)
        if faults := prediction_faults(drawn.noisy.network, drawn.feed.batch(drawn.rows[:16])):
            raise GenboundError(faults[0])
        result = {"draw": draw, "train_loss": drawn.loss()}
        if self.design.method != "self":
            result["heldout_loss"] = self._evaluator(self.partition.heldout, draw).loss()
        return result
