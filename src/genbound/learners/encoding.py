"""A bridge to the featurizer, for networks."""

from typing import Any

from genbound.learners.featurizer import featurize


class Encoder:
    def __init__(self, *, scale: bool, dense: bool) -> None:
        self._options = {"scale": scale, "dense": dense}

    def fit_transform(self, X: Any) -> Any:
        self._fitted, features = featurize(X, **self._options)
        return features

    def transform(self, X: Any) -> Any:
        return self._fitted.transform(X)
