"""What the trainings left, as arrays. It is all that an analysis sees."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.execution.files import Arrays, DamagedFileError
from genbound.runs.folder import RunFolder
from genbound.runs.outputs import summarize_scores
from genbound.runs.plan import RELABELLED, REPEAT, Supersample, Training
from genbound.runs.ranks import order_of_rounded

_NOT_STORED = "No scores were stored for some trainings. Measure again in a new folder."


@dataclass(frozen=True)
class Scores:
    """The models' class scores. Arrays have a line for each training, and a column for each row.

    Attributes:
        margins: whether they come from `decision_function`, and so are no probabilities.
        log_odds: of the row's own label. ±inf where its probability is 1 or 0.
        top: the highest probability. NaN for margins.
        squares: the sum of the squared probabilities. NaN for margins.
        columns: (trainings, rows, classes). None above 20 classes, without `keep_scores`.
        ranks: by a training's line, the (rows, classes) ranks of its scores within each class.
            Only trainings whose order would be lost in float32 have them.
    """

    margins: bool
    log_odds: NDArray[np.float32]
    top: NDArray[np.float32]
    squares: NDArray[np.float32]
    columns: NDArray[np.float32] | None
    ranks: dict[int, NDArray[Any]] = field(default_factory=dict)

    def in_order(self, trainings: slice) -> NDArray[np.float32]:
        """Return numbers shaped like `columns[trainings]`, in the order of the learner's scores."""
        assert self.columns is not None
        ordered = np.array(order_of_rounded(self.columns[trainings], margins=self.margins))
        for place, line in enumerate(range(len(self.columns))[trainings]):
            if line in self.ranks:
                ordered[place] = self.ranks[line]
        return ordered


@dataclass(frozen=True)
class Trainings:
    """The finished trainings on one supersample.

    Attributes:
        supersample: its number.
        rows: (rows,) its rows' places in the data, in pair order.
        slots: (rows,) 2 × pair + side. The rows of a group share one.
        labels: (rows,) positions among the classes, or numbers.
        blocks: how many trainings each block has. Coins are balanced within a block.
        coins: (trainings, n). True where a pair's second side trained.
        trained: (trainings, rows). True where the row trained.
        predictions: (trainings, rows), of the same kind as `labels`.
        losses: (trainings, rows), in [0, 1].
        scores: None if the run has none.
    """

    supersample: int
    rows: NDArray[np.intp]
    slots: NDArray[np.intp]
    labels: NDArray[Any]
    blocks: tuple[int, ...]
    coins: NDArray[np.bool_]
    predictions: NDArray[Any]
    losses: NDArray[np.float64]
    clipped: NDArray[np.bool_]
    scores: Scores | None = None
    loss_of_scores: bool = False  # the loss is then no function of `predictions`
    laws: NDArray[np.float32] | None = None  # (trainings, rows, classes), if drawn from or flipped
    hypotheses: NDArray[np.uint8] | None = None  # (trainings, 32)
    gradients: NDArray[np.float64] | None = None  # (trainings, the first pairs): SGLD's sums
    earlier: tuple["Trainings", ...] = ()  # the same trainings at each checkpoint but the last
    flips: dict[Training, "Trainings"] = field(default_factory=dict)  # of one line each

    @cached_property
    def trained(self) -> NDArray[np.bool_]:
        return Supersample(self.rows, self.slots).trained(self.coins)

    @property
    def grouped(self) -> bool:
        return len(self.rows) > 2 * len(self.coins[0])

    @property
    def outputs(self) -> NDArray[Any]:
        """(trainings, rows): the F of f-CMI, from which with the label the loss must follow."""
        return self.losses if self.loss_of_scores else self.predictions

    @cached_property
    def pair_losses(self) -> NDArray[np.float64]:
        """(trainings, n, 2). A group's loss is the mean over its rows."""
        losses = self.losses
        if self.grouped:
            sizes = np.bincount(self.slots)
            losses = np.add.reduceat(losses, sizes.cumsum() - sizes, axis=1) / sizes
        return losses.reshape(len(losses), -1, 2)

    def train_losses(self, coins: NDArray[np.bool_]) -> NDArray[np.float64]:
        """(trainings, n): the loss of the side that `coins` pick. `~coins` gives the held-out."""
        return np.where(coins, self.pair_losses[..., 1], self.pair_losses[..., 0])


