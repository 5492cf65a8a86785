"""A certificate's trainings and evaluations, as tasks."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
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
_PROBED_ROWS = 500
UNREACHED = (
    "The noise does not reach every weight that the network uses: with one draw of the weights, it "
    "gives other outputs than a new network that has those weights. Its forward pass reads weights "
    "from a list, a closure or a copy. Have it read them from its layers, as self.layer.weight."
)
_STATE_CARRIED = (
    "State is carried between trainings: after this one, a new network starts, predicts or learns "
    "otherwise than before it, so held-out rows could reach the posterior. Keep nothing in a file, "
    "a class or a module, and draw random numbers from PyTorch's global generator."
)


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
    own_code: bool  # whether the network or the recipe is the user's

    def __call__(self, task: Task) -> Results:
        # A recipe's loss may keep state, which must not pass from the prior to the posterior.
        copy = copier(self.subject)
        if copy is None:
            raise GenboundError(
                "The network's function or its recipe cannot be copied, so state could pass from "
                "one training to the next. Create locks and the like inside the function."
            )
        return self._work(task, lambda: replace(self, subject=copy()))

    def noise_seed(self, name: str) -> int:
        """For draws from the posterior. Splits that shared them would understate their spread."""
        return stream(self.seed, f"{name} {self.split}" if self.split else name)

    def _work(self, task: Task, fresh: Callable[[], "CertificateJob"]) -> Results:
        (key,), started = task.keys, time.process_time()
        kind, _, number = key.partition("-")
        work: dict[str, Any] = {
            "prior": lambda job: job._prior(),
            "window": lambda job: job._train([self.partition.windows()[int(number)]], key),
            "posterior": lambda job: job._posterior(),
            "measure": lambda job: job._measure(key, **task.inputs),
            "draw": lambda job: job._draw(**task.inputs),
        }
        try:
            before = fresh()._behaviour(learning=not task.inputs)
            with seeded(stream(self.seed, f"{key} globals")):
                result = work[kind](fresh())
            if not all(map(np.array_equal, before, fresh()._behaviour(learning=not task.inputs))):
                raise GenboundError(_STATE_CARRIED)
        except GenboundError as error:
            raise GenboundError(f"In {key}: {error}") from error
        except Exception as error:
            raise GenboundError(
                f"In {key}, the network raised {type(error).__name__}: "
                f"{str(error).rstrip('.')}. {remedy_for(error)}"
            ) from error
        result["seconds"] = time.process_time() - started
        return {key: {name: np.asarray(value) for name, value in result.items()}}

    def _behaviour(self, *, learning: bool) -> list[NDArray[Any]]:
        """What a new network says, and what it learns in one step. No task may change either."""
        if not self.own_code:
            return []
        recipe, classes = self.subject.problem.recipe, self.dataset.classes
        brief = replace(recipe, epochs=1, checkpoints=(), augment=None, target_loss=None)
        problem = replace(self.subject.problem, recipe=brief)
        job = replace(self, subject=replace(self.subject, problem=problem, device="cpu"))
        rows = self.partition.everything[:_PROBED_ROWS]
        with seeded(0):
            probed, trained = job._evaluator(rows), job._evaluator(rows[:2])
            said = probed.outputs(self.sigma or 0.1).double().nan_to_num().numpy()
            if not learning:
                return [said]
            # With made-up labels, so that this step could itself leak none.
            side = job._side(trained, rows[:2])
            made_up = (torch.arange(2) % len(classes or "01")).to(side.targets.dtype)
            sides = [Side(side.rows, made_up)]
            given: Any = {"sigma": 0, "seed": 0, "training_loss": trained.loss}
            with suppress(Exception):  # a loss need not take such a batch
                return [said, train(job.subject, trained.noisy, trained.feed, sides, **given)]
        return [said]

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
        for dense in dict.fromkeys([self.subject.dense, ()]):
            job = replace(self, subject=replace(self.subject, dense=dense))
            if measured := job._checked_losses(key, prior, posterior):
                return result | measured | {"real_draws": dense != self.subject.dense}
        raise GenboundError(UNREACHED)

    def _checked_losses(self, key: str, prior: Vector, posterior: Vector) -> dict[str, Any] | None:
        result: dict[str, Any] = {}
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
        if not (self.subject.problem.preset or training.noise_reaches_weights(posterior, sigma)):
            return None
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
