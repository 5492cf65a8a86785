"""What the methods share that certify a Gaussian over a network's weights.

They train, then choose σ and measure at each checkpoint, then draw one network.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from genbound import bounds, extras
from genbound.analysis.withholding import doubt_names
from genbound.cautions import Caution, about_run
from genbound.certificates import ledger
from genbound.certificates.ledger import Vector, line, mean_at_most, risk_at_most
from genbound.certificates.methods.method import (
    Method,
    Outcome,
    Predictor,
    Request,
    Tensors,
    Work,
)
from genbound.certificates.partition import Partition, Rows
from genbound.certificates.records import (
    Certification,
    EpochBound,
    HeldoutGuarantee,
    Posterior,
    SingleDraw,
    Step,
)
from genbound.certificates.spec import Design, Identity, Json, Manifest
from genbound.execution.files import Arrays, Store
from genbound.execution.tasks import Executor, Observer, Task, complete
from genbound.learners.featurizer import Featurizer

if TYPE_CHECKING:
    from genbound.certificates.job import CertificateJob
    from genbound.certificates.network import Evaluator

PAC_BAYES = "the PAC-Bayes bound, over the candidate priors"
SAMPLING = "the sampling error of the training loss, over the checkpoints"
_NO_BOUND: Json = dict.fromkeys(("risk_bound", "heldout_loss_bound", "slow", "fast"))
_ADVICE = (
    "Held-out rows alone give the tighter figure here. To certify one ordinary network by them, "
    'use --method holdout or method="holdout".'
)


class Measured(Struct, frozen=True):
    """One checkpoint's posterior and prior, and losses that were measured after choosing them."""

    epoch: int
    sigma: float
    prior_sigma: float
    squared_distance: float
    train_loss: float
    train_count: float  # how many independent losses that mean is worth
    heldout_loss: float  # of the method's `tested` predictor
    heldout_count: float


class Drawn(Struct, frozen=True):
    """One network, drawn once from the chosen posterior."""

    log_ratio: float
    train_loss: float
    heldout_loss: float | None


class Counts(Struct, frozen=True):
    design: Design
    checkpoints: list[Measured]
    draw: Drawn
    missed_target: bool = False


class StoredNetwork(Struct, frozen=True, kw_only=True):
    preset: str | None
    layers: str
    outputs: list[float]  # the draw's, on made-up rows
    eight_bit: bool
    weights: list[str]  # in the order of the Gaussians' vectors
    shape: tuple[int, ...]
    own_shape: tuple[int, ...] | None = None
    seed: int
    dense: tuple[str, ...]
    featurizer: Featurizer | None
    target_scale: tuple[float, float]

    def vector(self, tensors: Arrays) -> Vector:
        return np.concatenate([tensors[name].ravel() for name in self.weights])


