"""A learner that is no Trainer yet, as one."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from genbound.learners.fingerprint import hypothesis_digest
from genbound.learners.inspection import is_users, reachable
from genbound.learners.protocol import (
    Answer,
    Fitted,
    Trainer,
    TrainingPath,
    TrainingSet,
    checkpoints_of,
)


def as_trainer(learner: Any) -> Trainer:
    return learner if isinstance(learner, Trainer) else _Probed(learner)


@dataclass(frozen=True)
class _ProbedModel(Fitted):
    inner: Any

    def answer(self, X: Any, *, scores: bool) -> Answer:
        if not (scores and hasattr(self.inner, "scores")):
            return Answer(self.inner.predict(X))
        found = self.inner.predict(X.copy()), self.inner.scores(X)
        return Answer(*found, getattr(self.inner, "classes", None))

    def hypothesis_digest(self) -> bytes | None:
        has = hasattr(self.inner, "hypothesis")
        return hypothesis_digest(self.inner.hypothesis()) if has else None


@dataclass(frozen=True)
class _Probed(Trainer):
    inner: Any

    def fit_many(self, sets: Sequence[TrainingSet]) -> Iterator[tuple[int, int | None, Fitted]]:
        if not hasattr(self.inner, "fit_many"):
            yield 0, None, _ProbedModel(self.inner.fit(sets[0].X, sets[0].y, seed=sets[0].seed))
            return
        for place, epoch, model in self.inner.fit_many(sets):
            fitted = model if isinstance(model, Fitted) else _ProbedModel(model)
            yield place, None if self.checkpoints == (None,) else epoch, fitted

    @property
    def checkpoints(self) -> tuple[int | None, ...]:
        return checkpoints_of(self.inner)

    @property
    def trainings_at_once(self) -> int:
        return int(getattr(self.inner, "at_once", 1))

    @property
    def max_workers(self) -> int | None:
        return getattr(self.inner, "max_workers", None)

    @property
    def has_own_code(self) -> bool:
        code = (type, type(as_trainer))
        return any(isinstance(part, code) and is_users(part) for _, part in reachable(self.inner))  # type: ignore[arg-type]

    def fixed_features(self, X: Any) -> Any:
        return self.inner.fixed_features(X) if hasattr(self.inner, "fixed_features") else X

    def choose_path(self, X: Any, n: int) -> TrainingPath | None:
        has = hasattr(self.inner, "choose_path")
        return TrainingPath(**self.inner.choose_path(X, n)) if has else None

    def on_path(self, path: TrainingPath) -> Self:
        return type(self)(self.inner.on_path(asdict(path)))
