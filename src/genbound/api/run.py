"""What Python users get back: a stored run, its summary, and a comparison of several runs."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from genbound.api.result import Destination, Result
from genbound.api.slicing import slice_columns
from genbound.data.dataset import Dataset, Features, as_images
from genbound.display import plots
from genbound.display.blocks import Block, Page
from genbound.display.rows import SHOWN, rows_csv, worth_a_picture
from genbound.errors import GenboundError
from genbound.findings import forward
from genbound.findings.audit.tables import TableRecord
from genbound.findings.bounds import curves
from genbound.findings.bounds.records import BoundRecord
from genbound.findings.classes import classes_of
from genbound.findings.comparison import ComparedRuns, NamedRun, PairedDifference, compare_runs
from genbound.findings.exposure import ExposureRecord
from genbound.findings.guarantee import GuaranteeRecord
from genbound.findings.losses import LossRecord
from genbound.findings.metrics import metrics_of
from genbound.findings.question import AnalysisOptions, Results
from genbound.findings.scope import ScopeRecord
from genbound.findings.slices import SliceRecord
from genbound.findings.summary import analyse, figures_as_json, findings_of, with_nulls
from genbound.learners.seeding import exclusive
from genbound.report import reproduction
from genbound.report.audit import audit_page
from genbound.report.comparison import comparison_page
from genbound.report.run import chart, marks, run_page
from genbound.report.sharing import shareable_json, shareable_results
from genbound.runs.audit_evidence import AuditEvidence
from genbound.runs.audit_folder import AuditFolder
from genbound.runs.evidence import RunEvidence
from genbound.runs.folder import RunFolder
from genbound.runs.thumbnails import MOST_ROWS, read_thumbnails, store_thumbnails

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Run:
    """The stored predictions of many trainings. `measure`, `audit` and `load` return one.

    Examples:
        >>> import genbound
        >>> run = genbound.measure("knn", "wine", supersamples=1, jobs=1, progress=False)
        >>> run.summary(delta=0.01).heldout_guarantee.delta
        0.01
    """

    def __init__(
        self, destination: Destination, index: pd.Index | None = None, named: Dataset | None = None
    ) -> None:
        """Open the folder. `index` has the rows' own IDs, and `named` the columns to slice by."""
        self._destination, self._index, self._named = destination, index, named
        audit = AuditFolder(destination.path)
        self._folder = audit if audit.exists() else RunFolder(destination.path)
        self._spec = self._folder.manifest.spec
        self._last: tuple[object, Results] | None = None  # the latest analysis, and what for

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._folder.path

    def evidence(self) -> RunEvidence | AuditEvidence:
        """Return who trained, and the predictions, scores and losses, for your own analyses."""
        if isinstance(self._folder, AuditFolder):
            return AuditEvidence(self._folder, self._destination)
        return RunEvidence(self._folder, self._destination)

    def summary(
        self,
        *,
        slices: Any = None,
        delta: float | None = None,
        threshold: float | None = None,
        vc_dimension: int | None = None,
        lipschitz: float | None = None,
        independent_rows: bool | None = None,
        positive: str | float | None = None,
    ) -> "Summary":
        """Analyse the stored predictions. It needs no training.

        Args:
            slices: a table or a column with a value for each row, such as X[["sex", "age"]].
                The result of `audit` also takes the names of columns.

        The others are arguments of `measure`. Any that is left out is as it was given there.
        """
        given: dict[str, Any] = {
            "delta": delta,
            "threshold": threshold,
            "vc_dimension": vc_dimension,
            "lipschitz": lipschitz,
            "independent_rows": independent_rows,
            "positive": positive,
        }
        given = {name: value for name, value in given.items() if value is not None}
        summary = self._analysed(slices, **given)
        self._destination.warn(summary.warnings)
        return summary

    def _analysed(self, slices: Any = None, **given: Any) -> "Summary":
        """Return the summary without raising its warnings, which a filter may turn into errors.

        `given` has options that replace the stored ones, such as `delta`. The latest analysis is
        kept, and is used again while the options and the number of stored trainings stay the same.
        An analysis with new `slices` is never kept.
        """
        if unknown := [name for name in given if not hasattr(self._spec, name)]:
            raise GenboundError(
                f"{unknown[0]} is for the bounds, which an audit lacks. Leave it out."
            )
        spec = replace(self._spec, **given)  # which checks the options
        index = pd.Index(self._folder.data["ids"]) if self._index is None else self._index
        columns = slice_columns(slices, index, self._named)
        key = spec, self._folder.store.count()  # An unfinished run may have grown since.
        if columns is None and self._last and self._last[0] == key:
            return Summary(self, self._last[1], given)
        evidence = self.evidence()
        if not evidence.trainings:
            damage = f" Damaged: {', '.join(evidence.damaged)}." if evidence.damaged else ""
            raise GenboundError(
                f"The run has no whole block of finished trainings yet.{damage} Repeat the "
                "command that made it to go on, or import the predictions of an exported plan."
            )
        names = [each.name for each in fields(AnalysisOptions) if hasattr(spec, each.name)]
        options = {name: getattr(spec, name) for name in names}
        options["slices"] = self._folder.columns("slices") if columns is None else columns
        with exclusive():  # pandas swaps the warning filters, which a training may be using.
            results = analyse(evidence, AnalysisOptions(**options))
        if columns is None:
            self._last = key, results
        return Summary(self, results, given)

    def _finish(self, X: Features, *, thumbnails: bool, interrupted: bool) -> None:
        """After the trainings, store small copies of the rows that a report lists, and the reports.

        The caller holds the folder's lock. If Ctrl-C stopped the trainings, this raises `Stopped`.

        `is_kept` is False for a temporary folder, which gets no report files.
        """
        is_kept = not self._destination.temporary
        if is_kept or as_images(X) is not None or not self._folder.manifest.has_labels:
            listed = worth_a_picture(self._analysed().rows, MOST_ROWS)
            store_thumbnails(self._folder, X if thumbnails else None, listed)
        if is_kept:
            self._analysed()._save(self._destination.reports)
        if interrupted:
            raise Stopped(self._analysed())

    def _warn_if_kept(self) -> None:
        """Raise the run's warnings if its folder is one that the user named.

        A run in a temporary folder may not have been analysed yet. `summary` raises its warnings.
        """
        if not self._destination.temporary:
            self._destination.warn(self._analysed().warnings)

    def __repr__(self) -> str:
        return f"<genbound.Run in {str(self.path)!r}: call summary() for its figures>"


