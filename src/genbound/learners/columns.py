"""Give a fitted model new rows in the form it knows: its columns in order, with its categories."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd
from sklearn.pipeline import Pipeline

from genbound.data.dataset import Features
from genbound.data.source import as_features
from genbound.data.wording import listing, tidied
from genbound.errors import GenboundError
from genbound.learners.boosters import booster_categories, booster_columns, is_booster
from genbound.learners.inspection import active_steps, is_estimator, library_of, reachable

# These libraries' models match columns by name, or else raise. LightGBM takes them by position.
_CHECK_NAMES = ("catboost", "imblearn", "sklearn", "xgboost")
# These libraries' wrappers hand the rows to the model inside them unchanged.
_PASS_ROWS_ON = ("lightgbm", "sklearn", "xgboost")


@dataclass(frozen=True)
class ModelColumns:
    """Selects a model's columns from a table by name. Saved models name this class.

    Attributes:
        names: the model's columns, in its order.
        may_be_absent: whether a table may lack a column, because the model checks names itself.
        categories: the categories of each column that needs them, by its place in `names`.
    """

    names: tuple[str, ...]
    may_be_absent: bool
    categories: dict[int, list[Any]] = field(default_factory=dict)

    def __call__(self, X: Features) -> Features:
        """Return the model's columns of X. Rows without names are returned as they are."""
        if not hasattr(X, "columns"):
            return X
        # Without `unpack`, a column whose cells are vectors stays one column.
        table = X if isinstance(X, pd.DataFrame) else as_features(X, unpack=False)
        places = self.places_in(table)
        # A column is absent. This model checks names itself, and so may refuse the table.
        if None in places:
            return table
        # A table without a header gets the model's names. In any other table, only the spaces in a
        # name are changed to match.
        has_no_names = _are_numbered(table.columns)
        table = table.iloc[:, places].copy()
        if has_no_names and not all(name.isdecimal() for name in self.names):
            table.columns = list(self.names)
        else:
            table.columns = list(map(_name_for_model, self.names, table.columns))
        for place, categories in self.categories.items():
            table.isetitem(place, _as_category(table.iloc[:, place], categories))
        return table

    def places_in(self, table: pd.DataFrame) -> list[int | None]:
        """Return the place in the table of each of the model's columns, or None if it is absent."""
        exact = {str(name): place for place, name in enumerate(table.columns)}
        # If no name matches exactly, one that differs only in spaces and underscores will do.
        loose = _unambiguous([(_loose_name(name), place) for name, place in exact.items()])
        places = [exact.get(name, loose.get(_loose_name(name))) for name in self.names]
        absent = [name for name, place in zip(self.names, places, strict=True) if place is None]
        # A table without a header is matched by position, if it has the right width.
        if absent and _are_numbered(table.columns) and table.shape[1] == len(self.names):
            return list(range(len(self.names)))
        if absent and not self.may_be_absent:
            raise GenboundError(
                f"The model was fitted on the columns {listing(absent)}, which these rows lack. "
                f"Their features are {listing(table.columns, 20)}. Name the columns as in training."
            )
        return places

    def with_categories(self, model: Any, X: pd.DataFrame) -> Self:
        """Return a copy that also restores the category columns of a LightGBM or XGBoost model.

        A file holds such columns as plain text or numbers. For any other model, or if a step before
        the model may change the rows, the result is `self`.
        """
        places = self.places_in(X)
        booster = next(filter(is_booster, _parts_fitted_on(model, self.names)), None)
        if booster is None or None in places or not _gets_rows_directly(model):
            return self
        return replace(self, categories=booster_categories(booster, X.iloc[:, places]))


def _are_numbered(columns: Iterable[Any]) -> bool:
    """Return whether the names are those that pandas or genbound gives to a headerless table."""
    return all(name in (place, f"column_{place + 1}") for place, name in enumerate(columns))


def _loose_name(name: str) -> str:
    """Return a column's name in a form that ignores what libraries do to its spaces.

    LightGBM writes _ for a space, and genbound strips the spaces around a file's names.
    """
    return re.sub(r"\s", "_", tidied(name)).strip("_")


def _name_for_model(known: str, given: Any) -> Any:
    """Return the name under which the model must get a column.

    That is `known`, the name in training, if the table's name `given` differs from it only in its
    spaces. Otherwise it is `given`.
    """
    return known if isinstance(given, str) and tidied(known) == tidied(given) else given


def _as_category(column: pd.Series, categories: list[Any]) -> Any:
    """Return a column with the model's categories. A new value becomes missing, as in LightGBM."""
    known = pd.Index(categories)
    codes, values = pd.factorize(column)
    spelled = pd.Index(respelled(values.tolist(), categories), object)
    places = [*known.get_indexer(spelled), -1]  # A missing value has the code -1, the last place.
    return pd.Categorical.from_codes(pd.Series(places).to_numpy()[codes], known)


