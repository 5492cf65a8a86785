"""Progress on standard error: a bar on a terminal, a line now and then in a log."""

import threading
import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from genbound.analysis.losses import Sides, unit_losses
from genbound.execution.files import Arrays
from genbound.report.text import figure, plain
from genbound.runs.evidence import Evidence
from genbound.runs.folder import RunFolder

_FIRST_LINE_SECONDS = 5
_LINE_SECONDS = 30
_LONG_SECONDS = 300
_STARTUP_SECONDS = 60  # a first start compiles every library that the workers import
_STALL_SECONDS = 5  # a pause this short says nothing of the pace
_QUIET_SECONDS = 2  # a run that has results sooner will soon have them all


class ProgressReport:
    def __init__(self, *, shown: bool, what: str = "trainings") -> None:
        self._console = Console(stderr=True)
        self._shown, self._what = shown, what
        self._live = shown and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = Progress(
            what.capitalize(),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            "left",
            console=self._console,
            speed_estimate_period=24 * 3600,  # a training may take hours
        )
        self._display = Live(
            get_renderable=lambda: Group(self._bar, *map(plain, self._figures())),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task: TaskID | None = None
        self._done = self._total = 0
        self._first: tuple[float, int] | None = None  # when the first result came, and the count
        self._next_line = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._task is not None:
            self._display.stop()

    def start(self, done: int, total: int) -> None:
        self._done, self._total, self._first = done, total, None
        if done and self._shown:
            self.note(f"Resuming: {done:,} of {total:,} {self._what} are finished.")
        if self._live:
            if self._task is not None:
                self._bar.remove_task(self._task)
            self._task = self._bar.add_task("", total=total, completed=done)
            self._display.start()

    def advance(self, key: str, result: Arrays) -> None:
        self._done += 1
        now = time.monotonic()
        if self._task is not None:
            self._bar.advance(self._task)
        elif self._first is None:  # the pace is taken from here, without the workers' start
            self._first, self._next_line = (now, self._done), now + _FIRST_LINE_SECONDS
        elif self._shown and now >= self._next_line and self._done < self._total:
            self._next_line = now + _LINE_SECONDS
            pace = (now - self._first[0]) / (self._done - self._first[1])
            left = timedelta(seconds=round(pace * (self._total - self._done)))
            self.note(f"{self._done:,} of {self._total:,} {self._what}, about {left} left")
            self.say_figures()

    def _figures(self) -> list[str]:
        return []

    def say_figures(self) -> None:
        for line in self._figures() if self._shown else ():
            self.note(line)

    def note(self, message: str) -> None:
        self._console.print(plain(message), soft_wrap=True)


class RunProgress(ProgressReport):
    """With the losses of the trainings so far, and a word to whoever would wait for long."""

    def __init__(self, *, shown: bool) -> None:
        self._sides, self._count, self._so_far = Sides(), 0, list[str]()
        self._evidence: Evidence | None = None
        self._ended = threading.Event()
        self._first_result: float | None = None  # when it came
        self._began, self._next_figures, self._said = time.monotonic(), 0.0, False
        super().__init__(shown=shown)

    def follow(self, folder: RunFolder, at_a_time: int, *, timed: bool) -> None:
        self._evidence = Evidence(folder) if self._shown else None
        self._at_a_time, self._timed = at_a_time, timed

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._ended.set()
        super().__exit__(kind, error, _)

    def start(self, done: int, total: int) -> None:
        if self._total:  # the repeated training is too short to need a bar of its own
            return
        super().start(done, total)
        if self._shown and not self._timed:
            arguments = done, time.monotonic() + _STARTUP_SECONDS
            threading.Thread(target=self._warn_if_long, args=arguments, daemon=True).start()

    def _warn_if_long(self, done_before: int, slow_start_over: float) -> None:
        """Say so as soon as the run would be long even if the trainings under way ended now.

        Starting the workers is no part of the pace. So the clock runs from the first result, or,
        while there is none, from when even a slow start would be over.
        """
        while not self._ended.wait(0.5):
            started = slow_start_over
            if self._first_result is not None:
                started = min(started, self._first_result + _STALL_SECONDS)
            share = (self._done - done_before + self._at_a_time) / (self._total - done_before)
            if share < 1 and (time.monotonic() - started) / share > _LONG_SECONDS:
                return self.note(
                    "This run will take over five minutes. With measure, Ctrl-C reports on what "
                    "has finished, and --time-limit SECONDS (time_limit=) gives the best result "
                    "that fits."
                )
        return None

    def advance(self, key: str, result: Arrays) -> None:
        if self._first_result is None:
            self._first_result = time.monotonic()
        evidence = self._evidence
        if evidence and key not in evidence.plan.by_key:
            return
        if evidence and evidence.plan.by_key[key].kind == "sampled":
            self._sides.add(*unit_losses(evidence.of_one(key, result)))
            self._count += 1
            if (now := time.monotonic()) >= self._next_figures:
                self._next_figures = now + 0.25
                self._refine()
            if not (self._live or self._said) and now >= self._began + _QUIET_SECONDS:
                self._said = True
                self.say_figures()
        super().advance(key, result)

    def _refine(self) -> None:
        found = self._sides.losses()
        loss, gap = figure(found.heldout_loss), figure(found.gap)
        self._so_far = [
            f"So far, from {self._count:,} of {self._total:,} trainings, with 95% intervals: "
            f"held-out loss {loss}, gap {gap}"
        ]

    def _figures(self) -> list[str]:
        return self._so_far

    def say_figures(self) -> None:
        if self._count:
            self._refine()
        super().say_figures()
