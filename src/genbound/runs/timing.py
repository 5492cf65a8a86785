"""A time limit: the n that fits it, when to stop, and what the guarantee pays for both.

A learner's speed can depend on its rows, so the clock may pick the luckiest of the runs that it
could have made. Each of those therefore has its own share of δ, fixed beforehand.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import msgspec

from genbound.errors import GenboundError
from genbound.execution.files import Store
from genbound.execution.tasks import Executor, Task
from genbound.runs.folder import Manifest, RunFolder
from genbound.runs.plan import Plan, Size, make_plan
from genbound.runs.spec import RunSpec, count_units
from genbound.runs.trainings import Fitter, TrainingJob

_AUDIT_TRAININGS = 20  # two blocks
_SMALLEST_N = 25
_FOR_TRAINING = 0.9  # of the limit; the rest is for the repeated training and the analysis
_GRACE = 1.05  # how far the limit stretches to finish the two blocks
_MARGIN = 0.75  # a pilot has the machine to itself, and starts no workers
_REACH = 4  # rungs by which a pilot's time is extrapolated: a factor of 4 in n


def _share(rung: int) -> float:
    """These sum to 1 over all rungs."""
    return 1 / ((rung + 1) * (rung + 2))


@dataclass(frozen=True)
class TimeLimit:
    seconds: float
    started: float = field(default_factory=lambda: time.monotonic())

    def left(self, share: float = _FOR_TRAINING) -> float:
        return self.started + share * self.seconds - time.monotonic()

    def fitted(
        self, asked: Manifest, folder: RunFolder, fitter: Fitter, executor: Executor, free_n: bool
    ) -> Manifest:
        """With the n to use, and its share of δ. A run that has begun goes on at its own n."""
        n, share = asked.spec.n, 1.0
        if free_n and folder.exists() and not folder.store.is_empty():
            n = min(n, folder.manifest.spec.n)
        elif free_n:
            if not folder.exists():
                folder.require_unused()
            n, share = self._choose_n(asked.spec, fitter, executor)
        return msgspec.structs.replace(asked, spec=replace(asked.spec, n=n), n_share=share)

    def _choose_n(self, spec: RunSpec, fitter: Fitter, executor: Executor) -> tuple[int, float]:
        """The largest n, of a ladder below the spec's, at which two blocks fit; and its share."""
        rungs = 1 + max(0, int(2 * math.log2(spec.n / _SMALLEST_N)))
        ladder = [math.ceil(spec.n / 2 ** (rung / 2)) for rung in range(rungs)]
        if path := fitter.trainer.choose_path(fitter.dataset.X, spec.n):
            fitter = replace(fitter, trainer=fitter.trainer.on_path(path))
        at_once = fitter.trainer.trainings_at_once
        tasks = math.ceil(min(_AUDIT_TRAININGS, spec.splits) / at_once)
        rounds = math.ceil(tasks / executor.workers)
        timed: list[tuple[int, float]] = []
        cold = True  # the first fit loads libraries
        best = probed = rungs - 1
        while rungs > 1:
            try:
                seconds = _pilot(replace(spec, n=ladder[probed]), fitter, executor)
            except GenboundError:  # too few rows for this learner, or a fault that the run reports
                best = probed = max(0, probed - _REACH)
                if not probed:
                    break
                continue
            if cold and seconds < self.left() / 20:
                cold = False
                continue
            timed.append((ladder[probed], seconds))
            allowed, predict = _MARGIN * self.left() / rounds, _extrapolation(timed)
            best = next((at for at in range(probed) if predict(ladder[at]) <= allowed), probed)
            if best == probed or (len(timed) > 1 and best >= probed - _REACH):
                break
            probed = min(probed - 1, max(best + _REACH // 2, probed - _REACH - 2))
        return ladder[best], _share(best)

    def is_up(self, plan: Plan, store: Store, *, needs_a_block: bool) -> bool:
        if self.left() > 0:
            return False
        first = plan.splits(0)[: sum(plan.blocks[:2])]
        stored = next((at for at, each in enumerate(first) if each.key not in store), len(first))
        if needs_a_block and stored < plan.blocks[0]:
            return False
        return stored == len(first) or self.left(_GRACE) <= 0


def _pilot(spec: RunSpec, fitter: Fitter, executor: Executor) -> float:
    """The seconds that one task takes. Nothing of it is kept."""
    data, at_once = fitter.dataset, fitter.trainer.trainings_at_once
    size = Size(1, at_once + at_once % 2 + 2, 0)
    plan = make_plan(spec, size, units=count_units(len(data), data.groups))
    task, started = Task(tuple(plan.by_key)[1 : 1 + at_once]), time.monotonic()
    list(executor.run(TrainingJob(fitter, plan), [task]))
    return time.monotonic() - started


def _extrapolation(timed: list[tuple[int, float]]) -> Callable[[int], float]:
    """A line through the last two timings, or a power of n where that grows faster."""
    n, seconds = timed[-1]
    if len(timed) == 1:
        return lambda _: seconds
    n_before, before = timed[-2]
    slope = max(0, seconds - before) / (n - n_before)
    power = min(3, math.log(seconds / before) / math.log(n / n_before))
    return lambda asked: max(seconds + slope * (asked - n), seconds * (asked / n) ** power)