class Evidence:
    """A run's finished trainings. Iterating yields a `Trainings` for one supersample at a time.

    Attributes:
        classes: the sorted labels, or None for regression.
        labels: for each row of the data, its position among the classes, or its number.
        groups: each row's group, numbered from 0; or None.
        no_scores: why the trainings have no scores, or None if they have.

    Examples:
        >>> import genbound
        >>> run = genbound.measure("knn", "wine", supersamples=2, splits=4, jobs=1, progress=False)
        >>> [trainings.trained.shape for trainings in run.evidence()]
        [(4, 178), (4, 178)]
    """

    def __init__(self, folder: RunFolder, owner: object = None) -> None:
        self._folder, self._owner = folder, owner  # a temporary folder goes with its owner
        self.manifest, self.spec, self.plan = folder.manifest, folder.spec, folder.plan
        self.loss, self.classes = self.manifest.loss, self.manifest.classes
        self.labels, self.groups = folder.data["targets"], folder.data.get("groups")
        self.ids, self.baseline_losses = (
            pd.Index(folder.data["ids"]),
            folder.data["baseline_losses"],
        )
        self.loss_of_scores = "loss_of_scores" in self.manifest.extras
        self.no_scores = None if self.classes else "Regression has no class scores."
        self.no_gradients: str | None = None  # why SGLD's steps give no bound
        self.margins = False
        self.failed_checks: set[str] = set()  # of rowwise, isolated and repeatable
        self.learner_warnings = Counter[str]()
        self.damaged: list[str] = []
        self.seconds = 0.0
        self.timed = self.manifest.n_share is not None
        self._usable: list[list[Training]] = []
        for number in range(len(self.plan.pairs)):
            self._usable.append(self._survey(number))
            if self.timed and self._usable[-1][: self.spec.splits] != self.plan.splits(number):
                break  # only a stop after a leading part of the plan is paid for
        self.trainings = sum(map(len, self._usable))
        self.finished = self.trainings == len(self.plan.trainings)
        self._checks = {key: self._read(key) for key in (REPEAT, RELABELLED)}
        self.checked = all(self._checks[key] is not None for key in self.manifest.checks)

    @property
    def delta_share(self) -> float:
        """What a time limit leaves of δ: half for the whole plan, half over the stops before."""
        if self.manifest.n_share is None:
            return 1.0
        stops = 1 if self.finished else len(self.plan.pairs) * len(self.plan.blocks)
        return self.manifest.n_share / (2 * stops)

    def of_one(self, key: str, result: Arrays) -> Trainings:
        """A result that has just come in, without its scores."""
        return self._arrays([self.plan.by_key[key]], [result])

    def __iter__(self) -> Iterator[Trainings]:
        for usable in filter(None, self._usable):
            yield self._supersample(usable)

    @cached_property
    def repeat(self) -> Trainings | None:
        """Two lines: the first training, and the same again after the last. None if not done."""
        again = self._checks[REPEAT] if self.finished or (self.timed and self.trainings) else None
        if again is None:
            return None
        first = self.plan.trainings[0]
        return self._arrays([first, first], [self._folder.store.read(first.key), again])

    @cached_property
    def relabelled(self) -> Trainings | None:
        """Two lines: the first training, and the same on wrong labels. None if not done."""
        wrong = self._checks[RELABELLED] if self.trainings else None
        first = self.plan.trainings[0]
        if wrong is None or (right := self._read(first.key)) is None:
            return None
        return self._arrays([first, first], [right, wrong])

    def _read(self, key: str) -> Arrays | None:
        try:
            return self._folder.store.read(key) if key in self._folder.store else None
        except DamagedFileError:
            self.damaged.append(self._folder.store.path(key).name)
            return None

    def _survey(self, supersample: int) -> list[Training]:
        """The whole blocks before the first gap. To skip one would pick splits by how they went."""
        splits, usable = iter(self.plan.splits(supersample)), list[Training]()
        for size in self.plan.blocks:
            if len(block := self._leading([next(splits) for _ in range(size)])) < size:
                break
            usable += self._noted(block)
        flips = [flip for flip in self.plan.flips(supersample) if flip.base < len(usable)]
        return usable + self._noted(self._leading(flips))

    def _leading(self, trainings: list[Training]) -> dict[Training, Arrays]:
        """The results up to the first gap, each with only its single values and warnings."""
        found = {}
        for training in trainings:
            if (result := self._read(training.key)) is None:
                break
            if training.kind != "flip" and not result.keys() & {"scores", "score_summary"}:
                result.setdefault("no_scores", np.array(_NOT_STORED))
            elif training.kind == "flip":
                result.pop("no_scores", None)
            found[training] = {name: values for name, values in result.items() if values.ndim < 2}
        return found

    def _noted(self, results: dict[Training, Arrays]) -> list[Training]:
        for result in results.values():
            checks = result.keys() & {"rowwise", "isolated", "repeatable"}
            self.failed_checks |= {name for name in checks if not result[name]}
            self.learner_warnings.update(np.asarray(result.get("warnings", ())).tolist())
            self.margins |= "margins" in result
            self.seconds += float(result.get("seconds", 0))
            if "no_scores" in result:
                self.no_scores = self.no_scores or str(result["no_scores"])
            if "no_gradients" in result:
                self.no_gradients = self.no_gradients or str(result["no_gradients"])
        return list(results)

    def _supersample(self, usable: list[Training]) -> Trainings:
        read = self._folder.store.read
        splits = [training for training in usable if training.kind != "flip"]
        results = [read(split.key) for split in splits]
        earlier = range(len(self.manifest.checkpoints) - 1)
        return self._arrays(
            splits,
            results,
            earlier=tuple(self._arrays(splits, results, place) for place in earlier),
            flips={flip: self._arrays([flip], [read(flip.key)]) for flip in usable[len(splits) :]},
            scores=None if self.no_scores else self._scores(splits[0].supersample, results),
        )

    def _arrays(
        self, trainings: list[Training], results: list[Arrays], checkpoint: int = -1, **more: Any
    ) -> Trainings:
        def lines(name: str) -> Any:
            if all(name in result for result in results):
                return np.stack([result[name][checkpoint] for result in results])
            return None

        number = trainings[0].supersample
        compared = self.loss_of_scores and (self.spec.flips or self.spec.exact)
        supersample = self.plan.supersample(number, self.groups)
        labels, predictions = self.labels[supersample.rows], lines("predictions")
        raw = lines("losses") if self.loss.stored else self.loss.of_predictions(labels, predictions)
        whole = int(np.searchsorted(np.cumsum(self.plan.blocks), len(trainings), side="right"))
        return Trainings(
            number,
            supersample.rows,
            supersample.slots,
            labels,
            self.plan.blocks[:whole],
            np.stack([self.plan.coins(training) for training in trainings]),
            predictions,
            self.loss.clip(raw),
            raw > (self.loss.scale or 1),
            loss_of_scores=self.loss_of_scores,
            laws=lines("scores") if self.spec.draw_labels or compared else None,
            hypotheses=lines("hypothesis"),
            gradients=lines("gradients"),
            **more,
        )

    def _scores(self, supersample: int, results: list[Arrays]) -> Scores:
        labels = self.labels[self.plan.supersample(supersample, self.groups).rows]
        summaries = np.empty((3, len(results), len(labels)), np.float32)
        for place, result in enumerate(results):
            summaries[:, place] = (
                summarize_scores(result["scores"][-1], labels, margins=self.margins)
                if "scores" in result
                else result["score_summary"][-1]
            )
        whole = all("scores" in result for result in results)
        columns = np.stack([result["scores"][-1] for result in results]) if whole else None
        ranks = {
            line: result["score_ranks"][-1]
            for line, result in enumerate(results)
            if "score_ranks" in result
        }
        return Scores(self.margins, summaries[0], summaries[1], summaries[2], columns, ranks)
