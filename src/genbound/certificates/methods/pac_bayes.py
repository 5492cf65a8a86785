"""This module has what the three PAC-Bayes methods share.

Each certifies a randomized network, whose weights are drawn from the posterior: a Gaussian with
standard deviation σ around the trained weights. The bound grows with K, the KL divergence of that
posterior from a prior, which is a second Gaussian. The prior is made without knowing on which rows
the training loss is measured. In most methods, a coin for each pair of rows picks the row that
trains, and the prior must not know the coins. A bound fails with probability at most δ.

The work has three stages, each made of tasks whose results are stored. First, the trainings give
the Gaussians' means. Then a measurement chooses σ and samples the losses at each checkpoint, which
is an epoch whose weights were kept. Last, one network, the single draw, is drawn from the posterior
of the chosen checkpoint, and tested.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from genbound import bounds, extras
from genbound.cautions import Caution, about_run
from genbound.cautions.withholding import doubt_names
from genbound.certificates import ledger
from genbound.certificates.ledger import Vector, line, mean_at_most, risk_at_most
from genbound.certificates.methods.method import Method
from genbound.certificates.partition import Partition, Rows
from genbound.certificates.records import (
    Certification,
    EpochBound,
    HeldoutGuarantee,
    Posterior,
    SingleDraw,
    Step,
)
from genbound.certificates.spec import CertificateManifest, CertificateSpec, Design, Identity, Json
from genbound.certificates.work import Request, Tensors, Work, WorkResult
from genbound.errors import GenboundError
from genbound.execution.files import Arrays, Store
from genbound.execution.tasks import Executor, Observer, Task, complete
from genbound.runs.needs import certificate_needs

if TYPE_CHECKING:
    from genbound.certificates.job import CertificateJob
    from genbound.certificates.network import Evaluator

Form = Callable[..., Any]  # one of the PAC-Bayes bounds of `genbound.bounds`
PAC_BAYES = "the PAC-Bayes bound, over the candidate priors"
SAMPLING = "the sampling error of the training loss, over the checkpoints"
_SIGMA_FACTORS = 2.0 ** (np.arange(-8, 5) / 4)  # from a quarter to twice the training noise
_NO_BOUND: Json = dict.fromkeys(("risk_bound", "heldout_loss_bound", "slow", "fast"))
_ADVICE = (
    "Held-out rows alone give the tighter figure here. To certify one ordinary network by them, "
    'use --method holdout or method="holdout".'
)


class Measurement(msgspec.Struct, frozen=True):
    """A measurement has one checkpoint's Gaussians, and the losses sampled after choosing them.

    Attributes:
        squared_distance: ‖μ₁ − μ₂‖², between the means of the posterior and the prior.
        train_count: the number of independent losses that `train_loss` is worth.
        heldout_loss: the loss of the method's `tested` predictor on rows that it never saw.
        heldout_count: the number of independent losses that `heldout_loss` is worth.
    """

    epoch: int
    sigma: float
    prior_sigma: float
    squared_distance: float
    train_loss: float
    train_count: float
    heldout_loss: float
    heldout_count: float


_MEASURED = Measurement.__struct_fields__[1:]  # a task stores these, and its key has the epoch


class Drawn(msgspec.Struct, frozen=True):
    """This record has the exact losses of the single draw.

    `log_ratio` is the log of the posterior's density over the prior's, at the drawn weights.
    """

    log_ratio: float
    train_loss: float
    heldout_loss: float | None


class PacBayesCounts(msgspec.Struct, frozen=True):
    """These counts are all that a PAC-Bayes certificate's bounds are worked out from."""

    design: Design
    checkpoints: list[Measurement]
    draw: Drawn
    missed_target: bool = False  # whether the training ended above the recipe's target loss