class PacBayes(Method):
    takes = (
        "n",
        "checkpoints",
        "sigma",
        "sigma_threshold",
        "prior_share",
        "split",
        "prior_from",
        "cluster",
    )
    holds_rows_out: ClassVar[bool] = True  # otherwise the prior learns from a part of them
    trains_under_noise: ClassVar[bool] = True  # otherwise as the paper did, which may stop early
    sgd: ClassVar[tuple[float, float]] = (0.1, 0.0)  # the default recipe's top rate, and momentum
    tested: ClassVar[str] = "the same randomized network"  # by the held-out guarantee

    # The accounting.

    @property
    def priors(self) -> int:
        return self.design.sigmas * self.design.checkpoints

    @property
    @abstractmethod
    def posteriors(self) -> int:
        """How many predictors the held-out rows helped to choose from."""

    @abstractmethod
    def chain(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        """The bound after each step; the last is the result. It takes arrays, to search over σ."""

    @abstractmethod
    def stated(self, bound: EpochBound) -> EpochBound:
        """With its steps entered as the bounds that they are."""

    @abstractmethod
    def single_draw(self, drawn: Drawn) -> SingleDraw:
        """A statement of its own, with its own δ. The draw's losses are exact, not sampled."""

    def first_steps(
        self, form: Callable[..., Any], train_loss: ArrayLike, count: float, kl: ArrayLike
    ) -> dict[str, Any]:
        pac_bayes, sampling, *_ = self.ledger()
        p = mean_at_most(train_loss, count, sampling.each)
        bound = partial(form, p, n=self.design.n, delta=pac_bayes.each)
        return {
            "training loss": train_loss,
            "its sampling error": p,
            "δ and the choices": bound(0),
            "K": bound(kl),
        }

    def best_form(
        self, drawn: Drawn, forms: Mapping[str, Callable[..., Any]], delta: float, priors: int
    ) -> tuple[SingleDraw, float]:
        """A form for no training error is paid for whether or not it turns out to apply."""
        spent = line(f"{PAC_BAYES} and the forms", delta, priors * len(forms))
        values = {
            name: form(drawn.train_loss, drawn.log_ratio, n=self.design.n, delta=spent.each)
            for name, form in forms.items()
        }
        best = min(values, key=values.__getitem__)
        draw = SingleDraw(
            form=best, log_ratio=drawn.log_ratio, train_loss=drawn.train_loss, ledger=[spent]
        )
        return draw, values[best]

    def epoch_bound(self, at: Measured) -> EpochBound:
        size = self.design.parameters
        kl = float(ledger.gaussian_kl(at.squared_distance, at.sigma, at.prior_sigma, size))
        steps = self.chain(at.train_loss, at.train_count, kl)
        bound = EpochBound(
            epoch=at.epoch,
            kl=kl,
            sigma=at.sigma,
            prior_sigma=at.prior_sigma,
            train_loss=at.train_loss,
            heldout_loss=at.heldout_loss if self.holds_rows_out else None,
            steps=[Step(name, float(value)) for name, value in steps.items()],
        )
        return self.stated(bound)

    def chosen_place(self, measured: list[Measured]) -> int:
        blind = replace(self, searched=1)  # as when the stored weights were chosen
        return int(np.argmin([blind.epoch_bound(at).value for at in measured]))

    def heldout_risk(self, loss: float, count: float) -> float:
        """What the held-out rows alone show. `count` is below n if rows shared weight draws."""
        n, delta = self.design.n, self.design.delta / self.posteriors
        if count < n:
            return float(mean_at_most(mean_at_most(loss, count, delta / 2), n, delta / 2))
        return risk_at_most(loss, n, delta, zero_one=self.design.zero_one)

    def _contradicted(self, bound: float | None, loss: float | None, count: float) -> bool:
        if bound is None or loss is None:
            return False
        exact = self.design.zero_one and count >= self.design.n
        n = max(1, int(min(count, self.design.n)))
        return bound < 1 - risk_at_most(1 - loss, n, 0.001, zero_one=exact)

    # The statement.

    def conclude(self, manifest: Manifest) -> Certification:
        counts, design = msgspec.convert(manifest.counts, Counts), self.design
        by_epoch = [self.epoch_bound(at) for at in counts.checkpoints]
        draw, drawn_loss = self.single_draw(counts.draw), counts.draw.heldout_loss
        tests = [(draw.risk_bound or draw.heldout_loss_bound, drawn_loss, float(design.n))] + [
            (bound.value, bound.heldout_loss, at.heldout_count)
            for bound, at in zip(by_epoch, counts.checkpoints, strict=True)
        ]
        place = self.chosen_place(counts.checkpoints)
        at, identity = counts.checkpoints[place], manifest.identity
        found: list[Caution] = [about_run.MissedTarget()] if counts.missed_target else []
        if any(self._contradicted(*test) for test in tests):
            found.append(about_run.ContradictsHeldout())
        cautions = self.warnings(
            manifest, found, heldout_loss=at.heldout_loss, units=identity.data.rows
        )
        doubts = doubt_names(cautions)
        withheld = bool(doubts)
        if withheld:
            draw = replace(draw, risk_bound=None, heldout_loss_bound=None)
            by_epoch = [replace(each, **_NO_BOUND, steps=each.steps[:1]) for each in by_epoch]
        chosen = by_epoch[place]
        kind = "estimate" if manifest.developed_on_rows == "yes" else "guarantee"

        def plain(predictor: str, loss: float, count: float) -> HeldoutGuarantee:
            risk = None if withheld else self.heldout_risk(loss, count)
            return HeldoutGuarantee(predictor, loss, risk, design.delta, doubts, kind)

        if drawn_loss is not None:
            draw = replace(draw, heldout_guarantee=plain("the single draw", drawn_loss, design.n))
        beside = plain(self.tested, at.heldout_loss, at.heldout_count)
        predictor = (
            f"{manifest.model_name} with its weights drawn afresh for each row from the stored "
            f"Gaussian (σ = {chosen.sigma:.3g})"
        )
        what = "error rate" if design.zero_one else identity.loss.formula
        aside = identity.rows_set_aside
        return self.certification(
            manifest,
            cautions,
            statement=self.sentence(self.opening(manifest), predictor, chosen.value, what),
            assumptions=[
                "the rows are independent draws from one population",
                "the network, its recipe, the loss and the seed were chosen without seeing them",
            ],
            withheld=withheld,
            risk_bound=chosen.risk_bound,
            vacuous=chosen.value >= 1 and not withheld,
            predictor=predictor,
            scope=f"{self.rows_used()}{f'; {aside:,} more fitted the preprocessing' * bool(aside)}"
            f". {design.parameters:,} weights. Loss: {identity.loss.formula}.",
            train_loss=chosen.train_loss,
            heldout_loss=chosen.heldout_loss,
            posterior=Posterior(
                chosen,
                design.parameters,
                beside,
                replace(draw, doubts=doubts),
                by_epoch,
                _ADVICE if beside.risk is not None and beside.risk < chosen.value else None,
            ),
        )

    def rows_used(self) -> str:
        return f"The network trained on n = {self.design.n:,} rows, and as many were held out"

    def arguments(self, identity: Identity) -> Json:
        used = identity.prior_rows + self.design.n * (1 + self.holds_rows_out)
        left_over = identity.data.rows - identity.rows_set_aside - used
        return {
            "n": used // 2 if left_over > 1 else None,
            "split": identity.split or None,
            "checkpoints": identity.epochs[:-1] or None,
            "sigma": identity.sigma,
            "prior_share": identity.prior_rows / used or None,
        }

    def recount(self, manifest: Manifest, tensors: Tensors) -> Json:
        network = msgspec.convert(manifest.network, StoredNetwork)
        counts, change = msgspec.convert(manifest.counts, Counts), msgspec.structs.replace
        mean, prior, draw = (network.vector(tensors[key]) for key in ("posterior", "prior", "draw"))
        checkpoints, place = list(counts.checkpoints), self.chosen_place(counts.checkpoints)
        distance = ledger.squared_distance(mean, prior)
        at = checkpoints[place] = change(checkpoints[place], squared_distance=distance)
        ratio = ledger.log_density_ratio(draw, mean, at.sigma, prior, at.prior_sigma)
        design, drawn = (
            change(self.design, parameters=len(mean)),
            change(counts.draw, log_ratio=ratio),
        )
        again: Json = msgspec.to_builtins(
            change(counts, design=design, checkpoints=checkpoints, draw=drawn)
        )
        return again

    def predictor(self, manifest: Manifest, tensors: Tensors, model: Any) -> Predictor:
        extras.require("torch", "torch", f"The {self.name} method")
        from genbound.certificates.predictor import NetworkPredictor

        counts = msgspec.convert(manifest.counts, Counts)
        sigma = counts.checkpoints[self.chosen_place(counts.checkpoints)].sigma
        return NetworkPredictor(manifest, tensors, sigma, model)

    # The work.

    @classmethod
    def prepare(cls, request: Request) -> Work:
        extras.require("torch", "torch", f"The {cls.name} method")
        from genbound.certificates.job import prepare

        return prepare(cls, request)

    @classmethod
    def sigmas(cls, sigma: float | None) -> NDArray[np.float64]:
        """The prior's candidates: thirteen about the σ that the network was trained under."""
        assert sigma is not None
        return sigma * 2.0 ** (np.arange(-8, 5) / 4)

    @abstractmethod
    def trainings(self, rows: Partition) -> dict[str, list[Rows]]:
        """Each one's sides. Any but "posterior" is averaged into the prior, and reads no coin."""

    def refine(self, job: "CertificateJob", key: str, prior: Vector) -> Vector:
        """The posterior, for a method that has no training of that name."""
        raise NotImplementedError

    def choose(
        self, job: "CertificateJob", key: str, training: "Evaluator", mean: Vector, prior: Vector
    ) -> tuple[float, float, float, float]:
        """The two σ; and the training loss with its count, measured only after that choice."""
        grid, distance = self.sigmas(job.sigma), ledger.squared_distance(mean, prior)
        losses = [training.rough_loss(sigma, job.blind_seed("choosing")) for sigma in grid]
        kl = ledger.gaussian_kl(distance, grid, grid, self.design.parameters)
        *_, bound = self.chain(losses, training.sampling()[2], kl).values()
        sigma = float(grid[np.argmin(bound)])
        return sigma, sigma, *training.measure(sigma, job.noise_seed(f"{key} training"))

    def test(
        self, job: "CertificateJob", key: str, mean: Vector, prior: Vector, sigma: float
    ) -> tuple[float, float]:
        """The held-out loss of the `tested` predictor, and its count."""
        heldout = job.evaluator(job.partition.heldout, mean)
        return heldout.measure(sigma, job.noise_seed(f"{key} held out"), most_passes=1)

    def carry_out(
        self, job: "CertificateJob", store: Store, executor: Executor, observer: Observer
    ) -> Outcome:
        epochs, trainings = job.builder.setup.recipe.stored_epochs, self.trainings(job.partition)
        keys = [f"measure-{epoch}" for epoch in epochs]

        def results(tasks: list[Task], later: list[str]) -> list[Arrays]:
            # What rests on a lost result goes too, since another machine may not repeat it exactly.
            if len(store.survey(task.keys[0] for task in tasks)[0]) < len(tasks):
                for key in later:
                    store.path(key).unlink(missing_ok=True)
            complete(job, tasks, store, executor, observer)
            return [store.read(task.keys[0]) for task in tasks]

        # For a user's network, a measurement counts only if it records the check of the noise.
        for key in () if job.builder.setup.built_in else store.survey(keys)[0]:
            if "real_draws" not in store.read(key):
                store.path(key).unlink()
        trained = results([Task((key,)) for key in trainings], keys)
        weights = {key: each["weights"] for key, each in zip(trainings, trained, strict=True)}
        means = {"posterior": weights.pop("posterior")} if "posterior" in weights else {}
        total = sum(each.astype(np.float64) for each in weights.values())
        means["prior"] = np.asarray(total / len(weights), trained[0]["weights"].dtype)
        tasks = [Task((key,), {k: v[at] for k, v in means.items()}) for at, key in enumerate(keys)]
        found = results(tasks, ["draw"])
        measured = [
            Measured(epoch, *(float(each[name]) for name in Measured.__struct_fields__[1:]))
            for epoch, each in zip(epochs, found, strict=True)
        ]

        place = self.chosen_place(measured)
        at, chosen = measured[place], tasks[place].inputs | found[place]
        mean, prior = chosen["posterior"], chosen["prior"]
        noise = np.random.default_rng(job.noise_seed("single draw")).standard_normal(len(prior))
        # The loss is stored with the weights that it belongs to, and those are what is shipped.
        (draw,) = results([Task(("draw",), {"draw": mean + at.sigma * noise})], [])
        drawn = Drawn(
            ledger.log_density_ratio(draw["draw"], mean, at.sigma, prior, at.prior_sigma),
            float(draw["train_loss"]),
            float(draw["heldout_loss"]) if self.holds_rows_out else None,
        )
        counts = Counts(self.design, measured, drawn, bool(chosen.get("missed_target")))
        vectors = {"posterior": mean, "prior": prior, "draw": draw["draw"]}
        return Outcome(counts, *job.stored(vectors, real_draws=bool(chosen.get("real_draws"))))

    def check_result(self, key: str, result: Arrays) -> None:
        needed = {"measure": Measured.__struct_fields__[1:], "draw": ("draw", "train_loss")}
        if not result.keys() >= set(needed.get(key.partition("-")[0], ("weights",))):
            raise ValueError("it lacks an array")


def interpolating(train_loss: float, log_ratio: float, *, n: int, delta: float) -> Any:
    if train_loss:
        return np.inf
    return bounds.pac_bayes_interpolating_bound(log_ratio, n=n, delta=delta)
