"""sweep: measure at several n. A sweep is a folder of runs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from genbound.analysis.comparison import Analysed, Comparison, compare
from genbound.api.inputs import as_dataset, as_loss
from genbound.api.measuring import measure
from genbound.api.placement import reached
from genbound.api.run import PathLike, Run
from genbound.errors import GenboundError
from genbound.execution.files import write_file, write_json
from genbound.execution.folder import locked
from genbound.learners.resolve import load_learner, task_of
from genbound.report import reproduction
from genbound.report.page import document
from genbound.report.page_comparison import comparison_page
from genbound.runs.folder import RUN_FORMAT, run_folders_in
from genbound.runs.settings import choose_settings, count_units, whole_number
from genbound.runs.thumbnails import read_thumbnails


def sweep(
    learner: Any,
    X: Any,
    y: Any = None,
    *,
    n: Iterable[int],
    out: PathLike | None = None,
    **options: Any,
) -> list[Run]:
    """Call `measure` for each n, smallest first. The runs go into out/n75, out/n250 and so on."""
    if not isinstance(n, Iterable) or not (sizes := {whole_number("n", x, least=2) for x in n}):
        raise GenboundError(f"n is {n!r}. Give a list of sizes, such as [75, 250].")
    loaded = load_learner(learner)
    task = options.pop("task", None) or task_of(loaded) or as_loss(options.get("loss")).task
    dataset = as_dataset(X, y, task=task, groups=options.pop("groups", None))
    # The largest n is refused now, not after the smaller ones have trained.
    choose_settings(
        units=count_units(len(dataset), dataset.groups),
        grouped=dataset.groups is not None,
        n=max(sizes),
        exact=options.get("exact", False),
    )
    if out is None:
        return [measure(loaded, dataset, n=size, **options) for size in sorted(sizes)]
    folder = Path(out).expanduser()
    if RUN_FORMAT.holds(folder):
        raise GenboundError(f"{folder} holds one run. Name a new folder for the sweep.")
    if not run_folders_in(folder):
        RUN_FORMAT.require_unused(folder)
    with reached(options.get("cluster")) as client, locked(folder):
        options["cluster"] = client
        runs = [
            measure(loaded, dataset, n=x, out=folder / f"n{x}", **options) for x in sorted(sizes)
        ]
        write_comparison(folder, comparison_of(runs))
    return runs


def comparison_of(runs: list[Run], **options: Any) -> Comparison:
    names = [run.path.name for run in runs]
    if len(set(names)) < len(names):
        names = [
            f"{place}: {run.path.parent.name}/{run.path.name}" for place, run in enumerate(runs, 1)
        ]
    named = zip(names, runs, strict=True)
    return compare([Analysed(name, run._folder, *run._analyse(**options)) for name, run in named])


def page_of(comparison: Comparison, *, show_rows: bool = True, **options: Any) -> bytes:
    """`options` are those that the comparison was made with."""
    page = comparison_page(
        comparison,
        thumbnails={run.name: read_thumbnails(run.folder) for run in comparison.runs},
        reproduction=reproduction.of_runs([run.folder for run in comparison.runs], options),
        show_rows=show_rows,
    )
    return document(page)


def write_comparison(
    folder: Path, comparison: Comparison, *, show_rows: bool = True, **options: Any
) -> None:
    write_json(folder / "summary.json", comparison.to_dict())
    write_file(folder / "report.html", page_of(comparison, show_rows=show_rows, **options))
