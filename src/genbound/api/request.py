"""A user's options, checked and gathered into what a run folder is opened with."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from genbound.analysis.options import AnalysisOptions
from genbound.api.inputs import GivenLoss
from genbound.api.placement import Placement, require_room
from genbound.data.checks import check_rows
from genbound.data.dataset import Dataset, Features
from genbound.data.fingerprint import data_fingerprint
from genbound.errors import GenboundError
from genbound.learners.protocol import checkpoints_of
from genbound.learners.resolve import Resolved
from genbound.runs.folder import Manifest, RunFolder, data_arrays, finished_trainings, writing_run
from genbound.runs.losses import baseline_losses, choose_loss
from genbound.runs.needs import Stored, run_needs
from genbound.runs.settings import choose_settings, choose_size, count_units

# The command line sets this, so that a report can show the command that repeats it.
COMMAND: ContextVar[str | None] = ContextVar("command", default=None)


@dataclass(frozen=True, kw_only=True)
class Request:
    dataset: Dataset
    learner: Resolved | None  # None if the trainings run elsewhere
    loss: GivenLoss
    loss_fingerprint: Any
    loss_scale: float | None
    n: int | None
    supersamples: int
    splits: int | None
    flips: int
    exact: bool
    seed: int
    coins: str
    fixed_seed: bool
    analysis: AnalysisOptions
    draw_labels: bool = False
    keep_scores: bool = False
    features: Features = None  # what the learner is given, if not the data's own rows

    @contextmanager
    def writing(self, path: Path, placement: Placement | None = None) -> Iterator[RunFolder]:
        """Open the run folder, if the run fits. An exported plan has no placement."""
        dataset, learner, groups = self.dataset, self.learner, self.dataset.groups
        settings = choose_settings(
            units=count_units(len(dataset), groups),
            grouped=groups is not None,
            n=self.n,
            seed=self.seed,
            coins=self.coins,
            fixed_seed=self.fixed_seed,
            exact=self.exact,
        )
        size = choose_size(
            settings, supersamples=self.supersamples, splits=self.splits, flips=self.flips
        )
        if dataset.classes is None and (self.draw_labels or self.keep_scores):
            raise GenboundError("Regression has no classes. Leave out draw_labels and keep_scores.")
        own = self.loss.function is not None
        loss = choose_loss(self.loss.name, self.loss_scale, dataset, own=own)
        cautions = (*(learner.cautions if learner else ()), *dataset.cautions, *check_rows(dataset))
        manifest = Manifest(
            identity={
                "learner": learner.fingerprint if learner else None,
                "data": data_fingerprint(dataset),
                "settings": asdict(settings),
                "loss": asdict(loss),
                "loss_function": self.loss_fingerprint,
                "classes": None if dataset.classes is None else list(dataset.classes),
                "checkpoints": list(checkpoints_of(learner.learner)) if learner else [None],
                "draw_labels": bool(self.draw_labels),
                "keep_scores": bool(self.keep_scores),
            },
            learner_name=learner.name if learner else "a learner trained elsewhere",
            data_name=dataset.name,
            notes=list(dataset.notes),
            cautions=[asdict(caution) for caution in cautions],
            analysis=asdict(self.analysis),
            command=COMMAND.get(),
            training_path=self._training_path(settings.n),
        )
        checkpoints = len(manifest.identity["checkpoints"])
        needs = run_needs(
            dataset,
            self.features,
            settings,
            size,
            Stored(checkpoints, own, bool(self.keep_scores), bool(self.draw_labels)),
            finished=finished_trainings(path, manifest),
            at_once=(manifest.training_path or {}).get("at_once", 1),
            exported=learner is None,
        )
        if placement and learner:
            placement.reserve(needs, path, learner.learner)
        else:
            require_room(needs.memory(1), needs, path)
        data = data_arrays(dataset, baseline_losses(dataset, loss, self.loss.function))
        with writing_run(path, manifest, size, data) as folder:
            yield folder

    def _training_path(self, n: int) -> dict[str, Any] | None:
        choose = getattr(self.learner.learner, "choose_path", None) if self.learner else None
        return choose(self.features, n) if choose else None
