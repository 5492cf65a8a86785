"""Which of a table's columns is the target, the groups, the ID, or left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset, TaskKind
from genbound.data.options import ReadOptions
from genbound.data.wording import LISTED_COLUMNS, counted, find_column, listing, quoted
from genbound.errors import GenboundError


@dataclass(frozen=True)
class Roles:
    target: str
    groups: str | None
    id_column: str | None
    ignored: tuple[str, ...]
    features: tuple[str, ...]


def assign_roles(columns: Sequence[str], options: ReadOptions) -> Roles:
    if options.target is None:
        raise GenboundError(
            "Name the column to predict with --target. "
            f"The columns are {listing(columns, LISTED_COLUMNS)}."
        )
    target = find_column(options.target, columns, "--target")
    groups = None if options.groups is None else find_column(options.groups, columns, "--groups")
    ids = (
        None
        if options.id_column is None
        else find_column(options.id_column, columns, "--id-column")
    )
    ignored = tuple(
        dict.fromkeys(find_column(name, columns, "--ignore") for name in options.ignore)
    )
    for flag, names in (("--groups", [groups]), ("--id-column", [ids]), ("--ignore", ignored)):
        if target in names:
            raise GenboundError(
                f"Column {quoted(target)} is given to both --target and {flag}. "
                "Give one of them another column."
            )
    taken = {target, groups, ids, *ignored}
    return Roles(target, groups, ids, ignored, tuple(c for c in columns if c not in taken))


def table_dataset(
    frame: pd.DataFrame, roles: Roles, task: TaskKind | None, name: str, notes: Sequence[str] = ()
) -> Dataset:
    """The table's rows as a Dataset, with notes on what each column became."""
    if roles.id_column is not None:
        frame = frame.set_index(roles.id_column, drop=False)
    dataset = make_dataset(
        frame[list(roles.features)],
        frame[roles.target],
        task=task,
        groups=None if roles.groups is None else frame[roles.groups],
        name=name,
    )
    return replace(
        dataset,
        notes=(*notes, _describe_features(dataset.X), _describe(roles, dataset)),
        aside={
            name: frame[name].copy
            for name in frame.columns.difference(roles.features).drop(
                frame.columns[frame.columns.duplicated()], errors="ignore"
            )
        },
    )


def _describe_features(X: pd.DataFrame) -> str:
    kinds = dict.fromkeys("iuf", "numbers") | {"b": "true/false", "M": "dates"}
    names = defaultdict(list)
    for name, dtype in X.dtypes.items():
        names[kinds.get(dtype.kind, "text")].append(name)
    parts = [f"{len(of)} as {kind} ({listing(of, 3)})" for kind, of in names.items()]
    gaps = sum(int(column.isna().sum()) for _, column in X.items())
    parts += [f"{counted(gaps, 'value')} missing"] if gaps else []
    return f"{counted(len(X), 'row')}, {counted(X.shape[1], 'feature')}: {'; '.join(parts)}."


def _describe(roles: Roles, dataset: Dataset) -> str:
    kind = "numbers" if dataset.classes is None else f"{len(dataset.classes):,} classes"
    parts = [f"Target {quoted(roles.target)}: {kind}, for {dataset.task}"]
    parts += [f"groups from {quoted(roles.groups)}"] if roles.groups else []
    parts += [f"row IDs from {quoted(roles.id_column)}"] if roles.id_column else []
    parts += [f"ignored {listing(roles.ignored)}"] if roles.ignored else []
    return "; ".join(parts) + "."
