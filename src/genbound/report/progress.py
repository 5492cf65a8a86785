"""Show progress on standard error: a bar on a terminal, and a line now and then in a log."""

import math
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Self

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from genbound.display.text import figure, plain
from genbound.execution.files import Arrays
from genbound.runs.evidence import RunEvidence
from genbound.runs.folder import RunFolder
from genbound.stats.sides import LossTally

_QUIET_SECONDS = 10  # Work that is done sooner than this shows a bar at most.
_LINE_SECONDS = 30  # between the lines in a log
_LONG_SECONDS = 300  # The user is told early if a run has more time than this to go.


class _ProgressBar(Progress):
    """Draws a progress bar with a line of text, the `caption`, below it."""

    caption = ""

    def get_renderables(self) -> Iterable[RenderableType]:
        """Yield the bar, and then the caption if there is one."""
        yield from super().get_renderables()
        if self.caption:
            yield plain(self.caption)


class ProgressReport:
    """Shows how many results are done. Use this `Observer` in a `with` block, which ends its bar.

    Args:
        shown: whether to show progress. Notes are shown in any case.
        what: the plural noun for what is counted.
        said: the lines that were printed so far, if earlier work of the same command printed any.
    """

    def __init__(
        self, *, shown: bool, what: str = "trainings", said: set[str] | None = None
    ) -> None:
        """Prepare the bar, which is drawn only on a terminal or in a notebook."""
        self._shown = shown
        self._what = what
        self._said = set() if said is None else said
        console = Console(stderr=True)
        self._has_bar = shown and (console.is_terminal or console.is_jupyter)
        self._bar = _ProgressBar(
            what.capitalize(),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            "left",
            console=console,
            speed_estimate_period=24 * 3600,  # A training may take hours.
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("")
        self._done = self._done_before = self._total = 0
        self._first_result_time = self._next_line_time = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def start(self, done: int, total: int) -> None:
        """Begin a stage of `total` results, of which `done` are stored already."""
        self._done = self._done_before = done
        self._total = total
        if done and self._shown:
            self.note(f"Resuming: {done:,} of {total:,} {self._what} are finished.")
        if self._has_bar:
            self._bar.reset(self._task, total=total, completed=done)
            self._bar.start()

    def advance(self, key: str, result: Arrays) -> None:
        """Count a result. In a log, say now and then how long the rest will take."""
        self._done += 1
        self._bar.advance(self._task)
        now = time.monotonic()
        if self._done == self._done_before + 1:  # The pace leaves out the workers' start.
            self._first_result_time = now
            self._next_line_time = now + _QUIET_SECONDS
        is_logged = self._shown and not self._has_bar
        if is_logged and now >= self._next_line_time and self._done < self._total:
            self._next_line_time = now + _LINE_SECONDS
            left = timedelta(seconds=round(self._seconds_left(now)))
            self.note(f"{self._done:,} of {self._total:,} {self._what}, about {left} left")
            self.say_figures()

    def _seconds_left(self, now: float) -> float:
        """Return the time that the rest will take. The stage must have two new results."""
        pace = (now - self._first_result_time) / (self._done - self._done_before - 1)
        return pace * (self._total - self._done)

    def say_figures(self) -> None:
        """Do nothing, since only a run has figures before its end."""

    def note(self, message: str) -> None:
        """Print a line for the user, above the bar, unless it has been printed before."""
        if message not in self._said:
            self._said.add(message)
            self._bar.console.print(plain(message), soft_wrap=True)


class RunProgress(ProgressReport):
    """Shows a run's progress and its losses so far, and says early if the run will take long."""

    def __init__(self, *, shown: bool, said: set[str] | None = None) -> None:
        """Start with no losses counted. The arguments are those of `ProgressReport`."""
        super().__init__(shown=shown, said=said)
        self._losses = LossTally()
        self._counted = 0  # the trainings in those losses
        self._next_figures_time = 0.0

    def follow(self, folder: RunFolder, at_a_time: int, *, timed: bool) -> None:
        """Say which run is observed. Call this before the run starts.

        Args:
            at_a_time: the number of trainings that run at once.
            timed: whether the run has a time limit, and so cannot take long by surprise.
        """
        self._evidence = RunEvidence(folder)
        self._at_a_time = at_a_time
        self._may_warn = not timed

    def start(self, done: int, total: int) -> None:
        """Begin the run. The checks after its last training are too short for their own bar."""
        if not self._total:
            super().start(done, total)
            self._next_figures_time = time.monotonic() + _QUIET_SECONDS

    def advance(self, key: str, result: Arrays) -> None:
        """Count a training, and add its losses to the figures so far.

        Keys that are not in the plan belong to the checks of the learner, and are not counted. Only
        randomly drawn splits enter the figures. Those are shown below the bar, or in a log as a
        line.
        """
        training = self._evidence.plan.by_key.get(key)
        if not self._shown or training is None:
            return
        if training.kind == "sampled":
            self._losses.add_units(self._evidence.of_one(key, result))
            self._counted += 1
            self._show_figures()
        super().advance(key, result)
        # Trainings that run at once end together, so only a second round shows the pace.
        has_second_round = self._done - self._done_before >= 2 * self._at_a_time
        now = time.monotonic()
        knows_pace = has_second_round and now >= self._first_result_time + _QUIET_SECONDS
        if self._may_warn and knows_pace and self._seconds_left(now) > _LONG_SECONDS:
            self._may_warn = False
            self.note(
                "This run will take over five minutes. With measure, Ctrl-C reports on what has "
                "finished, and --time-limit SECONDS (time_limit=) gives the best result that fits."
            )

    def _show_figures(self) -> None:
        """Once the run has taken a while, keep the figures below the bar, or log the first ones."""
        now = time.monotonic()
        if now < self._next_figures_time:
            return
        if self._has_bar:
            self._next_figures_time = now + 0.25
            self._bar.caption = self._figures()
        else:
            self._next_figures_time = math.inf  # Later figures come with the log's other lines.
            self.say_figures()

    def say_figures(self) -> None:
        """Print the held-out loss and the gap so far, if any training has finished."""
        if self._counted:
            self.note(self._figures())

    def _figures(self) -> str:
        """Return a line with the held-out loss and the gap so far."""
        losses = self._losses.losses()
        return (
            f"So far, from {self._counted:,} of {self._total:,} trainings, with 95% intervals: "
            f"held-out loss {figure(losses.heldout_loss)}, gap {figure(losses.gap)}"
        )
