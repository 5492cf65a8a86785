"""Fit a run into a time limit: choose the n that fits, and decide when to stop.

The sizes that can be chosen form a *ladder*. Its rung 0 is the full n, and each further rung is
smaller by a factor of √2. A *pilot* is a training that is only timed, and then thrown away.

A learner's speed can depend on its rows, so the clock might pick the luckiest of the runs that it
could have made. The guarantee accounts for this: each n that could be chosen has its own share,
fixed beforehand, of δ: the chance that the guarantee fails.
"""

import math
import time
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np

from genbound.data.dataset import Dataset
from genbound.errors import GenboundError
from genbound.execution.files import Store
from genbound.execution.lifetime import COMMAND_START
from genbound.execution.tasks import Executor, Task, TaskResults, run_one
from genbound.runs.folder import RunFolder, RunManifest
from genbound.runs.jobs import TrainingJob
from genbound.runs.outputs import MOST_SCORED_CLASSES
from genbound.runs.spec import RunSpec, count_units
from genbound.runs.trainings import Fitter
from genbound.splits.paired import Plan, Size, make_plan

_AUDIT_TRAININGS = 20  # two blocks, which is the least that the attack needs
_SMALLEST_N = 25  # The ladder ends near this n.
# The share of the time limit that goes to training and to the analysis. The rest is for the checks
# of the learner, and for what the estimates miss.
_FOR_TRAINING = 0.9
_LEAST_FOR_TRAINING = 0.1  # the share that trainings get, however long the rest takes
_GRACE = 1.05  # how far the limit stretches to finish the two blocks
# Only this share of the time left is planned with. A pilot has the machine to itself, and its time
# leaves out the start of any new workers.
_MARGIN = 0.75
_REACH = 4  # rungs of the ladder over which a pilot's time is extrapolated: a factor of 4 in n
# What the analysis costs, in units of the time for one logarithm and one addition in NumPy. The
# benchmark `waiting` shows how well a time limit is kept with these.
_STEPS_FOR_A_ROW = 200  # of the table
_STEPS_FOR_A_LOSS = 25  # of one row in one training

_Timing = tuple[int, float]  # n, and the seconds that one task took


@dataclass(frozen=True)
class AnalysisTime:
    """Estimates how long a run's analysis and reports will take, once its trainings have ended.

    Attributes:
        fixed: the seconds that do not depend on the trainings, mostly for the table of rows.
        per_pair: the seconds for each pair of rows, or of groups, in each training.
    """

    fixed: float = 0
    per_pair: float = 0

    @classmethod
    def of(cls, dataset: Dataset, slice_columns: int) -> "AnalysisTime":
        """Estimate the times for a data set, from this machine's speed at a small computation."""
        values, timings = np.random.default_rng(0).random(2**18), []
        for _ in range(3):
            started = time.monotonic()
            np.log1p(values).cumsum()
            timings.append(time.monotonic() - started)
        step = min(timings) / len(values)
        # Each --slice column repeats about half of the analysis. Each class has a ranking to sort,
        # and from about four classes on, those sorts take most of the time.
        ranked_classes = min(len(dataset.classes or ()), MOST_SCORED_CLASSES)
        passes = (1 + slice_columns / 2) * max(1, ranked_classes / 4)
        rows_in_a_pair = 2 * len(dataset) / count_units(len(dataset), dataset.groups)
        return cls(
            fixed=step * _STEPS_FOR_A_ROW * len(dataset),
            per_pair=step * _STEPS_FOR_A_LOSS * rows_in_a_pair * passes,
        )

    def seconds(self, n: int, trainings: int) -> float:
        """Return the seconds for the analysis of this many trainings on n pairs."""
        return self.fixed + self.per_pair * n * trainings


def _start_of_work() -> float:
    """Return the present time, or for a command's first run, when the command began."""
    started = COMMAND_START.get()
    COMMAND_START.set(None)
    return time.monotonic() if started is None else started