class Summary(Result):
    """The figures of a run or of an audit. Print it to read them.

    Attributes:
        rows: a line for each row of X, in order, with X's index.
        findings: the answers that the report opens with, worst first.
        warnings: the reasons why the figures may mislead.
        n: how many rows, or groups, each training had.
        train_loss: the mean loss on the rows that trained.
        heldout_loss: the mean loss on the rows that were held out.
        gap: the held-out loss minus the training loss. Without labels, these three are in the
            loss's own units, and a `mean` that includes an infinite loss is NaN.
        heldout_guarantee: a limit on the mean risk of the run's models, with probability 1 − delta.
        bounds: each bound on the gap that applies, keyed by its name. None of them is a guarantee.
        shift: in an audit with a test table, whether that differs from the training table.
        forward: with `time`, the losses and metrics on later rows.
        classes: the losses and the memorization of each class.
        audit: how well an attack tells the rows that trained from the others.
        metrics: AUC, RMSE and the like, in training and held out, by scikit-learn's names.
        positive: the label that the metrics of two classes are for. None unless there are two.
        calibration: how often a stated probability comes true. None for regression.
        slices: the figures of each subgroup.

    Examples:
        >>> import genbound
        >>> summary = genbound.measure("forest", "wine", splits=2, jobs=1, progress=False).summary()
        >>> summary.train_loss.mean < summary.heldout_loss.mean < summary.heldout_guarantee.risk
        True
    """

    FILES = (*Result.FILES, "rows.csv")

    def __init__(self, run: Run, results: Results, options: dict[str, Any]) -> None:
        """Copy the main figures from `results` into attributes.

        `options` are those that were given to `Run.summary`, in place of the stored ones.
        """
        self._run, self._results, self._options = run, results, options
        rows = results.rows  # These have the IDs as the folder has them.
        self.rows: pd.DataFrame = rows.copy() if run._index is None else rows.set_axis(run._index)
        self.findings = findings_of(results)
        self.warnings = results.warnings
        self.n = results[ScopeRecord].n
        self.train_loss = results[LossRecord].train_loss
        self.heldout_loss = results[LossRecord].heldout_loss
        self.gap = results[LossRecord].gap
        self.heldout_guarantee = results[GuaranteeRecord].heldout_guarantee
        self.bounds = results[BoundRecord].bounds if BoundRecord in results else {}
        self.shift = results[TableRecord].shift if TableRecord in results else None
        self.forward = forward.figures_of(results)
        self.classes = classes_of(results).classes
        self.audit = results[ExposureRecord].audit
        self.metrics = metrics_of(results).metrics
        self.positive = metrics_of(results).positive
        self.calibration = metrics_of(results).calibration
        self.slices = results[SliceRecord].slices

    def to_dict(self, *, rows: bool = True) -> dict[str, Any]:
        """Return every figure, as in summary.json. With `rows=False`, return the shareable form."""
        figures = self._figures(show_rows=rows)
        record: dict[str, Any] = {"findings": with_nulls([*map(asdict, findings_of(figures))])}
        record |= figures_as_json(figures)
        return record if rows else shareable_json(record)

    def _figures(self, *, show_rows: bool) -> Results:
        """Return the full results, or without `show_rows`, the copy for other people."""
        return self._results if show_rows else shareable_results(self._results)

    def plot(self, kind: str = "gap", *, ax: "Axes | None" = None) -> "Axes":
        """Draw one of the report's charts, and return its axes.

        Args:
            kind: "gap", "metrics", "calibration", "roc", "slices", "memorization", "classes" or
                "epochs".
            ax: Matplotlib's axes to draw on. A new figure by default.
        """
        return plots.plot(chart(kind, self._results), ax, title_mark=marks(self._results))

    def _page(self, *, show_rows: bool = True, all_bounds: bool = False) -> Page:
        """Return the report on the run or the audit. Without `show_rows`, it reveals no row."""
        folder, figures = self._run._folder, self._figures(show_rows=show_rows)
        # These are the columns that the user asked, with `show`, to see beside the listed rows.
        shown = folder.columns("shown") if show_rows else None
        if shown is not None:
            columns = {SHOWN + name: shown[name].to_numpy() for name in shown}
            figures = replace(figures, rows=figures.rows.assign(**columns))
        if isinstance(folder, AuditFolder):
            return audit_page(
                figures,
                description=folder.manifest.model_description,
                thumbnails=read_thumbnails(folder),
                parameters=folder.manifest.parameters,
                reproduction=_reproduction([self], [figures]),
            )
        return run_page(
            figures,
            thumbnails=read_thumbnails(folder),
            parameters=folder.manifest.parameters,
            reproduction=_reproduction([self], [figures]),
            all_bounds=all_bounds,
        )

    def _private_files(self, *, all_bounds: bool) -> dict[str, bytes]:
        files = super()._private_files(all_bounds=all_bounds)
        return files | {"rows.csv": rows_csv(self._results.rows)}


