"""The small data sets that come with scikit-learn."""

from dataclasses import replace

from sklearn import datasets

from genbound.data.dataset import Dataset, TaskKind
from genbound.data.options import ReadOptions
from genbound.data.roles import assign_roles, table_dataset

BUILT_IN = {
    "breast-cancer": datasets.load_breast_cancer,
    "diabetes": datasets.load_diabetes,
    "digits": datasets.load_digits,
    "wine": datasets.load_wine,
}


def read_built_in(name: str, options: ReadOptions) -> Dataset:
    bunch = BUILT_IN[name](as_frame=True)
    frame = bunch.frame
    task: TaskKind = "regression"
    if "target_names" in bunch:
        frame, task = frame.assign(target=bunch.target_names[bunch.target]), "classification"
    roles = assign_roles(list(frame.columns), replace(options, target=options.target or "target"))
    usual_task = task if roles.target == "target" else None
    return table_dataset(frame, roles, options.task or usual_task, name)
