"""The bare models of LightGBM and XGBoost: their rows, columns, categories and classes.

Neither library is a dependency. Each is used only where a model shows that it is loaded.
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
    """Whether this is a Booster of LightGBM or XGBoost, or of the one library that is named."""
    libraries = (library,) if library else ("lightgbm", "xgboost")
    return type(model).__name__ == "Booster" and library_of(model) in libraries


@dataclass(frozen=True)
class XGBoostModel:
    """An XGBoost Booster, which by itself takes only a DMatrix."""

    booster: Any

    def predict(self, X: Any) -> Any:
        import xgboost

        return self.booster.predict(xgboost.DMatrix(X, enable_categorical=True))


def taking_plain_rows(model: Any) -> Any:
    """Return the model, in a wrapper if its `predict` would not take an array or a table."""
    return XGBoostModel(model) if is_booster(model, "xgboost") else model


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
    """Return the categories of each column that had the dtype `category` in training, by place.

    X holds the Booster's columns, in its order.
    """
    if is_booster(booster, "lightgbm"):
        return _lightgbm_categories(booster, X)
    return _xgboost_categories(booster, X)


def _xgboost_categories(booster: Any, X: pd.DataFrame) -> dict[int, list[Any]]:
    """Before version 3.1, XGBoost kept only the categories' positions, not their values."""
    places = [place for place, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    stored: list[tuple[str, Any]] = []
    if places and hasattr(booster, "get_categories"):
        with suppress(ValueError):  # it has none
            stored = booster.get_categories(export_to_arrow=True).to_arrow() or []
    categories = {}
    for place in places:
        if stored and stored[place][1]:
            categories[place] = stored[place][1].to_pylist()
        elif not isinstance(X.dtypes.iloc[place], pd.CategoricalDtype):
            raise GenboundError(
                f"The model takes {quoted(X.columns[place])} as a category, but does not hold its "
                "values. Give a function predict(X) that converts the column as in training."
            )
    return categories


def _lightgbm_categories(booster: Any, X: pd.DataFrame) -> dict[int, list[Any]]:
    """LightGBM keeps the lists of categories in order, but not which columns they belong to."""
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