class Stopped(KeyboardInterrupt):
    """Raised after Ctrl-C. Its `summary` has the figures of the blocks that had finished."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self.summary = summary


class Comparison(Result):
    """Several runs side by side. `compare` returns one; print it to read it."""

    def __init__(self, summaries: list[Summary]) -> None:
        """Name the runs, and compare each two of them."""
        self._summaries = dict(zip(_names(summaries), summaries, strict=True))
        runs = [
            NamedRun(name, summary._run.evidence(), summary._results)
            for name, summary in self._summaries.items()
        ]
        self._found = compare_runs(runs)

    @property
    def paired(self) -> list[PairedDifference]:
        """For each two runs that share their splits, the second's figures minus the first's."""
        return self._found.paired

    def to_dict(self, *, rows: bool = True) -> dict[str, Any]:
        """Return what `genbound report --json` prints. With `rows=False`, its shareable form."""
        record = self._compared(show_rows=rows).to_dict()
        return record if rows else shareable_json(record)

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw a sweep's gap and bounds against n, with error bars, and return the axes.

        Args:
            ax: Matplotlib's axes to draw on. A new figure by default.
        """
        runs = [run.results for run in self._found.runs]
        if not self._found.is_sweep or not all(BoundRecord in results for results in runs):
            raise GenboundError(
                "Only runs that have bounds, and differ in nothing but n, can be drawn against n. "
                "Measure one learner at several sizes, and compare those runs."
            )
        flaws = "".join(dict.fromkeys(map(marks, runs)))
        return plots.plot(curves.over_sizes(runs).gap_chart(), ax, title_mark=flaws)

    def _compared(self, *, show_rows: bool) -> ComparedRuns:
        """Return the comparison in full, or without `show_rows`, the copy for other people."""
        if show_rows:
            return self._found
        runs = [replace(run, results=shareable_results(run.results)) for run in self._found.runs]
        return replace(self._found, runs=runs)

    def _page(self, *, show_rows: bool = True, all_bounds: bool = False) -> Page:
        """Return the report on all the runs. Without `show_rows`, it reveals no row."""
        folders = {name: summary._run._folder for name, summary in self._summaries.items()}
        compared = self._compared(show_rows=show_rows)
        figures = [run.results for run in compared.runs]
        return comparison_page(
            compared,
            thumbnails={name: read_thumbnails(folder) for name, folder in folders.items()},
            reproduction=_reproduction(list(self._summaries.values()), figures),
            all_bounds=all_bounds,
        )