@dataclass(frozen=True)
class TimeLimit:
    """Holds the time that a run may take, counted from when its work began.

    Attributes:
        chooses_n: whether n may be lowered to fit. If so, the first block always finishes.
        analysis: the time to keep free for the analysis.
    """

    seconds: float
    chooses_n: bool
    analysis: AnalysisTime = field(default_factory=AnalysisTime)
    started: float = field(default_factory=_start_of_work)

    def renewed(self) -> "TimeLimit":
        """Return this limit, with a later deadline if no time would be left for training.

        Reading a large table and writing its reports may use up the whole limit. The deadline then
        moves just far enough that the trainings still get a tenth of the limit.
        """
        shortfall = _LEAST_FOR_TRAINING * self.seconds + self.analysis.fixed - self.seconds_left()
        return replace(self, started=self.started + max(0, shortfall))

    def seconds_left(self, share: float = _FOR_TRAINING) -> float:
        """Return the seconds until this share of the limit has passed."""
        return self.started + share * self.seconds - time.monotonic()

    def fit_run(
        self, asked: RunManifest, folder: RunFolder, fitter: Fitter, executor: Executor
    ) -> RunManifest:
        """Return the manifest with the n to use and its share of δ. A resumed run keeps its n."""
        n = asked.spec.n
        share = 1.0
        # A folder that has trainings keeps its n. Otherwise pilots pick n from the ladder.
        if self.chooses_n and folder.exists() and not folder.store.is_empty():
            n = min(n, folder.manifest.spec.n)
        elif self.chooses_n:
            if not folder.exists():
                folder.require_unused()
            rungs = 1 + max(0, int(2 * math.log2(n / _SMALLEST_N)))
            ladder = [math.ceil(n / 2 ** (rung / 2)) for rung in range(rungs)]
            rung = self._choose_rung(ladder, asked.spec, fitter, executor)
            # A user's own code might remember the pilots' rows, and so gets new workers.
            if not fitter.trainer.has_own_code:
                executor.prepare()
            n = ladder[rung]
            share = 1 / ((rung + 1) * (rung + 2))  # These sum to 1 over all rungs.
        return msgspec.structs.replace(asked, spec=replace(asked.spec, n=n), n_share=share)

    def _choose_rung(
        self, ladder: list[int], spec: RunSpec, fitter: Fitter, executor: Executor
    ) -> int:
        """Return the rung of the largest n at which two blocks of trainings fit into the limit.

        Pilots start at the smallest n. From their times the best rung is predicted, and the next
        pilot climbs towards that rung. The search ends once the best rung is near a timed one.
        """
        # A network's pilots use the device, and the number of models at once, that the run will.
        path = fitter.trainer.choose_path(fitter.dataset.X, spec.n)
        if path:
            fitter = replace(fitter, trainer=fitter.trainer.on_path(path))
        at_a_time = fitter.trainer.trainings_at_once * executor.workers
        # This many tasks must follow each other on a worker to finish the two blocks.
        rounds = math.ceil(min(_AUDIT_TRAININGS, spec.splits) / at_a_time)
        pilot = partial(_time_pilot, spec, fitter)
        timings: list[_Timing] = []

        def seconds_for(n: int) -> float:
            """Predict the time to train two blocks at this n, and to analyse them."""
            training = rounds * _extrapolate(timings, n) / _MARGIN
            return training + self.analysis.seconds(n, _AUDIT_TRAININGS)

        is_warm = False
        best = probed = len(ladder) - 1
        while len(ladder) > 1:
            task = Task(("pilot",), {"n": np.array(ladder[probed])})
            try:
                seconds = float(run_one(pilot, task, executor)["pilot"]["seconds"])
            except GenboundError:
                # The learner may need more rows. Any other fault is left for the run to report.
                best = probed = max(0, probed - _REACH)
                if probed == 0:
                    break
                continue
            if not is_warm and seconds < _LEAST_FOR_TRAINING * self.seconds:
                is_warm = True  # The first fit loads libraries, so a cheap one is timed again.
                continue
            timings.append((ladder[probed], seconds))
            allowed = self.renewed().seconds_left()
            fitting = [at for at in range(probed) if seconds_for(ladder[at]) <= allowed]
            best = min(fitting, default=probed)
            if best == probed or (len(timings) > 1 and best >= probed - _REACH):
                break
            # Climb at least one rung and at most six. Stop two short of the best, which is dearer.
            probed = min(probed - 1, max(best + _REACH // 2, probed - _REACH - 2))
        return best

    def is_up(self, plan: Plan, store: Store) -> bool:
        """Return whether to stop training now.

        Time is kept free for the analysis of the trainings so far. The first two blocks, which the
        attack needs, get a little more time than the rest.
        """
        if self.seconds_left() > self.analysis.seconds(plan.n, store.count()):
            return False
        is_stored = [split.key in store for split in plan.splits(0)[: sum(plan.blocks[:2])]]
        if self.chooses_n and not all(is_stored[: plan.blocks[0]]):
            return False
        return all(is_stored) or self.seconds_left(_GRACE) <= 0


def _time_pilot(spec: RunSpec, fitter: Fitter, task: Task) -> TaskResults:
    """Run one task of a throwaway plan at the task's n, and return the seconds that it took."""
    at_once = fitter.trainer.trainings_at_once
    size = Size(supersamples=1, splits=at_once + at_once % 2 + 2, flips=0)
    units = count_units(len(fitter.dataset), fitter.dataset.groups)
    plan = make_plan(replace(spec, n=int(task.inputs["n"])), size, units=units)
    keys = tuple(plan.by_key)[1 : 1 + at_once]  # The first training has checks of its own.
    started = time.monotonic()
    TrainingJob(fitter, plan)(Task(keys))
    return {"pilot": {"seconds": np.array(time.monotonic() - started)}}


def _extrapolate(timings: list[_Timing], n: int) -> float:
    """Predict a task's seconds at `n`, from the last two timings.

    Both a line and a power law, at most cubic, are drawn through them. The slower one counts.
    """
    last_n, last_seconds = timings[-1]
    if len(timings) == 1:
        return last_seconds
    earlier_n, earlier_seconds = timings[-2]
    slope = max(0, last_seconds - earlier_seconds) / (last_n - earlier_n)
    power = min(3, math.log(last_seconds / earlier_seconds) / math.log(last_n / earlier_n))
    return max(last_seconds + slope * (n - last_n), last_seconds * math.pow(n / last_n, power))