class PacBayes(Method):
    """A PAC-Bayes method bounds the loss of a network whose weights are drawn from a Gaussian.

    Attributes:
        holds_rows_out: whether coins hold half of the rows out. Otherwise the prior learns from
            one part of the rows, and the bound counts the others.
        sgd: the highest learning rate and the momentum of the default training, which adds
            noise to the weights. With None there is no such noise, and training may stop early.
        tested: names the predictor that is also tested on rows that it never saw. That test gives
            the held-out guarantee, which is shown beside the certificate.
    """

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
    holds_rows_out: ClassVar[bool] = True
    sgd: ClassVar[tuple[float, float] | None] = (0.1, 0.0)
    tested: ClassVar[str] = "the same randomized network"

    # The bounds.

    @property
    def priors(self) -> int:
        """The PAC-Bayes bound must hold for this many candidate priors at once."""
        return self.design.sigmas * self.design.checkpoints

    @property
    @abstractmethod
    def posteriors(self) -> int:
        """The number of candidates for the predictor that is tested on unseen rows.

        Those rows helped to choose among the candidates, so the test divides δ by this number.
        """

    @abstractmethod
    def steps(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        """Return the bound after each step of its proof, by the step's name. The last is final.

        Args:
            train_loss: the sampled training loss. It may be an array, with a value for each σ.
            count: the number of independent losses that the sample is worth.
            kl: K, with the shape of `train_loss`.
        """

    @abstractmethod
    def with_named_bounds(self, bound: EpochBound) -> EpochBound:
        """Return the record with the bounds that this method gives, such as `risk_bound`, set."""

    @abstractmethod
    def single_draw(self, drawn: Drawn) -> SingleDraw:
        """Return the bound for the single draw, which is a separate statement with its own δ."""

    def first_steps(
        self, form: Form, train_loss: ArrayLike, count: float, kl: ArrayLike
    ) -> dict[str, Any]:
        """Return the steps from the sampled training loss to a PAC-Bayes bound, by their names.

        Each step is named for what it adds. `form` is the formula of the bound, and the other
        arguments are as in `steps`.
        """
        # The ledger divides δ among the steps. `each` is a step's share for one of its choices.
        pac_bayes, sampling, *_ = self.ledger()
        # This is an upper limit on the training loss that endless draws of the noise would give.
        true_loss = mean_at_most(train_loss, count, sampling.each)
        bound = partial(form, true_loss, n=self.design.n, delta=pac_bayes.each)
        return {
            "training loss": train_loss,
            "its sampling error": true_loss,
            "δ and the choices": bound(0),  # what the bound would be if K were 0
            "K": bound(kl),
        }

    def best_form(
        self, drawn: Drawn, forms: Mapping[str, Form], delta: float, priors: int
    ) -> tuple[SingleDraw, float]:
        """Return the single draw's record for the form with the least bound, and that bound.

        A form is one formula for a PAC-Bayes bound. δ is divided among all the `forms` and all
        the candidate `priors`, including any form that turns out not to apply.
        """
        spent = line(f"{PAC_BAYES} and the forms", delta, priors * len(forms))
        values = {
            name: form(drawn.train_loss, drawn.log_ratio, n=self.design.n, delta=spent.each)
            for name, form in forms.items()
        }
        best = min(values, key=lambda name: values[name])
        draw = SingleDraw(
            form=best, log_ratio=drawn.log_ratio, train_loss=drawn.train_loss, ledger=[spent]
        )
        return draw, values[best]

    def epoch_bound(self, at: Measurement) -> EpochBound:
        """Return the bound at one checkpoint, with its steps."""
        size = self.design.parameters
        kl = float(ledger.gaussian_kl(at.squared_distance, at.sigma, at.prior_sigma, size))
        steps = self.steps(at.train_loss, at.train_count, kl)
        bound = EpochBound(
            epoch=at.epoch,
            kl=kl,
            sigma=at.sigma,
            prior_sigma=at.prior_sigma,
            train_loss=at.train_loss,
            heldout_loss=at.heldout_loss if self.holds_rows_out else None,
            steps=[Step(name, float(value)) for name, value in steps.items()],
        )
        return self.with_named_bounds(bound)

    def chosen_index(self, checkpoints: list[Measurement]) -> int:
        """Return the position of the checkpoint that is certified, which has the least bound."""
        # The checkpoint was first chosen with searched=1, and only its weights were stored. So the
        # choice must be repeated with searched=1, or it might pick another checkpoint.
        unsearched = replace(self, searched=1)
        return int(np.argmin([unsearched.epoch_bound(at).value for at in checkpoints]))

    def heldout_risk(self, loss: float, count: float) -> float:
        """Return the limit on the risk that the held-out rows give, without any PAC-Bayes bound.

        `count` is the number of independent losses in `loss`. It is below n if rows shared draws
        of the weights. Half of δ then goes to the sampling error of those draws.
        """
        n, delta = self.design.n, self.design.delta / self.posteriors
        if count < n:
            return float(mean_at_most(mean_at_most(loss, count, delta / 2), n, delta / 2))
        return risk_at_most(loss, n, delta, zero_one=self.design.zero_one)

    # The statement.

    def conclude(self, manifest: CertificateManifest) -> Certification:
        """Return the certificate's statement and figures, from the stored losses and distances.

        If a warning says that the bounds could be false, they are all left out.
        """
        counts = msgspec.convert(manifest.counts, PacBayesCounts)
        design, identity = self.design, manifest.identity
        by_epoch = [self.epoch_bound(at) for at in counts.checkpoints]
        draw = self.single_draw(counts.draw)
        index = self.chosen_index(counts.checkpoints)
        at = counts.checkpoints[index]

        found: list[Caution] = [about_run.MissedTarget()] if counts.missed_target else []
        if self._contradicts_heldout(counts, by_epoch, draw):
            found.append(about_run.ContradictsHeldout())
        rows = identity.data.rows
        cautions = self.warnings(manifest, found, heldout_loss=at.heldout_loss, units=rows)
        # The doubts are the warnings that withhold the bounds. Only the first step, which is the
        # training loss, is then kept.
        doubts = doubt_names(cautions)
        if doubts:
            draw = replace(draw, risk_bound=None, heldout_loss_bound=None, doubts=doubts)
            by_epoch = [replace(each, **_NO_BOUND, steps=each.steps[:1]) for each in by_epoch]
        chosen = by_epoch[index]

        # For comparison, the certificate also shows what a plain test on unseen rows guarantees.
        def by_heldout_rows(predictor: str, loss: float, count: float) -> HeldoutGuarantee:
            risk = None if doubts else self.heldout_risk(loss, count)
            kind = "estimate" if manifest.developed_on_rows == "yes" else "guarantee"
            return HeldoutGuarantee(predictor, loss, risk, design.delta, doubts, kind)

        if counts.draw.heldout_loss is not None:
            of_draw = by_heldout_rows("the single draw", counts.draw.heldout_loss, design.n)
            draw = replace(draw, heldout_guarantee=of_draw)
        heldout = by_heldout_rows(self.tested, at.heldout_loss, at.heldout_count)
        advice = _ADVICE if heldout.risk is not None and heldout.risk < chosen.value else None

        predictor = (
            f"{manifest.model_name} with its weights drawn afresh for each row from the stored "
            f"Gaussian (σ = {chosen.sigma:.3g})"
        )
        scope = f"The bound counts the n = {design.n:,} rows that the prior never saw"
        if self.holds_rows_out:
            scope = f"The network trained on n = {design.n:,} rows, and as many were held out"
        if identity.rows_set_aside:
            scope += f"; {identity.rows_set_aside:,} more fitted the preprocessing"
        return self.certification(
            manifest,
            cautions,
            bound=chosen.value,
            statement=self.claim(self.opening(manifest), predictor, chosen.value, identity.loss),
            assumptions=[
                "the rows are independent draws from one population",
                "the network, its recipe, the loss and the seed were chosen without seeing them",
            ],
            risk_bound=chosen.risk_bound,
            predictor=predictor,
            scope=f"{scope}. {design.parameters:,} weights. Loss: {identity.loss.formula}.",
            train_loss=chosen.train_loss,
            heldout_loss=chosen.heldout_loss,
            posterior=Posterior(chosen, design.parameters, heldout, draw, by_epoch, advice),
        )

    def _contradicts_heldout(
        self, counts: PacBayesCounts, by_epoch: list[EpochBound], draw: SingleDraw
    ) -> bool:
        """Return whether any bound is clearly below the held-out loss that it should exceed.

        "Clearly" means below the 99.9% lower confidence limit of that loss. The bounds are those of
        the single draw and of each checkpoint.
        """
        n = self.design.n
        # Each claim is (a bound, the held-out loss, how many independent losses that is worth).
        claims = [(draw.risk_bound or draw.heldout_loss_bound, counts.draw.heldout_loss, float(n))]
        for epoch, at in zip(by_epoch, counts.checkpoints, strict=True):
            claims.append((epoch.value, epoch.heldout_loss, at.heldout_count))
        for bound, loss, count in claims:
            if bound is not None and loss is not None:
                size, exact = max(1, int(min(count, n))), self.design.zero_one and count >= n
                # An upper limit on 1 − loss gives a lower limit on the loss.
                if bound < 1 - risk_at_most(1 - loss, size, delta=0.001, zero_one=exact):
                    return True
        return False

    def arguments(self, identity: Identity) -> Json:
        """Return the arguments with which `certify` would repeat this work.

        None leaves an argument at its default. n is given only if some rows were left unused.
        """
        # The rows in use are n pairs, or else the prior's own rows and the n that it never saw.
        used = 2 * self.design.n if self.holds_rows_out else identity.prior_rows + self.design.n
        left_over = identity.data.rows - identity.rows_set_aside - used
        return {
            "n": used // 2 if left_over > 1 else None,
            "split": identity.split or None,
            "checkpoints": identity.epochs[:-1] or None,
            "sigma": identity.sigma,
            "prior_share": identity.prior_rows / used or None,
        }

    def recount(self, manifest: CertificateManifest, tensors: Tensors) -> Json:
        """Return the stored counts, with those that follow from the weights computed again.

        They are the number of weights, the distance between the posterior's and the prior's means,
        and the single draw's log density ratio.
        """
        if manifest.network is None:
            raise ValueError("it describes no network")
        stored, names = msgspec.convert(manifest.counts, PacBayesCounts), manifest.network.weights
        mean, prior, draw = (
            ledger.flatten(tensors[file], names) for file in ("posterior", "prior", "draw")
        )
        # Only the certified checkpoint's weights are stored, so only its distance is computed.
        index = self.chosen_index(stored.checkpoints)
        at = stored.checkpoints[index]
        counts: Json = msgspec.to_builtins(stored)
        counts["design"] = msgspec.to_builtins(self.design) | {"parameters": len(mean)}
        counts["checkpoints"][index]["squared_distance"] = ledger.squared_distance(mean, prior)
        log_ratio = ledger.log_density_ratio(draw, mean, at.sigma, prior, at.prior_sigma)
        counts["draw"]["log_ratio"] = log_ratio
        return counts

    # The work. Only this part needs PyTorch, which is imported when the work begins.

    @classmethod
    def prepare(cls, request: Request) -> Work:
        """Check the network and the request, and return the work without starting it.

        The job holds the network and the rows. The identity is what a later command must match to
        resume the folder. `prior_keys` names the trainings that make the prior, which a certificate
        with other coins may reuse.
        """
        extras.require("torch", "torch", f"The {cls.name} method")
        from genbound.certificates.preparation import prepare_job

        sigmas = cls.count_sigmas(request.spec)
        job, identity, resolved = prepare_job(
            request, cls.name, holds_rows_out=cls.holds_rows_out, sgd=cls.sgd, sigmas=sigmas
        )
        method = cls(identity.design)
        trainings = method.trainings(job.partition)
        sizes = {"parameters": method.design.parameters, "checkpoints": len(identity.epochs)}
        return Work(
            identity,
            resolved,
            certificate_needs(job.dataset.X, **sizes, trainings=len(trainings)),
            partial(method._carry_out, job, identity.epochs),
            prior_keys=[key for key in trainings if key != "posterior"],
        )

    @classmethod
    def count_sigmas(cls, spec: CertificateSpec) -> int:
        """Return the number of candidates for the prior's σ that `choose_sigmas` will try.

        Only in the published method does that number depend on `spec`.
        """
        return len(_SIGMA_FACTORS)

    @abstractmethod
    def trainings(self, rows: Partition) -> dict[str, list[Rows]]:
        """Return the sets of rows that each training learns from, by the training's key.

        The training "posterior" gives the certified network. The weights of all the others are
        averaged into the prior, so their rows must not depend on the coins.
        """

    def posterior_mean(self, job: "CertificateJob", task: Task) -> Vector:
        """Return the trained weights at the checkpoint that `task` measures.

        `job` is for the self-certified method, which trains those weights only now.
        """
        return task.inputs["posterior"]

    def choose_sigmas(
        self, job: "CertificateJob", key: str, training: "Evaluator", mean: Vector, prior: Vector
    ) -> tuple[float, float, float, float]:
        """Return the posterior's σ, the prior's σ, the training loss, and that loss's count.

        Both get the σ with the lowest bound. The loss is then sampled with new noise, so that the
        choice cannot bias it. The count is the number of independent losses in that sample.

        Args:
            key: the measurement's name, from which the noise is seeded.
            training: measures the trained network's loss on the training rows.
            mean: the posterior's mean, which is the trained weights.
            prior: the prior's mean.
        """
        # The candidates are multiples of the noise under which the network trained.
        grid, distance = job.sigma * _SIGMA_FACTORS, ledger.squared_distance(mean, prior)
        losses = [training.rough_loss(sigma, job.blind_seed("choosing")) for sigma in grid]
        kl = ledger.gaussian_kl(distance, grid, grid, self.design.parameters)
        *_, count = training.sampling()
        # The proof's last step gives the final bound, here with a value for each candidate.
        *_, bound = self.steps(losses, count, kl).values()
        sigma = float(grid[np.argmin(bound)])
        return sigma, sigma, *training.measure(sigma, job.noise_seed(f"{key} training"))

    def loss_on_unseen_rows(
        self, job: "CertificateJob", key: str, mean: Vector, prior: Vector, sigma: float
    ) -> tuple[float, float]:
        """Return the randomized network's held-out loss, and how many independent losses it has.

        Args:
            key: the measurement's name, from which the noise is seeded.
            mean: the trained weights, to which noise of size `sigma` is added.
            prior: the prior's weights. Only the self-certified method, which tests those, uses it.
        """
        heldout = job.evaluator(job.partition.heldout, mean)
        return heldout.measure(sigma, job.noise_seed(f"{key} held out"), most_passes=1)

    def _carry_out(
        self,
        job: "CertificateJob",
        epochs: list[int],
        store: Store,
        executor: Executor,
        observer: Observer,
    ) -> WorkResult:
        """Run the three stages of tasks, skipping any task whose result is stored."""
        from genbound.certificates.predictor import stored_network

        run = partial(job.run, self._compute)

        def run_stage(inputs: dict[str, Arrays], later_keys: list[str]) -> dict[str, Arrays]:
            # A result that is computed again may differ slightly on another machine. So if any
            # result of this stage is missing, the next stage's results are deleted.
            if store.survey(inputs)[0] != inputs.keys():
                for key in later_keys:
                    store.path(key).unlink(missing_ok=True)
            complete(run, [Task((key,), inputs[key]) for key in inputs], store, executor, observer)
            return {key: store.read(key) for key in inputs}

        keys = [f"measure-{epoch}" for epoch in epochs]
        # Earlier versions did not check that the noise reaches every weight of a user's network.
        # Their measurements lack the key "real_draws", and are made again.
        for key in store.survey(keys)[0]:
            if not job.builder.setup.built_in and "real_draws" not in store.read(key):
                store.path(key).unlink()

        trained = run_stage({key: {} for key in self.trainings(job.partition)}, keys)
        # Stage two measures the losses at each checkpoint, from the two means at that checkpoint.
        means = _gaussian_means(trained)
        inputs = {key: {name: means[name][i] for name in means} for i, key in enumerate(keys)}
        results = run_stage(inputs, ["draw"])
        checkpoints = [
            Measurement(epoch, *(float(results[key][name]) for name in _MEASURED))
            for epoch, key in zip(epochs, keys, strict=True)
        ]

        # Stage three draws one network from the certified checkpoint's posterior, and tests it.
        index = self.chosen_index(checkpoints)
        at, chosen = checkpoints[index], inputs[keys[index]] | results[keys[index]]
        mean, prior = chosen["posterior"], chosen["prior"]
        noise = np.random.default_rng(job.noise_seed("single draw")).standard_normal(len(prior))
        draw = run_stage({"draw": {"draw": mean + at.sigma * noise}}, [])["draw"]
        drawn = Drawn(
            ledger.log_density_ratio(draw["draw"], mean, at.sigma, prior, at.prior_sigma),
            float(draw["train_loss"]),
            float(draw["heldout_loss"]) if self.holds_rows_out else None,
        )
        counts = PacBayesCounts(self.design, checkpoints, drawn, bool(chosen.get("missed_target")))
        # If the measurement had to put all the noise on the weights, the stored network does too.
        builder = replace(job.builder, dense=()) if chosen.get("real_draws") else job.builder
        vectors = {"posterior": mean, "prior": prior, "draw": draw["draw"]}
        return WorkResult(counts, *stored_network(builder, job.dataset.X, vectors))

    def _compute(self, job: "CertificateJob", task: Task) -> Json:
        """Return the result of a training, a measurement or the draw. A worker calls this."""
        key, trainings = task.keys[0], self.trainings(job.partition)
        if key in trainings:
            return {"weights": job.train(key, trainings[key])}
        if key == "draw":
            return job.test_draw(task.inputs["draw"])
        return self._measure(job, task)

    def _measure(self, job: "CertificateJob", task: Task) -> Json:
        """Choose σ at one checkpoint, and return the losses that are sampled at that σ.

        Raises:
            GenboundError: if the noise does not reach every weight that the network uses.
        """
        from genbound.certificates.checks import UNREACHED, noise_reaches_weights

        key, prior, mean = task.keys[0], task.inputs["prior"], self.posterior_mean(job, task)
        # The layers in `dense` get their noise on their outputs, which is fast. If the outputs then
        # differ from those of noisy weights, try again with no layer in `dense`. "real_draws"
        # records that this second try was needed.
        for dense in dict.fromkeys([job.builder.dense, ()]):
            trial = replace(job, builder=replace(job.builder, dense=dense))
            training = trial.evaluator(job.partition.training, mean)
            sigma, prior_sigma, loss, count = self.choose_sigmas(trial, key, training, mean, prior)
            if noise_reaches_weights(training, mean, sigma):
                break
        else:
            raise GenboundError(UNREACHED)
        result: Json = {"real_draws": dense != job.builder.dense}
        # The self-certified method has only now trained these weights, so they are stored here.
        if "posterior" not in task.inputs:
            result["posterior"] = mean
        target = job.builder.setup.recipe.target_loss
        if target is not None:
            result["missed_target"] = training.loss() > target
        tested = self.loss_on_unseen_rows(trial, key, mean, prior, sigma)
        values = sigma, prior_sigma, ledger.squared_distance(mean, prior), loss, count, *tested
        return result | dict(zip(_MEASURED, values, strict=True))


def _gaussian_means(trained: dict[str, Arrays]) -> Arrays:
    """Return the prior's mean, and the posterior's if it was trained, as (checkpoints, weights)."""
    parts = [result["weights"] for key, result in trained.items() if key != "posterior"]
    total = sum(part.astype(np.float64) for part in parts)
    means = {"prior": np.asarray(total / len(parts), parts[0].dtype)}
    if "posterior" in trained:
        means["posterior"] = trained["posterior"]["weights"]
    return means


def interpolating(train_loss: float, log_ratio: float, *, n: int, delta: float) -> Any:
    """Return the bound for a drawn network that makes no training error, otherwise infinity."""
    if train_loss:
        return np.inf
    return bounds.pac_bayes_interpolating_bound(log_ratio, n=n, delta=delta)
