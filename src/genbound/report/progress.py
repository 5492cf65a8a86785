"""Progress on standard error: a bar on a terminal, a line now and then in a log."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeRemainingColumn

from genbound.report.text import plain

_FIRST_LINE_SECONDS = 5
_LINE_SECONDS = 30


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
            self._bar.stop()

    def start(self, done: int, total: int) -> None:
        self._done, self._total, self._first = done, total, None
        if done and self._shown:
            self.note(f"Resuming: {done:,} of {total:,} {self._what} are finished.")
        if self._live:
            if self._task is not None:
                self._bar.remove_task(self._task)
            self._task = self._bar.add_task("", total=total, completed=done)
            self._bar.start()

    def advance(self, count: int) -> None:
        self._done += count
        now = time.monotonic()
        if self._task is not None:
            self._bar.advance(self._task, count)
        elif self._first is None:  # the pace is taken from here, without the workers' start
            self._first, self._next_line = (now, self._done), now + _FIRST_LINE_SECONDS
        elif self._shown and now >= self._next_line and self._done < self._total:
            self._next_line = now + _LINE_SECONDS
            pace = (now - self._first[0]) / (self._done - self._first[1])
            left = timedelta(seconds=round(pace * (self._total - self._done)))
            self.note(f"{self._done:,} of {self._total:,} {self._what}, about {left} left")

    def note(self, message: str) -> None:
        self._console.print(plain(message), soft_wrap=True)
