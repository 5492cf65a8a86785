"""Read the columns, categories and classes of a Booster: a bare model of LightGBM or XGBoost.

Neither library is a dependency. Each is used only for a model that comes from it.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.data.wording import listing, quoted
from genbound.errors import GenboundError
from genbound.learners.inspection import library_of


def is_booster(model: Any, library: str | None = None) -> bool:
    """Return whether a model is a Booster of `library`, or by default of LightGBM or XGBoost."""
    libraries = (library,) if library else ("lightgbm", "xgboost")
    return type(model).__name__ == "Booster" and library_of(model) in libraries


@dataclass(frozen=True)
class XGBoostModel:
    """Lets an XGBoost Booster take arrays and tables. Saved models name this class."""

    booster: Any

    def predict(self, X: Any) -> Any:
        """Return the Booster's outputs for the rows, which it takes only as a DMatrix."""
        import xgboost

        return self.booster.predict(xgboost.DMatrix(X, enable_categorical=True))


def booster_classes(booster: Any) -> NDArray[np.int64]:
    """Return the labels 0, 1, ... that a Booster was trained on, if it is a classifier."""
    if is_booster(booster, "lightgbm"):
        count = booster.num_model_per_iteration()
    else:
        count = json.loads(booster.save_config())["learner"]["learner_model_param"]["num_class"]
    return np.arange(max(2, int(count)))


def booster_columns(booster: Any) -> list[str] | None:
    """Return the names of a Booster's columns, or None if it was trained on an array."""
    if is_booster(booster, "xgboost"):
        return list(booster.feature_names) if booster.feature_names else None
    names = list(booster.feature_name())
    return None if names == [f"Column_{place}" for place in range(len(names))] else names


def booster_categories(booster: Any, X: pd.DataFrame) -> dict[int, list[Any]]:
    """Return the categories of each column that had the dtype `category` in training.

    The keys are the positions of the columns. X holds the Booster's columns, in the Booster's
    order.
    """
    if is_booster(booster, "lightgbm"):
        return _lightgbm_categories(booster, X)
    return _xgboost_categories(booster, X)


def _xgboost_categories(booster: Any, X: pd.DataFrame) -> dict[int, list[Any]]:
    """Return the categories that an XGBoost model stores, by the places of their columns.

    Before version 3.1 XGBoost stored none, and X must then have the dtype `category` already.
    """
    # XGBoost gives a column of categories the type "c". `stored` has (name, categories) for each
    # column.
    places = [place for place, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    stored: list[tuple[str, Any]] = []
    if places and hasattr(booster, "get_categories"):
        with suppress(ValueError):  # The model stores no categories.
            stored = booster.get_categories(export_to_arrow=True).to_arrow() or []
    categories = {}
    for place in places:
        if stored and stored[place][1]:
            categories[place] = stored[place][1].to_pylist()
        elif not isinstance(X.dtypes.iloc[place], pd.CategoricalDtype):
            raise GenboundError(
                f"The model takes {quoted(X.columns[place])} as a category, but does not list "
                "the categories. Give a function predict(X) that converts it as in training."
            )
    return categories


def _lightgbm_categories(booster: Any, X: pd.DataFrame) -> dict[int, list[Any]]:
    """Return the categories that a LightGBM model stores, by the places of their columns.

    LightGBM stores a list of categories for each such column, but not which columns those are. If X
    has as many text columns as there are lists, the lists belong to the text columns. Otherwise the
    columns that the model's parameters declare as categories are counted in too.
    """
    categories = booster.pandas_categorical or []
    if not categories:
        return {}
    settings = booster.params
    declared = settings.get("categorical_column") or settings.get("categorical_feature") or []
    with_text = {place for place, dtype in enumerate(X.dtypes) if dtype.kind == "O"}
    with_declared = with_text | {place for place in declared if isinstance(place, int)}
    for places in (with_text, with_declared):
        if len(places) == len(categories):
            return dict(zip(sorted(places), categories, strict=True))
    raise GenboundError(
        f"The model had {len(categories)} columns of the dtype category, and nothing says which "
        f"of {listing(X.columns, 20)} they are. Give a function predict(X) that converts them."
    )