def _names(summaries: list[Summary]) -> list[str]:
    """Name each run by its folder, or by its learner if it has no folder that is kept.

    If two names would be the same, all are numbered, and a folder's has its parent's before it.
    """
    short, long = [], []
    for place, summary in enumerate(summaries, start=1):
        path, is_kept = summary._run.path, not summary._run._destination.temporary
        name = path.name if is_kept else summary._results[ScopeRecord].learner
        short.append(name)
        long.append(f"{place}: {path.parent.name}/{name}" if is_kept else f"{place}: {name}")
    return short if len(set(short)) == len(short) else long


def _reproduction(summaries: list[Summary], shown: list[Results]) -> list[Block]:
    """Return the commands that made the runs, unless one may name a class that is not shown.

    `shown` has each run's figures as the report shows them. The report for other people may hide
    the name of a small class, which --positive in a command would give away.
    """
    for summary, figures in zip(summaries, shown, strict=True):
        is_named = "positive" in summary._options or summary._run._spec.positive is not None
        if is_named and metrics_of(figures).positive is None:
            return []
    return reproduction.of_runs([each._run._folder for each in summaries], summaries[0]._options)


def compare(*runs: Run) -> Comparison:
    """Compare runs on the same rows and splits, as the same data, n and seed give.

    Args:
        runs: two or more.

    Examples:
        >>> import genbound
        >>> small = {"supersamples": 1, "splits": 10, "jobs": 1, "progress": False}
        >>> runs = [genbound.measure(name, "wine", **small) for name in ("knn", "linear")]
        >>> len(genbound.compare(*runs).paired)
        1
    """
    if len(runs) < 2 or not all(isinstance(run, Run) for run in runs):
        raise GenboundError(
            "compare takes two or more runs, as measure and load return them: compare(run, other)."
        )
    return Comparison([run.summary() for run in runs])