def respelled(values: Iterable[Any], known: Sequence[Any]) -> list[Any]:
    """Return each value as `known` spells it, such as "1" for 1, or "yes" for " yes".

    A value stays as it is if `known` holds exactly that value, or holds no other spelling of the
    value, or holds several.
    """
    exact = set(known)
    alike = _unambiguous([(meaning(value), value) for value in exact])
    return [value if value in exact else alike.get(meaning(value), value) for value in values]


def meaning(value: Any) -> Any:
    """Return a value as it would be read back from a text file: 1 for "01", True for "true"."""
    if not isinstance(value, str):
        return value
    text = tidied(value)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]+", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?[0-9]*\.[0-9]+", text) else text


def _unambiguous(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return the pairs as a dictionary, without any key that comes more than once."""
    counts = Counter(key for key, _ in pairs)
    return {key: value for key, value in pairs if counts[key] == 1}


def find_columns(model: Any, X: pd.DataFrame) -> ModelColumns | None:
    """Return the columns that a model was fitted on, or None if it does not know their names.

    A function, or a Pipeline that starts with the user's own step, knows no names itself. The order
    of the columns then comes from the first object inside it that was fitted on exactly the columns
    of X.
    """
    names = _stated_columns(model)
    if names is None:
        wanted = sorted(_loose_name(str(name)) for name in X.columns)
        inner = (_stated_columns(part) for _, part in reachable(model))
        fitting = (each for each in inner if each and sorted(map(_loose_name, each)) == wanted)
        names = next(fitting, None)
    if names is None:
        return None
    checks_names = all(library_of(part) in _CHECK_NAMES for part in _parts_fitted_on(model, names))
    return ModelColumns(tuple(names), may_be_absent=checks_names)


def _parts_fitted_on(model: Any, names: Sequence[str]) -> Iterator[Any]:
    """Yield the parts of a model that were fitted on just these columns, in this order."""
    wanted = [_loose_name(name) for name in names]
    for _, part in reachable(model):
        if [_loose_name(name) for name in _stated_columns(part) or ()] == wanted:
            yield part


def _stated_columns(model: Any) -> list[str] | None:
    """Return the names of the columns that this very object says it was fitted on, or None."""
    if is_booster(model):
        return booster_columns(model)
    has_attribute = "feature_names_in_" in getattr(model, "__dict__", ())
    if isinstance(model, type) or not (has_attribute or is_estimator(model)):
        return None
    if isinstance(model, Pipeline):
        steps = active_steps(model)
        return _stated_columns(steps[0]) if steps else None
    attribute = "feature_names_" if library_of(model) == "catboost" else "feature_names_in_"
    found = getattr(model, attribute, None)
    names = [] if found is None else [str(name) for name in found]
    # A model that was fitted on an array may make names up.
    are_made_up = all(name in (str(at), f"Column_{at}") for at, name in enumerate(names))
    return None if are_made_up else names


def _gets_rows_directly(model: Any) -> bool:
    """Return whether no code or earlier step can change the rows on their way to the Booster."""
    estimators = [part for _, part in reachable(model) if is_estimator(part)]
    has_steps = any(isinstance(each, Pipeline) and len(each.steps) > 1 for each in estimators)
    has_own_code = any(library_of(each) not in _PASS_ROWS_ON for each in estimators)
    return is_booster(model) or (is_estimator(model) and not has_steps and not has_own_code)


def known_values(model: Any, columns: ModelColumns | None, X: pd.DataFrame) -> dict[Any, list[Any]]:
    """Return the categories that the model knows, keyed by the names of the columns of X.

    They come from the model's Booster, or from steps such as a OneHotEncoder.

    `columns` says which columns the model was fitted on, if that is known. `reachable` yields every
    object inside the model, and `_stated_columns` the names that such a part was fitted on.
    """
    known: dict[str, list[Any]] = {}
    if columns is not None:
        known = {columns.names[place]: values for place, values in columns.categories.items()}
    for _, part in reachable(model):
        names = _stated_columns(part)
        if names is None:
            continue
        # Within a Pipeline, an imputer before the encoder may be the last to see the names.
        steps = [step for _, step in part.steps] if isinstance(part, Pipeline) else [part]
        for step in steps:
            lists = getattr(step, "categories_", ())
            if len(lists) == len(names) and _stated_columns(step) in (None, names):
                known |= {name: list(values) for name, values in zip(names, lists, strict=True)}
    columns = columns or ModelColumns(tuple(known), may_be_absent=True)
    return {
        X.columns[place]: known[name]
        for name, place in zip(columns.names, columns.places_in(X), strict=True)
        if name in known and place is not None
    }
