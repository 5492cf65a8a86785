"""A stored certificate, for Python."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from genbound.api.result import Destination, Result
from genbound.cautions import Caution
from genbound.certificates.folder import CertificateFolder
from genbound.certificates.methods.method import Predictor
from genbound.learners.loading import LoadedObject
from genbound.learners.protocol import Model
from genbound.learners.resolve import load_learner
from genbound.report.blocks import Page
from genbound.report.certificate import certificate_page
from genbound.report.sharing import shareable_certificate

if TYPE_CHECKING:
    from torch import nn


class Certificate(Result):
    """A bound on a model's risk, with the model. `certify` and `load` return one.

    Its figures are recomputed from what is stored when it is opened.

    Examples:
        >>> import genbound
        >>> certificate = genbound.certify("linear", "wine", delta=0.1, progress=False)
        >>> certificate.statement
        'With probability at least 90%, this one fitted model (linear) has an expected error ...'
        >>> genbound.load(certificate.path).risk_bound == certificate.risk_bound
        True
    """

    def __init__(
        self,
        destination: Destination,
        model: Any = None,
        fitted: Callable[[], Model] | None = None,
        *,
        independent_rows: bool = False,
    ) -> None:
        self._destination = destination
        self._folder = CertificateFolder(destination.path)
        self._record, self._tensors = self._folder.checked(independent_rows=independent_rows)
        self._model, self._fitted = model, fitted

    @property
    def path(self) -> Path:
        return self._folder.path

    @property
    def risk_bound(self) -> float | None:
        """The bound on the risk. It is None where it is withheld, and for `published`."""
        return self._record.risk_bound

    @property
    def kind(self) -> str:
        """Either "guarantee", which holds with probability 1 − delta, or "estimate"."""
        return self._record.kind

    @property
    def withheld(self) -> bool:
        """Whether a warning withholds the bound. The statement then gives cause and remedy."""
        return self._record.withheld

    @property
    def delta(self) -> float:
        return self._record.delta

    @property
    def kl(self) -> float | None:
        """From the posterior to the prior, in nats. None for `holdout`, which has neither."""
        return self._record.posterior.chosen.kl if self._record.posterior else None

    @property
    def train_loss(self) -> float | None:
        return self._record.train_loss

    @property
    def statement(self) -> str:
        """One sentence for a model card."""
        return self._record.statement

    @property
    def warnings(self) -> list[Caution]:
        return self._record.warnings

    def to_dict(self, *, rows: bool = True) -> dict[str, Any]:
        """Return every figure, as in summary.json. With `rows=False`, return the shareable form."""
        return (self._record if rows else shareable_certificate(self._record)).to_dict()

    @cached_property
    def model(self) -> Model:
        """What is certified. It takes rows in the form in which `certify` was given them."""
        return self._fitted() if self._fitted else self._predictor

    def predict(
        self, X: Any, *, single_draw: bool = False, seed: int | None = None
    ) -> NDArray[Any]:
        """Predict as certified.

        Args:
            X: rows like those that `certify` was given.
            single_draw: for a network with noisy weights, use the single draw, in place of fresh
                weights for each row.
            seed: fixes those fresh weights.
        """
        if self._fitted and not single_draw:
            return np.asarray(self.model.predict(X))
        return self._predictor.predict(X, single_draw=single_draw, seed=seed)

    def network(self) -> "nn.Module":
        """The single draw, as an ordinary network in eval mode. It takes preprocessed rows."""
        return self._predictor.network()

    @cached_property
    def _predictor(self) -> Predictor:
        model = load_learner(self._model)
        given = model.value if isinstance(model, LoadedObject) else model
        return self._folder.method.predictor(self._folder.manifest, self._tensors, given)

    def _page(self, *, show_rows: bool = True, all_bounds: bool = False) -> Page:
        record = self._record if show_rows else shareable_certificate(self._record)
        return certificate_page(record, self._folder.method, self._folder.manifest)
