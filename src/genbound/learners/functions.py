"""A plain function fit(X, y, seed) as a learner."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from numpy.typing import NDArray

from genbound.errors import GenboundError
from genbound.learners.estimators import model_attributes
from genbound.learners.fingerprint import describe
from genbound.learners.protocol import Model


@dataclass(frozen=True)
class FunctionLearner:
    function: Callable[..., Any]
    seed_keyword: str | None  # None where the seed is the third positional argument

    @classmethod
    def of(cls, function: Callable[..., Any], name: str) -> "FunctionLearner":
        try:
            signature = inspect.signature(function)
        except ValueError:  # a compiled function, which may not tell
            return cls(function, None)
        for keyword in ("seed", "random_state"):
            if keyword in signature.parameters and accepts(signature, "X", "y", **{keyword: 0}):
                return cls(function, keyword)
        if accepts(signature, "X", "y", 0):
            # The seed must not land in an option such as epochs=10.
            third = list(signature.parameters.values())[2:3]
            if all(p.default is p.empty or p.name == "seed" for p in third):
                return cls(function, None)
        if accepts(signature, "X", "y", seed=0):
            return cls(function, "seed")
        raise GenboundError(
            f"The learner {name} takes {signature}, but a function must take (X, y, seed) and "
            "return a function that predicts. If it builds an estimator, pass what it returns."
        )

    def describe(self) -> dict[str, Any]:
        return {"function": describe(self.function)}

    def fit(self, X: Any, y: NDArray[Any], *, seed: int) -> Model:
        if self.seed_keyword is None:
            return _as_model(self.function(X, y, seed))
        return _as_model(self.function(X, y, **{self.seed_keyword: seed}))


def accepts(signature: inspect.Signature, *arguments: Any, **keywords: Any) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _as_model(result: Any) -> Model:
    if callable(getattr(result, "predict", None)):
        offered = model_attributes(result)
    elif callable(result):
        offered = {"predict": result}
    else:
        raise GenboundError(
            f"The learner returned {type(result).__name__}, which cannot predict. Have "
            "fit(X, y, seed) return a function predict(X), or an object with that method."
        )
    for name in ("scores", "classes", "hypothesis"):
        if (attribute := getattr(result, name, None)) is not None:
            offered[name] = attribute
    if "hypothesis" in offered and not callable(hypothesis := offered["hypothesis"]):
        offered["hypothesis"] = lambda: hypothesis
    return SimpleNamespace(**offered)
